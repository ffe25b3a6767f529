// Which matrix each row of a product goes through. In a mixture of experts, a token has a row of
// output for each expert that it chose. A dense matrix is the one expert that every token chose.
#pragma once

#include <numeric>

#include "panels.h"

namespace keepwarm::matrix {

// Sorts a node's rows of output by expert, and cuts each expert's into groups. It lives in the work
// area: one thread calls `sort`, and after a barrier all may read.
class Routes {
public:
    static size_t size(const ggml_tensor * node) {
        const int64_t experts = node->src[0]->ne[2], rows = ggml_nrows(node);
        return sizeof(int32_t) * (1 + (experts + 1) + rows + 3 * (experts + rows / MAX_GROUP));
    }

    Routes(const ggml_tensor * node, void * memory) :
        node(node),
        choices(node->op == GGML_OP_MUL_MAT_ID ? node->src[2] : nullptr),
        count((int32_t *) memory),
        ends(count + 1),
        sorted(ends + node->src[0]->ne[2] + 1),
        runs((Run *) (sorted + ggml_nrows(node))) {}

    // A group has up to `limit` tokens, and all but an expert's last have a multiple of `grain`.
    void sort(int32_t limit, int32_t grain) const {
        const int32_t experts = node->src[0]->ne[2], rows = ggml_nrows(node);
        std::fill_n(ends, experts + 1, 0);
        for (int32_t row = 0; row < rows; row++) {
            if (const int32_t expert = expert_of(row); expert != NONE) {
                ends[expert + 1]++;
            }
        }
        std::partial_sum(ends, ends + experts + 1, ends);
        for (int32_t row = 0; row < rows; row++) {
            if (const int32_t expert = expert_of(row); expert != NONE) {
                sorted[ends[expert]++] = row;
            } else {
                std::fill_n(output(row), node->ne[0], 0.0f);
            }
        }
        *count = 0;
        for (int32_t expert = 0, first = 0; expert < experts; first = ends[expert++]) {
            const int32_t tokens = ends[expert] - first, groups = ceil_div(tokens, limit);
            const int32_t most = groups ? round_up(ceil_div(tokens, groups), grain) : 0;
            for (int32_t done = 0; done < tokens; done += most) {
                runs[(*count)++] = {expert, first + done, std::min(most, tokens - done)};
            }
        }
    }

    int64_t groups() const { return *count; }
    int64_t tokens(int64_t index) const { return runs[index].count; }

    // `inputs` has `input_bytes` for each row of the node's activations.
    void fill(Group & group, int64_t index, const char * inputs, size_t input_bytes) const {
        const Run run = runs[index];
        group.weights = row_at<const char>(node->src[0], 0, run.expert);
        group.tokens = run.count;
        for (int32_t t = 0; t < run.count; t++) {
            const int32_t row = sorted[run.first + t];
            group.inputs[t] = inputs + input_of(row) * input_bytes;
            group.outputs[t] = output(row);
        }
    }

private:
    static constexpr int32_t NONE = -1;  // ggml's choice of no expert

    struct Run {
        int32_t expert, first, count;
    };

    int32_t expert_of(int32_t row) const {
        if (!choices) {
            return 0;
        }
        const int32_t expert = row_at<int32_t>(choices, row / choices->ne[0])[row % choices->ne[0]];
        GGML_ASSERT(expert >= NONE && expert < node->src[0]->ne[2]);
        return expert;
    }

    // A token's experts may share one row of activations.
    int64_t input_of(int32_t row) const {
        const int64_t each = node->src[1]->ne[1];
        return choices ? row / choices->ne[0] * each + row % choices->ne[0] % each : row;
    }

    float * output(int32_t row) const { return (float *) node->data + row * node->ne[0]; }

    const ggml_tensor *node, *choices;
    int32_t *count, *ends, *sorted;
    Run * runs;
};

}  // namespace keepwarm::matrix
