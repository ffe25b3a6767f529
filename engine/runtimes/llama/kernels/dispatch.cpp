// Chooses a kernel for a graph node, or leaves the node to ggml.
#include "keepwarm_kernels.h"
#include "kernels.h"

#if KEEPWARM_SIMD

#include <cstdio>
#include <cstdlib>

using namespace keepwarm;

// KEEPWARM_KERNELS chooses whose kernels run; docs/internals/kernels.md lists its values.
enum class Mode { Plain, Off, StockMatrices, Default, Trace };

static Mode mode() {
    static const Mode chosen = [] {
        const char * setting = getenv("KEEPWARM_KERNELS");
        const auto is = [=](const char * value) { return setting && strcmp(setting, value) == 0; };
        return is("plain")            ? Mode::Plain
               : is("0")              ? Mode::Off
               : is("stock-matrices") ? Mode::StockMatrices
               : is("trace")          ? Mode::Trace
                                      : Mode::Default;
    }();
    return chosen;
}

static bool enabled() { return mode() != Mode::Off && mode() != Mode::Plain; }

static bool takes_matrices(const ggml_tensor * node) {
    return mode() != Mode::StockMatrices && matmul_supported(node);
}

size_t keepwarm_work_size(const ggml_tensor * node, int n_threads) {
    if (!enabled() || ggml_is_empty(node)) {
        return 0;
    }
    switch (node->op) {
        case GGML_OP_MUL_MAT:
        case GGML_OP_MUL_MAT_ID:
            return takes_matrices(node) ? matmul_work_size(node, n_threads) : 0;
        case GGML_OP_FLASH_ATTN_EXT:
            return attention_supported(node) ? attention_work_size(node, n_threads) : 0;
        default: return 0;
    }
}

static int compute(const ggml_compute_params * params, const ggml_cgraph * graph, int index) {
    const ggml_tensor * node = graph->nodes[index];
    if (params->use_ref || ggml_is_empty(node)) {
        return 0;
    }
    const auto run = [&](auto supported, auto kernel) {
        if (!supported(node)) {
            return 0;
        }
        kernel(*params, node);
        return 1;
    };
    switch (node->op) {
        case GGML_OP_MUL_MAT:
        case GGML_OP_MUL_MAT_ID:
            return run(takes_matrices, [=](auto & each, auto) { matmul(each, graph, index); });
        case GGML_OP_FLASH_ATTN_EXT: return run(attention_supported, attention);
        case GGML_OP_GLU: return run(glu_supported, glu);
        case GGML_OP_SSM_CONV: return run(conv_supported, conv);
        case GGML_OP_CONCAT: return run(conv_concat_supported, conv_concat);
        case GGML_OP_CPY: return run(conv_save_supported, conv_save);
        case GGML_OP_RMS_NORM:
            return rms_norm_supported(node) ? rms_norm(*params, graph, index) : 0;
        case GGML_OP_GATED_DELTA_NET:
            return delta_net_supported(node) ? delta_net(*params, graph, index) : 0;
        case GGML_OP_GET_ROWS: return delta_net_takes_over(graph, index);
        default: return 0;
    }
}

static int compute_and_trace(const ggml_compute_params * params, const ggml_cgraph * graph,
                             int index) {
    const int count = compute(params, graph, index);
    for (int i = index; params->ith == 0 && i < index + count; i++) {
        if (const ggml_op op = graph->nodes[i]->op; !ggml_op_is_empty(op)) {
            fprintf(stderr, "keepwarm kernel: %s\n", ggml_op_name(op));
        }
    }
    return count;
}

int keepwarm_compute(const ggml_compute_params * params, const ggml_cgraph * graph, int index) {
    if (mode() == Mode::Trace) {
        return compute_and_trace(params, graph, index);
    }
    return enabled() ? compute(params, graph, index) : 0;
}

bool keepwarm_use_wait() { return matmul_prefetch(); }

bool keepwarm_reads_in_place(const ggml_tensor * weights) {
    const bool ours = mode() == Mode::Default || mode() == Mode::Trace;
    return mode() == Mode::Plain || (ours && matmul_reads(weights));
}

#else

size_t keepwarm_work_size(const ggml_tensor *, int) { return 0; }
int keepwarm_compute(const ggml_compute_params *, const ggml_cgraph *, int) { return 0; }
bool keepwarm_use_wait() { return false; }
bool keepwarm_reads_in_place(const ggml_tensor *) { return false; }

#endif
