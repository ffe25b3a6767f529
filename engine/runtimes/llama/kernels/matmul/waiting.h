// On many threads, a good part of decode goes on barriers and small nodes, while the memory is idle.
// So a thread that waits fetches the start of its first task in the next matrix.
#pragma once

#include "cuts.h"

namespace keepwarm::matrix {

class Expected {
public:
    // Looks for a dense product of a few tokens soon after the node at `index`.
    void look_after(const Params & params, const ggml_cgraph * graph, int index) {
        left = 0;
        for (int i = index + 1; i < std::min(graph->n_nodes, index + FARTHEST); i++) {
            const ggml_tensor * node = graph->nodes[i];
            if (node->op != GGML_OP_MUL_MAT || ggml_is_empty(node)) {
                continue;
            }
            if (ggml_nrows(node) > FEW_TOKENS) {
                return;
            }
            if (const Cuts cuts(node, 1, params.nth, false); params.ith < cuts.count) {
                const Range rows = cuts[params.ith];
                const int64_t row_bytes = node->src[0]->nb[1];
                next = row_at<const char>(node->src[0], rows.begin);
                stride = stream_rows(rows, row_bytes) * row_bytes;
                left = std::min(stride, MOST_BYTES);
            }
            return;
        }
    }

    // It takes about as long as one read of memory.
    bool fetch_some() {
        if (left <= 0) {
            return false;
        }
        for (int i = 0; i < 2; i++, next += CACHE_LINE, left -= CACHE_LINE) {
            for (int lane = 0; lane < LANES; lane++) {
                __builtin_prefetch(next + lane * stride, 0, 2);
            }
        }
        return true;
    }

private:
    static constexpr int FARTHEST = 24;             // nodes
    static constexpr int64_t MOST_BYTES = 16 << 10;  // of a stream, to stay in the L2 cache

    const char * next;
    int64_t stride, left;
};

}  // namespace keepwarm::matrix
