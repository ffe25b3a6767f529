// Four tokens or more times some rows of bytes, on Arm.
//
// A square is the sums of four tokens by four rows, in four vectors. A few rows are unpacked to the
// L1 cache, and each four tokens run over them with their squares in registers.
#pragma once

#include "panels.h"

#if KEEPWARM_NEON

namespace keepwarm::matrix::squares {

constexpr int SIDE = 4;

// Four panels of four rows, each 16 tiles wide, are unpacked at once.
constexpr int64_t PANELS = 4, TILES = 16;

// Squares in registers at once, which share their loads of activations.
constexpr int TOGETHER = 2;

template <class V> using Square = std::array<V, SIDE>;

template <class V> KEEPWARM_INLINE Square<V> transpose_words(const Square<V> & v) {
    Square<u32v> out;
    load_columns(v.data(), sizeof(V), out.data());
    return read<Square<V>>(&out);
}

#ifdef __ARM_FEATURE_MATMUL_INT8

// Vector i of a square is pair i / 2 of the tokens by pair i % 2 of the rows, as smmla leaves them.
constexpr bool PAIRS = true;

template <int Half, class V> KEEPWARM_INLINE V zip_halves(V a, V b) {
    return (V) (Half ? vzip2q_u64((uint64x2_t) a, (uint64x2_t) b)
                     : vzip1q_u64((uint64x2_t) a, (uint64x2_t) b));
}

// From a vector for each token to the order of a square, and back.
template <class V> KEEPWARM_INLINE Square<V> arrange_tokens(const Square<V> & v) {
    return {zip_halves<0>(v[0], v[1]), zip_halves<1>(v[0], v[1]), zip_halves<0>(v[2], v[3]),
            zip_halves<1>(v[2], v[3])};
}

KEEPWARM_INLINE Square<u32v> arrange_rows(const Square<u32v> & v) { return arrange_tokens(v); }

// A number for each row, or for each token, as vector i of a square needs them.
template <class V> struct ByRow {
    V pairs[2];
    KEEPWARM_INLINE void set(V x) { *this = {zip_halves<0>(x, x), zip_halves<1>(x, x)}; }
    KEEPWARM_INLINE V operator[](int i) const { return pairs[i % 2]; }
};

template <class V> struct ByToken {
    V pairs[2];
    KEEPWARM_INLINE void set(V x) { *this = {V{x[0], x[0], x[1], x[1]}, V{x[2], x[2], x[3], x[3]}}; }
    KEEPWARM_INLINE const V & operator[](int i) const { return pairs[i / 2]; }
};

// Adds the products of 16 columns to vector i of a square.
KEEPWARM_INLINE i32v add_products(i32v sum, int i, const Square<u32v> & rows,
                                  const Square<u32v> & tokens) {
    sum = vmmlaq_s32(sum, (int8x16_t) tokens[i / 2 * 2], (int8x16_t) rows[i % 2 * 2]);
    return vmmlaq_s32(sum, (int8x16_t) tokens[i / 2 * 2 + 1], (int8x16_t) rows[i % 2 * 2 + 1]);
}

#else

// Vector i of a square is row i, with a token in each lane.
constexpr bool PAIRS = false;

template <class V> KEEPWARM_INLINE Square<V> arrange_tokens(const Square<V> & v) {
    return transpose_words(v);
}

KEEPWARM_INLINE Square<u32v> arrange_rows(const Square<u32v> & v) { return v; }

template <class V> struct ByRow {
    V all;
    KEEPWARM_INLINE void set(V x) { all = x; }
    KEEPWARM_INLINE V operator[](int i) const { return V{all[i], all[i], all[i], all[i]}; }
};

template <class V> struct ByToken {
    V all;
    KEEPWARM_INLINE void set(V x) { all = x; }
    KEEPWARM_INLINE const V & operator[](int) const { return all; }
};

KEEPWARM_INLINE i32v add_products(i32v sum, int i, const Square<u32v> & rows,
                                  const Square<u32v> & tokens) {
    return add_dots(sum, tokens.data(), rows[i]);
}

#endif

// Runs of 16 bytes in a token's block, with the sums that ByteInputs keeps for offsets.
template <class F> constexpr int HALF_TILES = sizeof(ByteInputs<F>::q) / 16;

// One block of four rows, unpacked.
template <class F> struct Rows {
    Square<u32v> q[2 * F::TILES + (F::OFFSETS > 0)];
    ByRow<f32v> units[1 + (F::OFFSETS > 0)];
    ByRow<i32v> scales[F::TILES * HALVES<F>];
};

// One block of four tokens.
template <class F> struct Tokens {
    Square<u32v> q[HALF_TILES<F>];
    ByToken<i32v> starts[F::TILES * HALVES<F>];
    ByToken<f32v> scale, shift;  // the second is -ROUND times the first
};

template <class F>
__attribute__((noinline)) void unpack(const char * first_row, size_t stride, int64_t blocks,
                                      Rows<F> * out) {
    using Block = typename F::Block;
    KEEPWARM_UNROLL
    for (int r = 0; r < SIDE; r++) {
        prefetch(first_row + (PANELS * SIDE + r) * stride, blocks * sizeof(Block));
    }
    for (const Block * block = (const Block *) first_row; blocks--; block++, out++) {
        int t = 0;
        Square<u32v> offsets = {};
        auto keep = [&](const ByteTile & tile) KEEPWARM_INLINE_LAMBDA {
            KEEPWARM_UNROLL
            for (int half = 0; half < 2; half++) {
                const u32v * q = tile.q + 4 * half;
                out->q[2 * t + half] = arrange_rows({q[0], q[1], q[2], q[3]});
            }
            KEEPWARM_UNROLL
            for (int i = 0; i < F::SCALES; i++) {
                out->scales[t * F::SCALES + i].set(tile.scale[i]);
            }
            if constexpr (F::OFFSETS) {
                offsets[t * F::OFFSETS / 4] = tile.offset_bytes;
            }
            if (++t == F::TILES) {
                out->units[0].set(tile.unit);
                if constexpr (F::OFFSETS) {
                    out->units[1].set(tile.offset_unit);
                    out->q[2 * t] = arrange_rows(transpose_words(offsets));
                }
            }
        };
        F::unpack(block, stride, keep);
    }
}

// The last token stands in for any that the last four lack.
template <class F>
__attribute__((noinline)) void gather(const Group & group, Range blocks, Tokens<F> * out) {
    for (int64_t first = 0; first < group.tokens; first += SIDE) {
        const ByteInputs<F> * in[SIDE];
        for (int t = 0; t < SIDE; t++) {
            in[t] = (const ByteInputs<F> *) group.inputs[std::min(first + t, group.tokens - 1)];
        }
        for (int64_t b = blocks.begin; b < blocks.end; b++, out++) {
            const auto &w = in[0][b], &x = in[1][b], &y = in[2][b], &z = in[3][b];
            for (int i = 0; i < HALF_TILES<F>; i++) {
                const auto half = [=](const auto & token) { return read<u32v>(token.q + 16 * i); };
                out->q[i] = arrange_tokens<u32v>({half(w), half(x), half(y), half(z)});
            }
            for (int i = 0; i < F::TILES * HALVES<F>; i++) {
                out->starts[i].set(i32v{w.starts[i][0], x.starts[i][0], y.starts[i][0], z.starts[i][0]});
            }
            const f32v scale = {w.scale, x.scale, y.scale, z.scale};
            out->scale.set(scale);
            out->shift.set(scale * -ROUND);
        }
    }
}

// The dot products of a tile, or of a half that has its own scale.
template <class F>
KEEPWARM_INLINE Square<i32v> dot_products(const Rows<F> & rows, const Tokens<F> & tokens,
                                          const Square<u32v> * q, int part) {
    Square<i32v> dots;
    KEEPWARM_UNROLL
    for (int half = 0; half < 2 / HALVES<F>; half++) {
        KEEPWARM_UNROLL
        for (int i = 0; i < SIDE; i++) {
            const i32v before = half ? dots[i] : load_again(tokens.starts[part][i]);
            dots[i] = add_products(before, i, rows.q[part * 2 / HALVES<F> + half], q[half]);
        }
    }
    return dots;
}

// Rounds as matrix::add_block does.
template <class F>
KEEPWARM_INLINE void add_block(const Square<i32v> & dots, const Rows<F> & rows,
                               const Tokens<F> & tokens, const ByToken<f32v> & scale,
                               Square<f32v> & sums) {
    const ByRow<f32v> units = rows.units[0];
    KEEPWARM_UNROLL
    for (int i = 0; i < SIDE; i++) {
        if constexpr (F::OFFSETS) {
            constexpr int LAST = 2 * F::TILES;
            i32v total = add_products(i32v{}, i, rows.q[LAST], tokens.q[LAST]);
            total = add_products(total << 7, i, rows.q[LAST], tokens.q[LAST + 1]);
            const f32v both = vfmsq_f32(to_float(dots[i]) * units[i], to_float(total), rows.units[1][i]);
            sums[i] = fma(both, scale[i], sums[i]);
        } else {
            // sdot runs out of vector units first, and smmla out of loads.
            const f32v dot = F::SCALES ? to_float(dots[i]) * scale[i]
                             : PAIRS   ? ((f32v) dots[i] - ROUND) * scale[i]
                                       : fma((f32v) dots[i], scale[i], load_again(tokens.shift[i]));
            sums[i] = fma(dot, units[i], sums[i]);
        }
    }
}

template <class V> KEEPWARM_INLINE void pin(Square<V> & v) {
    asm volatile("" : "+w"(v[0]), "+w"(v[1]), "+w"(v[2]), "+w"(v[3]));
}

// `rows` has TOGETHER panels.
template <class F>
__attribute__((noinline)) void add_squares(const Rows<F> (*rows)[TILES / F::TILES], const Tokens<F> * tokens,
                                           int64_t blocks, Square<f32v> * stored) {
    // Where the integer totals need the registers, the sums stay in memory.
    Square<f32v> held[TOGETHER], *sums = F::SCALES ? stored : held;
    std::copy_n(stored, F::SCALES ? 0 : TOGETHER, held);
    KEEPWARM_UNROLL_BY(1)
    for (int64_t b = 0; b < blocks; b++, tokens++) {
        Square<i32v> totals[TOGETHER] = {};
        const ByToken<f32v> scale = tokens->scale;
        KEEPWARM_UNROLL
        for (int part = 0; part < F::TILES * HALVES<F>; part++) {
            Square<u32v> q[2 / HALVES<F>];
            std::copy_n(tokens->q + part * std::size(q), std::size(q), q);
            KEEPWARM_UNROLL
            for (int p = 0; p < TOGETHER; p++) {
                const Square<i32v> dots = dot_products(rows[p][b], *tokens, q, part);
                if constexpr (F::SCALES) {
                    const ByRow<i32v> scales = rows[p][b].scales[part];
                    KEEPWARM_UNROLL
                    for (int i = 0; i < SIDE; i++) {
                        totals[p][i] += dots[i] * scales[i];
                    }
                    pin(totals[p]);
                } else {
                    add_block(dots, rows[p][b], *tokens, scale, sums[p]);
                    pin(sums[p]);
                }
            }
        }
        KEEPWARM_UNROLL
        for (int p = 0; p < TOGETHER && F::SCALES; p++) {
            add_block(totals[p], rows[p][b], *tokens, scale, sums[p]);
        }
    }
    std::copy_n(held, F::SCALES ? 0 : TOGETHER, stored);
}

// A panel that would pass the last row is shifted back, over rows that are not its own.
struct Place {
    int64_t first_row, first_lane;

