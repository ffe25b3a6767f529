// Quantised weights times float activations, reading the weights in place, without repacking.
//
// One loop serves every batch size: unpack a tile of weights into registers, then multiply each
// token by it. So a token's result does not depend on the rest of its batch, and a few tokens cost
// little more than one.
#include "kernels.h"

#if KEEPWARM_AVX2 || (KEEPWARM_NEON && defined(__ARM_FEATURE_DOTPROD))

#if KEEPWARM_AVX2
#include "matmul_avx2.h"
#else
#include "matmul_neon.h"
#endif

namespace keepwarm {
namespace {

// A group is the tokens that share one pass over the weights. More of them spread the cost of
// unpacking; fewer keep their inputs in cache.
constexpr int64_t MAX_GROUP = 128;

// Up to this many tokens, memory bandwidth is the limit.
constexpr int64_t FEW_TOKENS = 8;

// How far ahead each row is prefetched when it is a stream of its own.
constexpr size_t STREAM_LOOKAHEAD = 512;

// Bytes of weights in one decode task. Smaller tasks lose more to cache misses at their start than
// they gain in load balance.
constexpr int64_t TASK_BYTES = 1 << 20;

// LANES rows: `first`, and every `step`-th after it.
struct Panel {
    int64_t first, step;
    size_t lookahead;  // how far ahead of each row to prefetch, in bytes
};

// Multiplies a panel by a group, whose inputs are ordered by tile and then by token. `Tokens` is
// the size of the group where that is known, so that the sums stay in registers; else 0.
template <class F, int Tokens>
__attribute__((noinline, flatten)) void multiply_panel(const ggml_tensor * weights, Panel panel,
                                                       const Inputs * in, int64_t group,
                                                       f32v * out) {
    using Block = typename F::Block;
    // Small blocks take turns at prefetching half of the rows; large ones spread it over their
    // tiles.
    constexpr int TURNS = 2 * sizeof(Block) <= CACHE_LINE ? 2 : 1;
    constexpr int ROWS_AHEAD = ceil_div(LANES, F::TILES * TURNS);
    const int64_t tokens = Tokens ? Tokens : group;
    const size_t stride = panel.step * weights->nb[1];
    const Block * block = row_at<const Block>(weights, panel.first);
    const Block * end = block + weights->ne[0] / (F::TILES * TILE_WIDTH);
    f32v sums[Tokens ? Tokens : MAX_GROUP];
    std::fill_n(sums, tokens, f32v{});
    for (size_t turn = 0; block < end; block++, turn ^= (TURNS - 1) * ROWS_AHEAD * stride) {
        const char * ahead = (const char *) block + panel.lookahead + turn;
        auto use = [&](const Tile & tile) {
            KEEPWARM_UNROLL
            for (int r = 0; r < ROWS_AHEAD; r++, ahead += stride) {
                prefetch(ahead, sizeof(Block));
            }
            dots<F>(tile, in, tokens, [&](int64_t t, i32v dot) {
                if constexpr (F::OFFSET) {
                    sums[t] = fma(-tile.offset, splat(in[t].sum), sums[t]);
                }
                sums[t] = fma(to_float(dot), tile.scale * splat(in[t].scale), sums[t]);
            });
            in += tokens;
        };
        F::unpack(block, stride, use);
    }
    std::copy_n(sums, tokens, out);
}

// Writes out[token * all the rows + row] for these rows.
template <class F>
void multiply_rows(const ggml_tensor * weights, Range rows, const Inputs * in, int64_t tokens,
                   float * out) {
    constexpr decltype(&multiply_panel<F, 0>) KERNELS[] = {
        multiply_panel<F, 0>, multiply_panel<F, 1>, multiply_panel<F, 2>,
        multiply_panel<F, 3>, multiply_panel<F, 4>,
    };
    const auto kernel = KERNELS[tokens <= 4 ? tokens : 0];
    const int64_t width = weights->ne[1];
    const size_t row_bytes = weights->nb[1];
    f32v sums[MAX_GROUP];
    int64_t row = rows.begin;

    // A core reads several distant streams faster than one, so give each lane a run of rows of its
    // own.
    if (tokens <= FEW_TOKENS) {
        int64_t step = (rows.end - rows.begin) / LANES;
        if (step > 0 && step * row_bytes % 1024 == 0) {
            step--;  // or the streams would compete for the same cache sets
        }
        for (int lane = 0; lane < LANES; lane++) {
            prefetch(row_at(weights, row + lane * step), STREAM_LOOKAHEAD);
        }
        for (int64_t i = 0; i < step; i++) {
            kernel(weights, {row + i, step, STREAM_LOOKAHEAD}, in, tokens, sums);
            for (int64_t t = 0; t < tokens; t++) {
                for (int lane = 0; lane < LANES; lane++) {
                    out[t * width + row + i + lane * step] = sums[t][lane];
                }
            }
        }
        row += step * LANES;
    }
    for (; row < rows.end; row += LANES) {
        // A last, partial panel is shifted back to overlap rows that are already computed.
        const int64_t fresh = std::min<int64_t>(LANES, rows.end - row);
        kernel(weights, {row + fresh - LANES, 1, LANES * row_bytes}, in, tokens, sums);
        for (int64_t t = 0; t < tokens; t++) {
            if (fresh == LANES) {
                store(out + t * width + row, sums[t]);
            } else {
                memcpy(out + t * width + row, (const float *) &sums[t] + LANES - fresh,
                       fresh * sizeof(float));
            }
        }
    }
}

template <class F> void multiply(const Params & params, const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    const ggml_tensor * x = node->src[1];
    const int64_t rows = weights->ne[1], tiles = weights->ne[0] / TILE_WIDTH;
    const int64_t tokens = ggml_nrows(x);
    const int64_t groups = ceil_div(tokens, MAX_GROUP);
    const int64_t group = round_up(ceil_div(tokens, groups), 4);
    Inputs * const inputs = (Inputs *) work_area(params);

    const Range mine = share_of(params, tokens * tiles);
    for (int64_t t = mine.begin / tiles; t * tiles < mine.end; t++) {
        const float * row = flat_row(x, t);
        const int64_t first = t / group * group, size = std::min(group, tokens - first);
        const int64_t end = std::min(tiles, mine.end - t * tiles);
        for (int64_t i = std::max<int64_t>(0, mine.begin - t * tiles); i < end; i++) {
            quantize<F>(row + i * TILE_WIDTH, inputs[first * tiles + i * size + t - first]);
        }
    }

    // More tasks balance the threads better, but each one starts with nothing prefetched.
    const int64_t work = ggml_nbytes(weights) * ceil_div(group, FEW_TOKENS) / params.nth;
    const int64_t panels = ceil_div(rows, LANES);
    const int64_t cuts =
        std::min(panels, params.nth * std::clamp<int64_t>(work / TASK_BYTES, 1, 16));
    for_each_task(params, ceil_div(tokens, group) * cuts, [&](int64_t task) {
        const int64_t cut = task % cuts, first = task / cuts * group;
        const Range part = {panels * cut / cuts * LANES,
                            std::min(rows, panels * (cut + 1) / cuts * LANES)};
        multiply_rows<F>(weights, part, inputs + first * tiles, std::min(group, tokens - first),
                         (float *) node->data + first * rows);
    });
}

using Kernel = void (*)(const Params &, const ggml_tensor *);

Kernel kernel_for(ggml_type type) {
    switch (type) {
        case GGML_TYPE_Q4_0: return multiply<Q4_0>;
        case GGML_TYPE_Q5_0: return multiply<Q5_0>;
        case GGML_TYPE_Q8_0: return multiply<Q8_0>;
        case GGML_TYPE_Q4_K: return multiply<Q4_K>;
        case GGML_TYPE_Q5_K: return multiply<Q5_K>;
        case GGML_TYPE_Q6_K: return multiply<Q6_K>;
        default: return nullptr;
    }
}

}  // namespace

bool matmul_reads(const ggml_tensor * weights) {
    return kernel_for(weights->type) && weights->ne[1] >= LANES && ggml_is_matrix(weights) &&
           weights->nb[0] == ggml_type_size(weights->type);
}

bool matmul_supported(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    const bool repacked = weights->extra != nullptr;
    const bool hinted = ggml_get_op_params_i32(node, 1) != GGML_HINT_NONE;
    return matmul_reads(weights) && !repacked && !hinted && has_float_rows(node->src[1]) &&
           ggml_is_contiguous(node);
}

size_t matmul_work_size(const ggml_tensor * node) {
    return ggml_nelements(node->src[1]) / TILE_WIDTH * sizeof(Inputs);
}

void matmul(const Params & params, const ggml_tensor * node) {
    kernel_for(node->src[0]->type)(params, node);
}

}  // namespace keepwarm

#elif KEEPWARM_SIMD

namespace keepwarm {

bool matmul_reads(const ggml_tensor *) { return false; }
bool matmul_supported(const ggml_tensor *) { return false; }
size_t matmul_work_size(const ggml_tensor *) { return 0; }
void matmul(const Params &, const ggml_tensor *) {}

}  // namespace keepwarm

#endif
