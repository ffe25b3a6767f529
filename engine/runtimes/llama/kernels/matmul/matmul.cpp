// Weights times float activations, for dense layers and mixtures of experts. The weights are read
// where they lie, without repacking.
#include "kernels.h"

#if KEEPWARM_AVX2 || (KEEPWARM_NEON && defined(__ARM_FEATURE_DOTPROD))

#include "amx.h"
#include "cuts.h"
#include "formats.h"
#include "panels.h"
#include "routes.h"
#include "squares.h"
#include "waiting.h"

namespace keepwarm::matrix {
namespace {

thread_local Expected expected;

struct Kernel {
    int input_width, block_width;
    size_t input_size;
    void (*quantize)(const float * x, int64_t count, void * out);
    void (*multiply)(const ggml_tensor * weights, const Group & group, Range rows, void * scratch);
    const Kernel * amx;  // for the same type

    size_t row_size(const ggml_tensor * x) const { return x->ne[0] / input_width * input_size; }
};

template <class F> void quantize_inputs(const float * x, int64_t count, void * out) {
    for (int64_t i = 0; i < count; i++) {
        quantize<F>(x + i * Inputs<F>::WIDTH, ((Inputs<F> *) out)[i]);
    }
}

template <class F>
void multiply_group(const ggml_tensor * weights, const Group & group, Range rows, void * scratch) {
#if KEEPWARM_NEON
    if constexpr (!IS_FLOAT<F>) {
        if (group.tokens >= squares::SIDE) {
            return squares::multiply_rows<F>(weights, group, rows, scratch);
        }
    }
#endif
    multiply_rows<F>(weights, group, rows, scratch);
}

#if KEEPWARM_AMX
template <class F, class P = amx::Products<F>>
constexpr Kernel AMX_KERNEL = {P::WIDTH, P::WIDTH, P::STEPS * sizeof(amx::Line), P::round_inputs,
                               amx::multiply_rows<F>, nullptr};
template <class F> constexpr const Kernel * ON_AMX = &AMX_KERNEL<F>;

// Whether any matrix is likely to have enough tokens. A busy expert has twice the average.
bool uses_amx(const ggml_tensor * node) {
    const int64_t experts = node->src[0]->ne[2], busiest = experts > 1 ? 2 : 1;
    return busiest * ggml_nrows(node) >= experts * amx::MIN_TOKENS && amx::permitted();
}
#else
template <class F> constexpr const Kernel * ON_AMX = nullptr;

bool uses_amx(const ggml_tensor *) { return false; }
#endif

template <class F, class ForAmx = F>
constexpr Kernel KERNEL = {Inputs<F>::WIDTH, F::Tile::WIDTH * F::TILES, sizeof(Inputs<F>),
                           quantize_inputs<F>, multiply_group<F>, ON_AMX<ForAmx>};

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
#if KEEPWARM_AVX2
        case GGML_TYPE_F16: return &KERNEL<Words<F16>, F16>;
        case GGML_TYPE_BF16: return &KERNEL<Words<BF16>, BF16>;
#else
        case GGML_TYPE_BF16: return &KERNEL<BF16>;
#ifndef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC  // with which ggml multiplies twice as many at once
        case GGML_TYPE_F16: return &KERNEL<F16>;
#endif
#endif
        default: return nullptr;
    }
}

// AVX-512 multiplies BF16 as it lies.
bool ggml_is_faster([[maybe_unused]] const ggml_tensor * node) {
#ifdef __AVX512BF16__
    return node->src[0]->type == GGML_TYPE_BF16 && !uses_amx(node);
#else
    return false;
#endif
}

// The kernels that a node needs, and the work area: each thread's scratch, the routes, and then the
// activations as each kernel wants them.
struct Plan {
    const Kernel *vectors, *amx = nullptr;
    size_t scratch_size = PASS_BYTES, routes, vector_inputs, amx_inputs, size;

    Plan(const ggml_tensor * node, int threads) : vectors(kernel_for(node->src[0]->type)) {
        if (uses_amx(node)) {
            amx = vectors->amx;
            scratch_size = std::max(scratch_size, sizeof(amx::Scratch));
            if (node->op == GGML_OP_MUL_MAT) {  // only an expert may be left with too few tokens
                vectors = nullptr;
            }
        }
        const ggml_tensor * x = node->src[1];
        const auto inputs_size = [=](const Kernel * kernel) {
            return kernel ? round_up(ggml_nrows(x) * kernel->row_size(x), CACHE_LINE) : 0;
        };
        routes = threads * scratch_size;
        vector_inputs = routes + round_up(Routes::size(node), CACHE_LINE);
        amx_inputs = vector_inputs + inputs_size(vectors);
        size = amx_inputs + inputs_size(amx);
    }
};

void quantize_share(const Params & params, const Kernel & kernel, const ggml_tensor * x, char * out) {
    const int64_t each = x->ne[0] / kernel.input_width;
    const Range mine = share_of(params, ggml_nrows(x) * each);
    for (int64_t i = mine.begin, count; i < mine.end; i += count) {
        count = std::min(each - i % each, mine.end - i);
        kernel.quantize(flat_row(x, i / each) + i % each * kernel.input_width, count,
                        out + i * kernel.input_size);
    }
}

void multiply(const Params & params, const ggml_tensor * node) {
    const ggml_tensor *weights = node->src[0], *x = node->src[1];
    const Plan plan(node, params.nth);
    char * const work = work_area(params);
    const Routes routes(node, work + plan.routes);
    if (params.ith == 0) {
        plan.amx ? routes.sort(MAX_AMX_GROUP, amx::HEIGHT) : routes.sort(MAX_GROUP, 4);
    }
    if (plan.vectors) {
        quantize_share(params, *plan.vectors, x, work + plan.vector_inputs);
    }
    if (plan.amx) {
        quantize_share(params, *plan.amx, x, work + plan.amx_inputs);
    }

    begin_tasks(params);
    const Cuts cuts(node, routes.groups(), params.nth, plan.amx);
    run_tasks(params, routes.groups() * cuts.count, [&](int64_t task) {
        const int64_t index = task / cuts.count;
        const bool on_amx = plan.amx && (!plan.vectors || routes.tokens(index) >= amx::MIN_TOKENS);
        const Kernel & kernel = on_amx ? *plan.amx : *plan.vectors;
        Group group;
        routes.fill(group, index, work + (on_amx ? plan.amx_inputs : plan.vector_inputs),
                    kernel.row_size(x));
        kernel.multiply(weights, group, cuts[task % cuts.count], work + params.ith * plan.scratch_size);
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
           ggml_is_contiguous(node) && !matrix::ggml_is_faster(node);
}

size_t matmul_work_size(const ggml_tensor * node, int n_threads) {
    return matrix::Plan(node, n_threads).size;
}

void matmul(const Params & params, const ggml_cgraph * graph, int index) {
    matrix::multiply(params, graph->nodes[index]);
    matrix::expected.look_after(params, graph, index);
}

bool matmul_prefetch() { return matrix::expected.fetch_some(); }

}  // namespace keepwarm

#elif KEEPWARM_SIMD

namespace keepwarm {

bool matmul_reads(const ggml_tensor *) { return false; }
bool matmul_supported(const ggml_tensor *) { return false; }
size_t matmul_work_size(const ggml_tensor *, int) { return 0; }
void matmul(const Params &, const ggml_cgraph *, int) {}
bool matmul_prefetch() { return false; }

}  // namespace keepwarm

#endif
