// The output head in two passes: estimate every logit from 2-bit weights, then compute the highest
// ones exactly. Those go through the same matmul as the whole head would, and so come out the same.
#include <atomic>
#include <optional>

#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "head_estimate.h"
#include "head_rows.h"
#include "keepwarm_kernels.h"
#include "ops.h"

namespace keepwarm::head {
namespace {

using Params = ggml_compute_params;

constexpr int64_t MOST_TOKENS = 16;
constexpr int64_t TOKENS_AT_ONCE = 4;
constexpr int64_t TASK_PANELS = 128;  // they stay in cache for the next tokens
constexpr int64_t SAMPLE_STRIDE = 31;

// A process holds one model, and computes one graph at a time.
const keepwarm_head * in_use;

// What the threads share.
struct Shared {
    Query queries[MOST_TOKENS];
    std::vector<int32_t> shortlists[MOST_TOKENS];
    std::optional<ExactRows> exact_rows;
    std::vector<int8_t> inputs;
    std::vector<char> rows, work;
    std::vector<float> logits;
    std::atomic<bool> failed;
};

// Not a global: its constructor would run as the library is opened, before ggml has checked that
// this processor has the instructions that it was compiled with.
Shared & shared() {
    static Shared instance;
    return instance;
}

const float * state_of(const ggml_tensor * node, int64_t token) {
    return (const float *) ((const char *) node->src[1]->data + token * node->src[1]->nb[1]);
}

float * logits_of(const ggml_tensor * node, int64_t token) {
    return (float *) node->data + token * node->ne[0];
}

// `node`, cut down to one token and the gathered rows: a graph of one matmul.
class Rescoring {
public:
    Rescoring(const ggml_tensor * whole, int64_t token) :
        weights(part(whole->src[0], in_use->shortlist, shared().rows.data())),
        state(part(whole->src[1], 1, (void *) state_of(whole, token))),
        product(part(whole, 1, shared().logits.data())) {
        product.ne[0] = in_use->shortlist;
        product.nb[1] = product.nb[2] = product.nb[3] = product.ne[0] * sizeof(float);
        product.src[0] = &weights;
        product.src[1] = &state;
        graph.size = graph.n_nodes = 1;
        graph.nodes = &node;
    }

    Rescoring(const Rescoring &) = delete;

    size_t work_size(const Params & params) const {
        return ggml_graph_plan(&graph, params.nth, params.threadpool).work_size;
    }

    void compute(Params params) {
        params.wdata = shared().work.data();
        params.wsize = shared().work.size();
        if (!keepwarm_compute(&params, &graph, 0)) {
            ggml_compute_forward_mul_mat(&params, node);
        }
    }

private:
    static ggml_tensor part(const ggml_tensor * whole, int64_t rows, void * data) {
        ggml_tensor t = *whole;
        t.ne[1] = rows;
        t.nb[2] = t.nb[3] = rows * t.nb[1];
        t.data = data;
        t.buffer = nullptr;
        t.extra = nullptr;  // rows from the file are not repacked
        return t;
    }

