// The gated delta rule of Qwen3.5's recurrent layers.
//
// Each row s of a head's state follows its own recurrence, so a band of rows stays in L1 for a run
// of tokens:
//     delta = beta * (v - decay * s.k),   s = decay * s + delta * k,   output = s.q / sqrt(size)
#include "kernels.h"

#if KEEPWARM_SIMD

#include <cmath>
#include <utility>

namespace keepwarm {
namespace {

constexpr int BAND_ROWS = 16, RUN_TOKENS = 16;

enum Source { Q, K, V, GATE, BETA, STATE };

struct Token {
    const float *q, *k;
    float decay, beta, k_dot_q;
};

// Advances LANES rows of the state by one token, and returns their outputs. `to` may be `from`.
// Prefetches `ahead`, which is as large as these rows, unless it is null.
template <int Size>
KEEPWARM_INLINE f32v update_rows(const float * from, float * to, const Token & token, f32v v,
                                 const float * ahead) {
    f32v with_k[LANES], with_q[LANES];
    KEEPWARM_UNROLL
    for (int first = 0; first < LANES; first += 4) {
        f32v k_sums[4] = {}, q_sums[4] = {};
        KEEPWARM_UNROLL_BY(2)
        for (int i = 0; i < Size; i += LANES) {
            const f32v k = load(token.k + i), q = load(token.q + i);
            KEEPWARM_UNROLL
            for (int r = 0; r < 4; r++) {
                f32v s = load(from + (first + r) * Size + i);
                keep_in_register(s);
                k_sums[r] = fma(s, k, k_sums[r]);
                q_sums[r] = fma(s, q, q_sums[r]);
            }
        }
        KEEPWARM_UNROLL
        for (int r = 0; r < 4; r++) {
            with_k[first + r] = k_sums[r];
            with_q[first + r] = q_sums[r];
        }
    }
    const f32v decay = splat(token.decay), delta = token.beta * (v - decay * sums_of(with_k));
    KEEPWARM_UNROLL_BY(1)
    for (int i = 0; i < Size; i += LANES) {
        if (ahead) {
            prefetch(ahead + i * LANES, LANES * sizeof(f32v));
        }
        const f32v k = load(token.k + i);
        KEEPWARM_UNROLL
        for (int r = 0; r < LANES; r++) {
            store(to + r * Size + i, fma(splat(delta[r]), k, decay * load(from + r * Size + i)));
        }
    }
    return fma(delta, splat(token.k_dot_q), decay * sums_of(with_q));
}

// The node holds every token's outputs, then the state after the last token, after the one before
// it, and so on.
template <int Size>
void run_head(const ggml_tensor * node, int64_t seq, int64_t head, const float * from,
              float * state) {
    const int64_t heads = node->src[V]->ne[1], tokens = node->src[V]->ne[2],
                  seqs = node->src[V]->ne[3];
    const int64_t snapshots = ggml_get_op_params_i32(node, 0);
    const auto row = [&, q_head = head % node->src[Q]->ne[1], k_head = head % node->src[K]->ne[1]](
                         Source source, int64_t t) {
        return row_at<const float>(node->src[source],
                                   source == Q   ? q_head
                                   : source == K ? k_head
                                                 : head,
                                   t, seq);
    };
    const auto output = [&](int64_t t) {
        return (float *) node->data + ((seq * tokens + t) * heads + head) * Size;
    };

    for (int64_t begin = 0; begin < tokens; begin += RUN_TOKENS, from = state) {
        // A head's inputs lie far apart and share cache sets, so work from copies.
        const int count = std::min<int64_t>(RUN_TOKENS, tokens - begin);
        alignas(CACHE_LINE) float q[RUN_TOKENS][Size], k[RUN_TOKENS][Size],
            values[RUN_TOKENS][Size];
        Token run[RUN_TOKENS];
        for (int t = 0; t < count; t++) {
            memcpy(q[t], row(Q, begin + t), sizeof q[t]);
            memcpy(k[t], row(K, begin + t), sizeof k[t]);
            memcpy(values[t], row(V, begin + t), sizeof values[t]);
            f32v sum = {};
            for (int i = 0; i < Size; i += LANES) {
                sum = fma(load(k[t] + i), load(q[t] + i), sum);
            }
            run[t] = {q[t], k[t], expf(*row(GATE, begin + t)), *row(BETA, begin + t), sum_of(sum)};
        }
        for (int band = 0; band < Size; band += BAND_ROWS) {
            for (int t = 0; t < count; t++) {
                for (int r = band; r < band + BAND_ROWS; r += LANES) {
                    const float * rows = (t == 0 ? from : state) + r * Size;
                    const float * ahead = begin + t == 0 ? rows + BAND_ROWS * Size : nullptr;
                    const f32v out = update_rows<Size>(rows, state + r * Size, run[t],
                                                       load(values[t] + r), ahead);
                    store(values[t] + r, out * (1 / sqrtf(Size)));
                }
                if (const int64_t age = tokens - 1 - begin - t; age > 0 && age < snapshots) {
                    std::copy_n(state + band * Size, BAND_ROWS * Size,
                                state + (age * seqs * heads * Size + band) * Size);
                }
            }
        }
        for (int t = 0; t < count; t++) {
            memcpy(output(begin + t), values[t], sizeof values[t]);
        }
    }
}

void run(const Params & params, const ggml_tensor * node, const float * old_state,
         float * new_state) {
    const int64_t size = node->src[V]->ne[0], heads = node->src[V]->ne[1],
                  seqs = node->src[V]->ne[3];
    const auto kernel = size == 128 ? run_head<128> : run_head<64>;
    for_each_task(params, seqs * heads, [&](int64_t task) {
        kernel(node, task / heads, task % heads, old_state + task * size * size,
               new_state + task * size * size);
    });
}

// llama.cpp gathers the states from their cache, runs the rule, and copies them back. In decode the
// two copies take longer than the rule, and they can be skipped when no other node reads the copies.
struct InPlace {
    const ggml_tensor * node = nullptr;
    int copy_index;
};

// Set at the GET_ROWS node and used at the GATED_DELTA_NET node. It cannot be recomputed there,
// because the buffer of row indices may have been reused by then.
thread_local InPlace pending;

constexpr int MAX_DISTANCE = 64;

bool is_work(const ggml_tensor * node) {
    return !ggml_op_is_empty(node->op) && !ggml_is_empty(node);
}
const ggml_tensor * owner(const ggml_tensor * t) { return t->view_src ? t->view_src : t; }

// Whether, of the bytes from `offset` on in the node at `index`, no node but `reader` reads any.
bool only_reader(const ggml_cgraph * graph, int index, size_t offset, const ggml_tensor * reader) {
    const ggml_tensor * source = graph->nodes[index];
    const auto overlaps = [&](const ggml_tensor * t) {
        return t && owner(t) == source && !ggml_is_empty(t) &&
               t->view_offs + ggml_nbytes(t) > offset;
    };
    int unseen = 0;
    for (int i = index; i < std::min(graph->n_nodes, index + MAX_DISTANCE); i++) {
        const ggml_tensor * node = graph->nodes[i];
        const int uses = std::count_if(std::begin(node->src), std::end(node->src), overlaps);
        if ((uses > 0 && is_work(node) && node != reader) ||
            (overlaps(node) && node->flags & GGML_TENSOR_FLAG_OUTPUT)) {
            return false;
        }
        unseen += (overlaps(node) ? ggml_node_get_use_count(graph, i) : 0) - uses;
        if (unseen == 0) {
            return true;
        }
    }
    return false;
}

InPlace find_in_place(const ggml_cgraph * graph, int index) {
    const ggml_tensor *gather = graph->nodes[index], *cache = gather->src[0],
                      *cells = gather->src[1];
    if (cache->type != GGML_TYPE_F32 || !ggml_is_contiguous(cache) || !ggml_is_vector(cells) ||
        !ggml_is_contiguous(cells)) {
        return {};
    }
    const int end = std::min(graph->n_nodes, index + MAX_DISTANCE);
    const auto next_work = [&](int i) {
        while (++i < end && !is_work(graph->nodes[i])) {
        }
        return i;
    };
    int rule = next_work(index);
    for (; rule < end && graph->nodes[rule]->op != GGML_OP_GATED_DELTA_NET;
         rule = next_work(rule)) {
        if (graph->nodes[rule]->op == GGML_OP_GET_ROWS ||
            owner(graph->nodes[rule]) == owner(cache)) {
            return {};
        }
    }
    const int copy_index = next_work(rule);
    if (copy_index >= end) {
        return {};
    }
    const ggml_tensor *node = graph->nodes[rule], *state = node->src[STATE],
                      *copy = graph->nodes[copy_index];
    const size_t bytes = ggml_nbytes(gather), outputs = ggml_nbytes(node) - bytes;
    const auto is_states = [&](const ggml_tensor * t, const void * at) {
        return t->type == GGML_TYPE_F32 && t->data == at && ggml_is_contiguous(t) &&
               ggml_nbytes(t) == bytes;
    };
    const int32_t * cell = (const int32_t *) cells->data;
    const bool round_trip =
        delta_net_supported(node) && ggml_get_op_params_i32(node, 0) == 1 &&
        copy->op == GGML_OP_CPY && (node->flags & copy->flags & GGML_TENSOR_FLAG_COMPUTE) &&
        owner(state) == gather && is_states(state, gather->data) &&
        is_states(copy->src[0], (char *) node->data + outputs) &&
        is_states(copy, row_at(cache, cell[0])) &&
        std::adjacent_find(cell, cell + cells->ne[0], [](int a, int b) { return b != a + 1; }) ==
            cell + cells->ne[0];
    if (round_trip && only_reader(graph, index, 0, node) &&
        only_reader(graph, rule, outputs, copy)) {
        return {node, copy_index};
    }
    return {};
}

}  // namespace

bool delta_net_supported(const ggml_tensor * node) {
    const ggml_tensor * v = node->src[V];
    const auto readable = [&](const ggml_tensor * t) {
        return has_float_rows(t) && t->ne[3] == v->ne[3];
    };
    return std::all_of(node->src, node->src + STATE + 1, readable) &&
           (v->ne[0] == 64 || v->ne[0] == 128) && node->src[GATE]->ne[0] == 1 &&
           node->src[K]->ne[0] == v->ne[0] && ggml_is_contiguous(node->src[STATE]);
}

bool delta_net_takes_over(const ggml_cgraph * graph, int index) {
    pending = find_in_place(graph, index);
    return pending.node != nullptr;
}

int delta_net(const Params & params, const ggml_cgraph * graph, int index) {
    const ggml_tensor * node = graph->nodes[index];
    const InPlace in_place = std::exchange(pending, {});
    if (in_place.node == node) {
        float * state = (float *) graph->nodes[in_place.copy_index]->data;
        run(params, node, state, state);
        return in_place.copy_index - index + 1;
    }
    run(params, node, (const float *) node->src[STATE]->data,
        (float *) node->data + ggml_nelements(node->src[V]));
    return 1;
}

}  // namespace keepwarm

#endif
