// Chooses how CUDA multiplies by quantised weights, or leaves that to ggml.
#include "convert.cuh"
#include "keepwarm_cuda.cuh"
#include "matvec.cuh"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>

namespace keepwarm {
namespace {

// With fewer tokens, unpacking the weights costs more than cuBLAS saves.
constexpr int64_t CUBLAS_TOKENS = 384;

// The most for its copies in BF16, and what those must leave free: GPU_MARGIN, of footprint.py.
constexpr int64_t CUBLAS_BYTES = 384 << 20, MARGIN = 768 << 20;

constexpr int LEAST_WARPS = 16;  // to round the activations quickly

const std::string & mode() {
    static const char * const setting = getenv("KEEPWARM_KERNELS");
    static const std::string chosen = setting ? setting : "";
    return chosen;
}

const auto & device() { return ggml_cuda_info().devices[ggml_cuda_get_device()]; }

bool enabled() { return device().cc == GGML_CUDA_CC_HOPPER && mode() != "0" && mode() != "plain"; }

// Asked only at a worker's first large batch, as ggml's pool keeps what the copies take.
bool has_room_for_copies() {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static size_t free[GGML_CUDA_MAX_DEVICES];
    const int id = ggml_cuda_get_device();
    std::call_once(asked[id], [=] {
        size_t total;
        CUDA_CHECK(cudaMemGetInfo(&free[id], &total));
    });
    return free[id] >= CUBLAS_BYTES + MARGIN;
}

bool traced(const char * name) {
    if (mode() == "trace") {
        fprintf(stderr, "keepwarm kernel: %s\n", name);
    }
    return true;
}

using Kernel = void (*)(Matvec);

template <ggml_type Type, Dot dot, int Words> Kernel kernel_of(bool gated) {
    return gated ? matvec<Type, dot, Words, true> : matvec<Type, dot, Words, false>;
}

Kernel kernel_for(ggml_type type, bool gated) {
#define KEEPWARM_CASE(TYPE, name) \
    case GGML_TYPE_##TYPE:        \
        return kernel_of<GGML_TYPE_##TYPE, vec_dot_##name##_q8_1, VDR_##TYPE##_Q8_1_MMVQ>(gated)
    switch (type) {
        KEEPWARM_CASE(Q4_0, q4_0);
        KEEPWARM_CASE(Q5_0, q5_0);
        KEEPWARM_CASE(Q8_0, q8_0);
        KEEPWARM_CASE(Q2_K, q2_K);
        KEEPWARM_CASE(Q3_K, q3_K);
        KEEPWARM_CASE(Q4_K, q4_K);
        KEEPWARM_CASE(Q5_K, q5_K);
        KEEPWARM_CASE(Q6_K, q6_K);
        KEEPWARM_CASE(IQ4_NL, iq4_nl);
        KEEPWARM_CASE(IQ4_XS, iq4_xs);
        KEEPWARM_CASE(MXFP4, mxfp4);
        default: return nullptr;
    }
}

bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const uintptr_t first = (uintptr_t) a->data, second = (uintptr_t) b->data;
    return first < second + ggml_nbytes(b) && second < first + ggml_nbytes(a);
}

template <class T> const T * data_of(const ggml_tensor * t) { return t ? (const T *) t->data : nullptr; }

int ceil_div(int a, int b) { return (a + b - 1) / b; }

}  // namespace
}  // namespace keepwarm

using namespace keepwarm;

bool keepwarm_matvec(ggml_backend_cuda_context & ctx, const ggml_tensor * weights, const ggml_tensor * x,
                     const ggml_tensor * choices, ggml_tensor * out,
                     const ggml_cuda_mm_fusion_args_host * fusion) {
    const ggml_cuda_mm_fusion_args_host fused = fusion ? *fusion : ggml_cuda_mm_fusion_args_host{};
    const Kernel kernel = kernel_for(weights->type, fused.gate);
    const int matrices = choices ? choices->ne[0] : 1;
    const size_t shared_bytes = x->ne[0] / QK8_1 * sizeof(block_q8_1);
    const size_t x_stride = x->ne[1] > 1 ? x->nb[1] : 0;

    const bool is_one_token =
        ggml_nrows(out) == matrices && out->ne[1] == matrices && ggml_is_contiguous(out);
    const bool fuses = !fused.gate_bias && !fused.shared_up && !(choices && fused.x_bias) &&
                       (!fused.gate || fused.glu_op == GGML_GLU_OP_SWIGLU);
    // A fused result may take the place of the activations, which other blocks have yet to read.
    const bool is_readable = ((uintptr_t) x->data | x_stride) % sizeof(float4) == 0 &&
                             !overlap(x, out) && shared_bytes <= device().smpb;
    if (!(enabled() && kernel && is_one_token && fuses && is_readable)) {
        return false;
    }

    const Matvec job = {data_of<char>(weights), data_of<char>(fused.gate),
                        data_of<float>(x),      data_of<float>(fused.x_bias),
                        data_of<int32_t>(choices), (float *) out->data,
                        (int) weights->ne[1],   (int) weights->ne[0],
                        weights->nb[1],         weights->nb[2],
                        x_stride / sizeof(float)};
    // No more warps than share a block's rows evenly, which leaves room for the next kernel to start.
    const int blocks = std::max(1, device().nsm / matrices), rows = ceil_div(job.rows, blocks);
    const int warps = std::max(LEAST_WARPS, ceil_div(rows, ceil_div(rows, MOST_WARPS)));
    const ggml_cuda_kernel_launch_params shape(dim3(blocks, matrices), dim3(WARP_SIZE, warps),
                                               shared_bytes, ctx.stream());
    ggml_cuda_kernel_launch(kernel, shape, job);
    return traced(fused.gate ? "gated_matvec" : "matvec");
}

bool keepwarm_prefers_cublas(const ggml_tensor * node) {
    const ggml_tensor *weights = node->src[0], *x = node->src[1];
    const bool unpacks = ggml_is_quantized(weights->type) && ggml_get_to_bf16_cuda(weights->type) &&
                         ggml_is_matrix(weights) && ggml_is_contiguous(weights);
    const bool fits = 2 * (ggml_nelements(weights) + ggml_nelements(x)) <= CUBLAS_BYTES;
    return enabled() && node->op == GGML_OP_MUL_MAT && x->type == GGML_TYPE_F32 &&
           x->ne[1] >= CUBLAS_TOKENS && unpacks && fits && has_room_for_copies() && traced("cublas");
}