    Place(int64_t row, int64_t end) : first_row(std::min(row, end - SIDE)), first_lane(row - first_row) {}

    KEEPWARM_INLINE f32v read(const float * output) const {
        f32v sums = first_lane ? f32v{} : load(output + first_row);
        for (int64_t lane = first_lane; first_lane && lane < SIDE; lane++) {
            sums[lane] = output[first_row + lane];
        }
        return sums;
    }

    KEEPWARM_INLINE void write(float * output, f32v sums) const {
        if (!first_lane) {
            return store(output + first_row, sums);
        }
        for (int64_t lane = first_lane; lane < SIDE; lane++) {
            output[first_row + lane] = sums[lane];
        }
    }
};

// The first PANELS panels of `range`, or as many as it has.
template <class F> __attribute__((noinline)) void add_strip(const Pass & pass, Range range) {
    constexpr int64_t BLOCKS = TILES / F::TILES, BLOCK_BYTES = sizeof(typename F::Block);
    const int64_t panels = std::min(PANELS, round_up(ceil_div(range.end - range.begin, SIDE), TOGETHER));
    const int64_t fours = ceil_div(pass.tokens, SIDE);
    const auto place = [=](int64_t panel) { return Place(range.begin + panel * SIDE, range.end); };
    const auto outputs = [&](int64_t four) {
        const auto of = [&](int t) { return pass.outputs[std::min(four * SIDE + t, pass.tokens - 1)]; };
        return Square<float *>{of(0), of(1), of(2), of(3)};
    };
    Square<f32v> sums[MAX_GROUP / SIDE][PANELS];
    Rows<F> rows[PANELS][BLOCKS];
    if (!pass.continues) {
        memset(sums, 0, fours * sizeof sums[0]);
    }
    for (int64_t f = 0; f < fours && pass.continues; f++) {
        const Square<float *> from = outputs(f);
        for (int64_t p = 0; p < panels; p++) {
            const auto of = [&](int t) { return place(p).read(from[t]); };
            sums[f][p] = arrange_tokens<f32v>({of(0), of(1), of(2), of(3)});
        }
    }
    for (int64_t b = 0; b < pass.blocks; b += BLOCKS) {
        const int64_t blocks = std::min(BLOCKS, pass.blocks - b);
        for (int64_t p = 0; p < panels; p++) {
            unpack<F>(pass.weights + place(p).first_row * pass.row_bytes + b * BLOCK_BYTES,
                      pass.row_bytes, blocks, rows[p]);
        }
        const Tokens<F> * tokens = (const Tokens<F> *) pass.inputs + b;
        for (int64_t f = 0; f < fours; f++, tokens += pass.blocks) {
            for (int64_t p = 0; p < panels; p += TOGETHER) {
                add_squares<F>(rows + p, tokens, blocks, sums[f] + p);
            }
        }
    }
    for (int64_t f = 0; f < fours; f++) {
        const Square<float *> to = outputs(f);
        for (int64_t p = 0; p < panels; p++) {
            const Square<f32v> by_token = arrange_tokens(sums[f][p]);
            KEEPWARM_UNROLL
            for (int t = 0; t < SIDE; t++) {
                place(p).write(to[t], by_token[t]);
            }
        }
    }
}

template <class F>
void multiply_rows(const ggml_tensor * weights, const Group & group, Range rows, void * scratch) {
    const int64_t blocks = weights->ne[0] / ByteInputs<F>::WIDTH;
    const int64_t passes = ceil_div(blocks, PASS_BYTES / (ceil_div(group.tokens, SIDE) * sizeof(Tokens<F>)));
    for (int64_t p = 0; p < passes; p++) {
        const int64_t begin = blocks * p / passes, end = blocks * (p + 1) / passes;
        gather(group, {begin, end}, (Tokens<F> *) scratch);
        const Pass pass = {group.weights + begin * sizeof(typename F::Block), weights->nb[1], end - begin,
                           scratch, group.tokens, group.outputs, p > 0};
        for (int64_t row = rows.begin; row < rows.end; row += PANELS * SIDE) {
            add_strip<F>(pass, {row, rows.end});
        }
    }
}

}  // namespace keepwarm::matrix::squares

#endif
