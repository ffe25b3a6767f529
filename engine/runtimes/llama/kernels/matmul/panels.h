// Some rows of one matrix times a group of tokens.
//
// The loop unpacks a tile of weights into registers, then multiplies each token by it. So a token's
// result does not depend on the rest of its batch, and a few tokens cost little more than one.
// Large batches have loops of their own in amx.h and, on Arm, in squares.h.
#pragma once

#include "kernels.h"

#if KEEPWARM_AVX2
#include "dots_words.h"
#include "dots_x86.h"
#else
#include "dots_float.h"
#include "dots_neon.h"
#endif

namespace keepwarm::matrix {

// A group is the tokens that share one pass over the weights, and so the cost of unpacking them.
constexpr int64_t MAX_GROUP = 128;
constexpr int64_t MAX_AMX_GROUP = 512;

// Up to this many tokens, memory bandwidth is the limit.
constexpr int64_t FEW_TOKENS = 8;

// A pass takes only as many columns as keep the group's inputs within this much of the L2 cache.
constexpr int64_t PASS_BYTES = 192 << 10;

// Panels whose sums go to the output together.
constexpr int64_t STRIP = 64 / LANES;

template <class F> constexpr bool IS_FLOAT = !std::is_same_v<typename F::Tile, ByteTile>;
template <class F> using Inputs = std::conditional_t<IS_FLOAT<F>, FloatInputs, ByteInputs<F>>;
template <class F> constexpr int BLOCK_INPUTS = F::TILES * F::Tile::WIDTH / Inputs<F>::WIDTH;

// Some columns of a matrix, and what a group multiplies them by.
struct Pass {
    const char * weights;  // the first of those columns, in row 0
    size_t row_bytes;
    int64_t blocks;
    const void * inputs;  // by column and then by token, except in squares.h
    int64_t tokens;
    float * const * outputs;  // a row for each token
    bool continues;           // the outputs hold the sums of earlier columns
};

// LANES rows: `first`, and every `step`-th after it.
struct Panel {
    int64_t first, step;
    size_t lookahead;  // how far ahead of each row to prefetch, in bytes
};

// `Tokens` is the size of the group where that is known, so that the sums stay in registers; else 0.
template <class F, int Tokens>
__attribute__((noinline)) void add_panel(const Pass & pass, const Panel & panel, f32v * totals) {
    using Block = typename F::Block;
    // Each block prefetches every row, spread over its tiles. Small blocks so ask for a cache line
    // several times, which on Zen 5 is faster than taking turns.
    constexpr int ROWS_AHEAD = ceil_div(LANES, F::TILES);
    const int64_t tokens = Tokens ? Tokens : pass.tokens;
    const size_t stride = panel.step * pass.row_bytes, lookahead = panel.lookahead;
    const Block * block = (const Block *) (pass.weights + panel.first * pass.row_bytes);
    const Block * const end = block + pass.blocks;
    const Inputs<F> * in = (const Inputs<F> *) pass.inputs;
    f32v held[Tokens + 1];
    f32v * __restrict sums = Tokens ? held : totals;
    std::copy_n(totals, Tokens, held);
    for (; block < end; block++) {
        const char * ahead = (const char *) block + lookahead;
        int prefetched = 0, unpacked = 0;
        typename F::Tile tiles[F::TILES];
        // A loop over many tokens needs the registers, so its tiles wait in memory.
        auto use = [&](const typename F::Tile & tile) KEEPWARM_INLINE_LAMBDA {
            KEEPWARM_UNROLL
            for (int r = 0; r < ROWS_AHEAD; r++, ahead += stride) {
                prefetch(ahead, prefetched++ < LANES ? sizeof(Block) : 0);
            }
            if constexpr (Tokens || F::TILES == 1) {
                add_tile<F>(tile, in, tokens, sums);
                in += tokens;
            } else {
                tiles[unpacked++] = tile;
            }
        };
        F::unpack(block, stride, use);
        KEEPWARM_UNROLL_BY(1)
        for (int i = 0; i < unpacked; i++, in += tokens) {
            add_tile<F>(typename F::Tile(tiles[i]), in, tokens, sums);
        }
    }
    std::copy_n(held, Tokens, totals);
}

template <class F> void multiply_panel(const Pass & pass, const Panel & panel, f32v * sums) {
#if KEEPWARM_NEON
    if constexpr (!IS_FLOAT<F>) {
        constexpr std::array KERNELS = {add_blocks<F, 1>, add_blocks<F, 2>, add_blocks<F, 3>};
        KERNELS[pass.tokens - 1](pass.weights + panel.first * pass.row_bytes,
                                 panel.step * pass.row_bytes, pass.blocks,
                                 (const Inputs<F> *) pass.inputs, sums);
    } else
#endif
    {
        constexpr std::array KERNELS = {add_panel<F, 0>, add_panel<F, 1>, add_panel<F, 2>,
                                        add_panel<F, 3>, add_panel<F, 4>};
        KERNELS[pass.tokens < (int64_t) KERNELS.size() ? pass.tokens : 0](pass, panel, sums);
    }
}

// Any panel, with its outputs moved a lane at a time.
template <class F> void multiply_scattered(const Pass & pass, const Panel & panel, int first_lane) {
    f32v sums[MAX_GROUP];
    for (int64_t t = 0; t < pass.tokens; t++) {
        sums[t] = f32v{};
        for (int lane = first_lane; pass.continues && lane < LANES; lane++) {
            sums[t][lane] = pass.outputs[t][panel.first + lane * panel.step];
        }
    }
    multiply_panel<F>(pass, panel, sums);
    for (int64_t t = 0; t < pass.tokens; t++) {
        for (int lane = first_lane; lane < LANES; lane++) {
            pass.outputs[t][panel.first + lane * panel.step] = sums[t][lane];
        }
    }
}

// Adjacent panels. The tokens' outputs share cache sets, so each token's are moved all at once.
template <class F> void multiply_strip(const Pass & pass, int64_t row, int64_t panels) {
    f32v sums[STRIP][MAX_GROUP + 2];  // padded, or the panels would share cache sets too
    for (int64_t t = 0; t < pass.tokens; t++) {
        for (int64_t p = 0; p < panels; p++) {
            sums[p][t] = pass.continues ? read<f32v>(pass.outputs[t] + row + p * LANES) : f32v{};
        }
    }
    for (int64_t p = 0; p < panels; p++) {
        multiply_panel<F>(pass, {row + p * LANES, 1, LANES * pass.row_bytes}, sums[p]);
    }
    for (int64_t t = 0; t < pass.tokens; t++) {
        for (int64_t p = 0; p < panels; p++) {
            memcpy(pass.outputs[t] + row + p * LANES, &sums[p][t], sizeof(f32v));
        }
    }
}

// A core reads several distant streams faster than one, so in decode each lane has a run of so many
// rows of its own.
inline int64_t stream_rows(Range rows, size_t row_bytes) {
    const int64_t most = (rows.end - rows.begin) / LANES;
    return most > 0 && most * row_bytes % 1024 == 0 ? most - 1 : most;  // or they would share cache sets
}

template <class F> void run_pass(const Pass & pass, Range rows) {
    int64_t row = rows.begin;
    if (pass.tokens <= FEW_TOKENS) {
        const int64_t step = stream_rows(rows, pass.row_bytes);
        for (int lane = 0; lane < LANES; lane++) {
            prefetch(pass.weights + (row + lane * step) * pass.row_bytes, STREAM_LOOKAHEAD);
        }
        for (int64_t i = 0; i < step; i++) {
            multiply_scattered<F>(pass, {row + i, step, STREAM_LOOKAHEAD}, 0);
        }
        row += step * LANES;
    }
    while (const int64_t panels = std::min(STRIP, (rows.end - row) / LANES)) {
        multiply_strip<F>(pass, row, panels);
        row += panels * LANES;
    }
    if (row < rows.end) {  // a last, partial panel is shifted back over rows that are not its own
        multiply_scattered<F>(pass, {rows.end - LANES, 1, 0}, row + LANES - rows.end);
    }
}

// Tokens that go through the same matrix.
struct Group {
    const char * weights;
    int64_t tokens;
    const void * inputs[MAX_AMX_GROUP];  // each token's, tile after tile
    float * outputs[MAX_AMX_GROUP];
};

// `scratch` has PASS_BYTES.
template <class F>
void multiply_rows(const ggml_tensor * weights, const Group & group, Range rows, void * scratch) {
    const int64_t tokens = group.tokens, blocks = weights->ne[0] / (F::TILES * F::Tile::WIDTH);
    const int64_t passes = ceil_div(blocks, PASS_BYTES / (tokens * BLOCK_INPUTS<F> * sizeof(Inputs<F>)));
    for (int64_t p = 0; p < passes; p++) {
        const int64_t begin = blocks * p / passes, end = blocks * (p + 1) / passes;
        Inputs<F> * gathered = (Inputs<F> *) scratch;
        for (int64_t i = begin * BLOCK_INPUTS<F>; i < end * BLOCK_INPUTS<F>; i++) {
            for (int64_t t = 0; t < tokens; t++) {
                *gathered++ = ((const Inputs<F> *) group.inputs[t])[i];
            }
        }
        run_pass<F>({group.weights + begin * sizeof(typename F::Block), weights->nb[1], end - begin,
                     scratch, tokens, group.outputs, p > 0},
                    rows);
    }
}

}  // namespace keepwarm::matrix