    ggml_tensor weights, state, product;
    ggml_tensor * node = &product;
    ggml_cgraph graph = {};
};

void prepare(const Params & params, const ggml_tensor * node) {
    const int64_t width = in_use->weights->ne[0], tokens = node->ne[1];
    shared().failed = false;
    if (!shared().exact_rows) {
        shared().exact_rows.emplace(*in_use);
    }
    shared().inputs.resize(tokens * width);
    shared().rows.resize(in_use->shortlist * in_use->weights->nb[1]);
    shared().logits.resize(in_use->shortlist);
    shared().work.resize(Rescoring(node, 0).work_size(params));
    for (int64_t t = 0; t < tokens; t++) {
        shared().queries[t] = make_query(*in_use, state_of(node, t), &shared().inputs[t * width]);
    }
    ggml_threadpool_chunk_set(params.threadpool, params.nth);
}

void estimate_all(const Params & params, const ggml_tensor * node) {
    constexpr decltype(&estimate<1>) KERNELS[] = {estimate<1>, estimate<2>, estimate<3>,
                                                  estimate<4>};
    const int64_t width = in_use->weights->ne[0], tokens = node->ne[1];
    const int64_t panels = (node->ne[0] + PANEL_ROWS - 1) / PANEL_ROWS;
    for (int64_t task = params.ith; task * TASK_PANELS < panels;
         task = ggml_threadpool_chunk_add(params.threadpool, 1)) {
        const int64_t begin = task * TASK_PANELS, end = std::min(panels, begin + TASK_PANELS);
        for (int64_t t = 0; t < tokens; t += TOKENS_AT_ONCE) {
            KERNELS[std::min(TOKENS_AT_ONCE, tokens - t) - 1](
                *in_use, begin, end, &shared().queries[t], &shared().inputs[t * width],
                logits_of(node, t));
        }
    }
}

// The `count` tokens with the highest scores, in no order. Fewer only if some scores are NaN.
void find_highest(const float * scores, int64_t size, size_t count, std::vector<int32_t> & found) {
    // A sample gives a threshold that about 2 * count scores pass, so only those are ranked.
    std::vector<float> sample;
    for (int64_t token = 0; token < size; token += SAMPLE_STRIDE) {
        sample.push_back(std::isnan(scores[token]) ? -INFINITY : scores[token]);
    }
    const auto cut = sample.begin() + std::min(sample.size() - 1, 2 * count / SAMPLE_STRIDE);
    std::nth_element(sample.begin(), cut, sample.end(), std::greater());

    for (const float floor : {*cut, -INFINITY}) {
        found.clear();
        for (int32_t token = 0; token < size; token++) {
            if (scores[token] >= floor) {
                found.push_back(token);
            }
        }
        if (found.size() >= count) {
            const auto higher = [=](int32_t a, int32_t b) { return scores[a] > scores[b]; };
            std::nth_element(found.begin(), found.begin() + count - 1, found.end(), higher);
            found.resize(count);
            return;
        }
    }
}

void choose_shortlists(const Params & params, const ggml_tensor * node) {
    for (int64_t t = params.ith; t < node->ne[1]; t += params.nth) {
        find_highest(logits_of(node, t), node->ne[0], in_use->shortlist, shared().shortlists[t]);
        std::fill_n(logits_of(node, t), node->ne[0], -INFINITY);
    }
}

bool rescore(const Params & params, const ggml_tensor * node, int64_t token) {
    const std::vector<int32_t> & shortlist = shared().shortlists[token];
    if (shortlist.size() != shared().logits.size() ||
        !shared().exact_rows->gather(shortlist, params.ith, params.nth, shared().rows.data())) {
        shared().failed = true;
    }
    ggml_barrier(params.threadpool);
    if (shared().failed) {
        return false;
    }
    Rescoring(node, token).compute(params);
    ggml_barrier(params.threadpool);
    for (size_t i = params.ith; i < shortlist.size(); i += params.nth) {
        logits_of(node, token)[shortlist[i]] = shared().logits[i];
    }
    return true;
}

bool stands_in_for(const ggml_tensor * node) {
    return in_use && node->op == GGML_OP_MUL_MAT && node->src[0] == in_use->weights &&
           node->src[1]->type == GGML_TYPE_F32 && ggml_is_contiguous_rows(node->src[1]) &&
           ggml_is_matrix(node) && node->ne[1] >= 1 && node->ne[1] <= MOST_TOKENS;
}

}  // namespace
}  // namespace keepwarm::head

using namespace keepwarm::head;

void keepwarm_use_head(const keepwarm_head * head) { in_use = head; }

bool keepwarm_compute_head(const ggml_compute_params * params, ggml_tensor * node) {
    if (!stands_in_for(node)) {
        return false;
    }
    if (params->ith == 0) {
        prepare(*params, node);
    }
    ggml_barrier(params->threadpool);
    estimate_all(*params, node);
    ggml_barrier(params->threadpool);
    choose_shortlists(*params, node);
    ggml_barrier(params->threadpool);
    for (int64_t token = 0; token < node->ne[1]; token++) {
        if (!rescore(*params, node, token)) {
            return false;  // which leaves the node to the exact head
        }
    }
    return true;
}
