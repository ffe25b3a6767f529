// Quantised weights times one token. The dot products are ggml's.
//
// ggml rounds the activations in one kernel, and then starts a block for each row. Here each
// multiprocessor has one block, which rounds them into its shared memory, and whose warps take a
// row at a time. That saves a third of a step's kernels.
#pragma once

#include "common.cuh"
#include "unary.cuh"
#include "vecdotq.cuh"

namespace keepwarm {

constexpr int MOST_WARPS = 32;

using Dot = float (*)(const void * row, const block_q8_1 * in, const int & block, const int & word);

struct Matvec {
    const char *weights, *gate;
    const float *x, *bias;
    const int32_t * experts;  // one for each blockIdx.y, or null
    float * out;
    int rows, columns;
    size_t row_bytes, expert_bytes, x_stride;
};

__device__ __forceinline__ void prefetch_to_l2(const char * p, int bytes) {
#if CUDART_VERSION >= 12000 && __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    const int skew = (uintptr_t) p % 16;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 : : "l"(p - skew), "r"((skew + bytes) & ~15));
#endif
}

// Eight lanes share a block of 32.
__device__ __forceinline__ void round_inputs(const float * x, int columns, block_q8_1 * out) {
#pragma unroll 2
    for (int first = threadIdx.y * 4 * WARP_SIZE; first < columns; first += blockDim.y * 4 * WARP_SIZE) {
        const int i = first + 4 * threadIdx.x;
        const float4 v = i < columns ? *(const float4 *) (x + i) : float4{};
        const float peak =
            warp_reduce_max<8>(fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
        const float scale = peak / 127;
        const auto rounded = [=](float y) { return int8_t(peak == 0 ? 0 : roundf(y / scale)); };
        const char4 q = {rounded(v.x), rounded(v.y), rounded(v.z), rounded(v.w)};
        // As integers, ggml would add up the whole warp.
        const float sum = warp_reduce_sum<8>(float(q.x + q.y + q.z + q.w));
        if (i < columns) {
            ((char4 *) out[i / QK8_1].qs)[threadIdx.x % 8] = q;
            out[i / QK8_1].ds = make_half2(scale, scale * sum);
        }
    }
}

// A call of `dot` takes `Words` of a block's 32-bit words.
template <ggml_type Type, Dot dot, int Words, bool Gated>
__global__ __launch_bounds__(MOST_WARPS * WARP_SIZE, 1) void matvec(const Matvec job) {
    constexpr int WIDTH = ggml_cuda_type_traits<Type>::qk;
    constexpr int BLOCK_LANES = ggml_cuda_type_traits<Type>::qi / Words;
    extern __shared__ block_q8_1 inputs[];
    const int lane = threadIdx.x, end = job.rows * (blockIdx.x + 1) / gridDim.x;
    int row = job.rows * blockIdx.x / gridDim.x + threadIdx.y;

    // This kernel starts while the last one runs, and fetches its first rows meanwhile.
    ggml_cuda_pdl_lc();
    size_t matrix = 0;
    if (job.experts) {
        ggml_cuda_pdl_sync();
        matrix = job.experts[blockIdx.y] * job.expert_bytes;
    }
    if (lane == 0 && row < end) {
        prefetch_to_l2(job.weights + matrix + row * job.row_bytes, job.row_bytes);
        if constexpr (Gated) {
            prefetch_to_l2(job.gate + matrix + row * job.row_bytes, job.row_bytes);
        }
    }
    ggml_cuda_pdl_sync();
    round_inputs(job.x + blockIdx.y * job.x_stride, job.columns, inputs);
    __syncthreads();

    const int blocks = job.columns / WIDTH, word = lane % BLOCK_LANES * Words;
    for (; row < end; row += blockDim.y) {
        const size_t start = matrix + row * job.row_bytes;
        const float bias = job.bias && lane == 0 ? job.bias[row] : 0;
        float sum = 0, gate = 0;
#pragma unroll(Gated ? 2 : 4)
        for (int block = lane / BLOCK_LANES; block < blocks; block += WARP_SIZE / BLOCK_LANES) {
            const block_q8_1 * in = inputs + block * (WIDTH / QK8_1);
            sum += dot(job.weights + start, in, block, word);
            if constexpr (Gated) {
                gate += dot(job.gate + start, in, block, word);
            }
        }
        sum = warp_reduce_sum(sum) + bias;
        if constexpr (Gated) {
            sum *= ggml_cuda_op_silu_single(warp_reduce_sum(gate));
        }
        if (lane == 0) {
            job.out[blockIdx.y * job.rows + row] = sum;
        }
    }
}

}  // namespace keepwarm
