// Weights times float activations, for dense layers and mixtures of experts. The weights are read
// where they lie, without repacking.
#include "kernels.h"

#if KEEPWARM_AVX2 || (KEEPWARM_NEON && defined(__ARM_FEATURE_DOTPROD))

#include "formats.h"
#include "panels.h"
#include "routes.h"

namespace keepwarm::matrix {
namespace {

// Bytes of weights in one decode task. Smaller tasks lose more to cache misses at their start than
// they gain in load balance.
constexpr int64_t TASK_BYTES = 1 << 20;

// Panels in one prefill task, which first has to gather its inputs.
constexpr int64_t TASK_PANELS = 32;

struct Kernel {
    int tile_width, block_width;
    size_t input_size;  // for a tile
    void (*quantize)(const float * x, int64_t tiles, void * out);
    void (*multiply)(const ggml_tensor * weights, const Group & group, Range rows, void * scratch);
};

template <class F> void quantize_tiles(const float * x, int64_t tiles, void * out) {
    for (int64_t i = 0; i < tiles; i++) {
        quantize<F>(x + i * F::Tile::WIDTH, ((Inputs<F> *) out)[i]);
    }
}

template <class F>
constexpr Kernel KERNEL = {F::Tile::WIDTH, F::Tile::WIDTH * F::TILES, sizeof(Inputs<F>),
                           quantize_tiles<F>, multiply_rows<F>};

const Kernel * kernel_for(ggml_type type) {
    switch (type) {
        case GGML_TYPE_Q4_0: return &KERNEL<Q4_0>;
        case GGML_TYPE_Q5_0: return &KERNEL<Q5_0>;
        case GGML_TYPE_Q8_0: return &KERNEL<Q8_0>;
        case GGML_TYPE_Q2_K: return &KERNEL<Q2_K>;
        case GGML_TYPE_Q3_K: return &KERNEL<Q3_K>;
        case GGML_TYPE_Q4_K: return &KERNEL<Q4_K>;
        case GGML_TYPE_Q5_K: return &KERNEL<Q5_K>;
        case GGML_TYPE_Q6_K: return &KERNEL<Q6_K>;
        case GGML_TYPE_IQ4_NL: return &KERNEL<IQ4_NL>;
        case GGML_TYPE_IQ4_XS: return &KERNEL<IQ4_XS>;
        case GGML_TYPE_MXFP4: return &KERNEL<MXFP4>;
        // A CPU that multiplies 16-bit floats as they are does twice as many at once, in ggml.
#ifndef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
        case GGML_TYPE_F16: return &KERNEL<F16>;
#endif
#ifndef __AVX512BF16__
        case GGML_TYPE_BF16: return &KERNEL<BF16>;
#endif
        default: return nullptr;
    }
}

// Into how many ranges of rows each group's work is cut.
int64_t count_cuts(const ggml_tensor * node, int64_t groups, int threads) {
    const int64_t panels = ceil_div(node->ne[0], LANES);
    const int64_t worthwhile = ggml_nrows(node) <= groups * FEW_TOKENS
                                   ? node->ne[0] * node->src[0]->nb[1] / TASK_BYTES
                                   : panels / TASK_PANELS;
    const int64_t cuts = std::clamp<int64_t>(worthwhile, 1, ceil_div(16 * threads, groups));
    // With few tasks, every thread must get the same number.
    const int64_t grain = groups * cuts < 16 * threads ? threads / std::gcd(groups, threads) : 1;
    return std::min(panels, std::max(grain, cuts / grain * grain));
}

size_t input_row_size(const ggml_tensor * node) {
    const Kernel & kernel = *kernel_for(node->src[0]->type);
    return node->src[0]->ne[0] / kernel.tile_width * kernel.input_size;
}

// The work area: each thread's scratch, the routes, and then the quantised activations.
void multiply(const Params & params, const ggml_tensor * node) {
    const ggml_tensor *weights = node->src[0], *x = node->src[1];
    const Kernel & kernel = *kernel_for(weights->type);
    char * const shared = work_area(params) + params.nth * PASS_BYTES;
    char * const inputs = shared + round_up(Routes::size(node), CACHE_LINE);
    const Routes routes(node, shared);
    if (params.ith == 0) {
        routes.sort();
    }

    const int64_t tiles = x->ne[0] / kernel.tile_width;
    const Range mine = share_of(params, ggml_nrows(x) * tiles);
    for (int64_t i = mine.begin, count; i < mine.end; i += count) {
        count = std::min(tiles - i % tiles, mine.end - i);
        kernel.quantize(flat_row(x, i / tiles) + i % tiles * kernel.tile_width, count,
                        inputs + i * kernel.input_size);
    }

    begin_tasks(params);
    const int64_t groups = routes.groups(), rows = node->ne[0], panels = ceil_div(rows, LANES);
    const int64_t cuts = groups ? count_cuts(node, groups, params.nth) : 0;
    run_tasks(params, groups * cuts, [&](int64_t task) {
        const int64_t cut = task % cuts;
        const Range part = {panels * cut / cuts * LANES,
                            std::min(rows, panels * (cut + 1) / cuts * LANES)};
        Group group;
        routes.fill(group, task / cuts, inputs, tiles * kernel.input_size);
        kernel.multiply(weights, group, part, work_area(params) + params.ith * PASS_BYTES);
    });
}

}  // namespace
}  // namespace keepwarm::matrix

namespace keepwarm {

bool matmul_reads(const ggml_tensor * weights) {
    const matrix::Kernel * kernel = matrix::kernel_for(weights->type);
    return kernel && weights->ne[0] % kernel->block_width == 0 && weights->ne[1] >= matrix::LANES &&
           weights->ne[3] == 1 && weights->nb[0] == ggml_type_size(weights->type);
}

bool matmul_supported(const ggml_tensor * node) {
    const ggml_tensor *weights = node->src[0], *choices = node->src[2];
    const bool repacked = weights->extra != nullptr;
    const bool plain = node->op == GGML_OP_MUL_MAT_ID
                           ? choices->nb[0] == sizeof(int32_t)
                           : ggml_is_matrix(weights) &&
                                 ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE;
    return plain && matmul_reads(weights) && !repacked && has_float_rows(node->src[1]) &&
           ggml_is_contiguous(node);
}

size_t matmul_work_size(const ggml_tensor * node, int n_threads) {
    return n_threads * matrix::PASS_BYTES + round_up(matrix::Routes::size(node), CACHE_LINE) +
           ggml_nrows(node->src[1]) * matrix::input_row_size(node);
}

void matmul(const Params & params, const ggml_tensor * node) { matrix::multiply(params, node); }

}  // namespace keepwarm

#elif KEEPWARM_SIMD

namespace keepwarm {

bool matmul_reads(const ggml_tensor *) { return false; }
bool matmul_supported(const ggml_tensor *) { return false; }
size_t matmul_work_size(const ggml_tensor *, int) { return 0; }
void matmul(const Params &, const ggml_tensor *) {}

}  // namespace keepwarm

#endif
