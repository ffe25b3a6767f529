// SwiGLU and GeGLU. Threads share the elements rather than the rows, so all of them work on a
// single token too.
#include "kernels.h"

#if KEEPWARM_SIMD

namespace keepwarm {
namespace {

template <class Activation>
void apply(const Params & params, const ggml_tensor * node, Activation activation) {
    const int64_t width = node->ne[0], vectors = width / LANES;
    const bool swapped = ggml_get_op_params_i32(node, 1);
    const Range mine = share_of(params, ggml_nrows(node) * vectors);
    for (int64_t row = mine.begin / vectors; row * vectors < mine.end; row++) {
        const float * first = flat_row(node->src[0], row);
        const float * gate = !node->src[1] && swapped ? first + width : first;
        const float * up = node->src[1] ? flat_row(node->src[1], row)
                           : swapped    ? first
                                        : first + width;
        float * out = flat_row(node, row);
        const int64_t end = std::min(vectors, mine.end - row * vectors) * LANES;
        for (int64_t i = std::max<int64_t>(0, mine.begin - row * vectors) * LANES; i < end;
             i += LANES) {
            store(out + i, activation(load(gate + i)) * load(up + i));
        }
    }
}

}  // namespace

bool glu_supported(const ggml_tensor * node) {
    const ggml_glu_op op = ggml_get_glu_op(node);
    return (op == GGML_GLU_OP_SWIGLU || op == GGML_GLU_OP_GEGLU) && node->ne[0] % LANES == 0 &&
           has_float_rows(node) && has_float_rows(node->src[0]) &&
           (!node->src[1] || has_float_rows(node->src[1]));
}

void glu(const Params & params, const ggml_tensor * node) {
    if (ggml_get_glu_op(node) == GGML_GLU_OP_SWIGLU) {
        apply(params, node, [](f32v x) { return times_sigmoid(x, x); });
    } else {
        // The tanh form of GELU, since (1 + tanh(y)) / 2 is sigmoid(2y).
        apply(params, node, [](f32v x) {
            return times_sigmoid(
                x, x * fma(x * x, splat(1.59576912f * 0.044715f), splat(1.59576912f)));
        });
    }
}

}  // namespace keepwarm

#endif
