// RMS norm, with the multiplication by its weights when that is the next node.
#include "kernels.h"

#if KEEPWARM_SIMD

#include <cmath>

namespace keepwarm {
namespace {

constexpr int SUMS = 4;

float mean_square(const float * x, int64_t width) {
    f32v sums[SUMS] = {};
    for (int64_t i = 0; i < width; i += SUMS * LANES) {
        KEEPWARM_UNROLL
        for (int j = 0; j < SUMS; j++) {
            const f32v v = load(x + i + j * LANES);
            sums[j] = fma(v, v, sums[j]);
        }
    }
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3])) / width;
}

// The one row of weights that the next node multiplies by, if that is all that reads the norm.
const float * fused_weights(const ggml_cgraph * graph, int index) {
    const ggml_op ops[] = {GGML_OP_RMS_NORM, GGML_OP_MUL};
    if (!ggml_can_fuse(graph, index, ops, 2)) {
        return nullptr;
    }
    const ggml_tensor *norm = graph->nodes[index], *product = graph->nodes[index + 1],
                      *weights = product->src[1];
    const bool one_row = weights != norm && has_float_rows(weights) && ggml_is_vector(weights) &&
                         weights->ne[0] == norm->ne[0];
    return one_row && has_float_rows(product) ? (const float *) weights->data : nullptr;
}

}  // namespace

bool rms_norm_supported(const ggml_tensor * node) {
    return has_float_rows(node) && has_float_rows(node->src[0]) &&
           node->ne[0] % (SUMS * LANES) == 0;
}

int rms_norm(const Params & params, const ggml_cgraph * graph, int index) {
    const ggml_tensor * node = graph->nodes[index];
    const float * weights = fused_weights(graph, index);
    const ggml_tensor * result = weights ? graph->nodes[index + 1] : node;
    const int64_t width = node->ne[0];
    const float eps = ggml_get_op_params_f32(node, 0);
    const Range mine = share_of(params, ggml_nrows(node));
    for (int64_t row = mine.begin; row < mine.end; row++) {
        const float * x = flat_row(node->src[0], row);
        float * out = flat_row(result, row);
        const float scale = 1 / sqrtf(mean_square(x, width) + eps);
        for (int64_t i = 0; i < width; i += LANES) {
            store(out + i, weights ? load(x + i) * scale * load(weights + i) : load(x + i) * scale);
        }
    }
    return weights ? 2 : 1;
}

}  // namespace keepwarm

#endif
