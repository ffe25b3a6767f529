// Tokens times a tile of bytes, on Arm: sdot for one token, and with i8mm, smmla for a pair.
//
// A dot product starts from the bits of a float near ROUND, whose last place is 1, and so ends as
// a float. A subtraction then does for a conversion, which many cores run at a quarter of the rate.
#pragma once

#include <array>

#include "tiles.h"

namespace keepwarm::matrix {

#ifdef __ARM_FEATURE_MATMUL_INT8
#define KEEPWARM_PAIRS 1
constexpr int COPIES = 2;  // of a token's numbers: smmla gives it two lanes of a vector
#else
constexpr int COPIES = 1;
#endif

constexpr float ROUND = 0x1.8p23f;

// Bytes are multiplied as they are, and where the dot product starts makes up for ZERO.
template <class F> constexpr int STARTS = F::ZERO == 0 ? 0 : F::HALF_SCALES ? 2 : 1;
template <class F> constexpr int NUMBERS = 1 + F::OFFSETS + STARTS<F>;

// One token's activations for one tile.
template <class F> struct ByteInputs {
    int8_t q[ByteTile::WIDTH];
    std::array<float, COPIES> numbers[NUMBERS<F>];  // the scale; sums of scale * q; the starts
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, ByteInputs<F> & out) {
    f32v v[8], peak = {};
    KEEPWARM_UNROLL
    for (int i = 0; i < 8; i++) {
        v[i] = load(x + i * LANES);
        peak = max(peak, abs(v[i]));
    }
    const float largest = max_of(peak), scale = largest * (1.0f / 127);
    const float factor = largest > 0 ? 127 / largest : 0;
    const auto rounded = [&](int i) { return (int16x8_t) round_to_int(v[i] * factor); };
    const auto eight = [&](int i) { return (int8x16_t) vuzp1q_s16(rounded(i), rounded(i + 1)); };
    const int8x16_t first = vuzp1q_s8(eight(0), eight(2)), second = vuzp1q_s8(eight(4), eight(6));
    vst1q_s8(out.q, first);
    vst1q_s8(out.q + 16, second);
    out.numbers[0].fill(scale);
    const int halves[] = {vaddlvq_s8(first), vaddlvq_s8(second)};
    const auto total = [&](int i, int parts) { return parts == 2 ? halves[i] : halves[0] + halves[1]; };
    for (int i = 0; i < F::OFFSETS; i++) {
        out.numbers[1 + i].fill(scale * total(i, F::OFFSETS));
    }
    for (int i = 0; i < STARTS<F>; i++) {
        out.numbers[1 + F::OFFSETS + i].fill(ROUND - F::ZERO * total(i, STARTS<F>));
    }
}

template <class F> KEEPWARM_INLINE i32v start_of(const f32v * numbers, int half) {
    return (i32v) (STARTS<F> ? numbers[1 + F::OFFSETS + half % std::max(1, STARTS<F>)] : splat(ROUND));
}

// A tile's numbers for each row, in the lanes of the dot products that they go with.
template <class F> struct Factors {
    f32v scale[2], offset[2];

    template <class Arrange> KEEPWARM_INLINE Factors(const ByteTile & tile, Arrange arrange) {
        KEEPWARM_UNROLL
        for (int i = 0; i < (F::HALF_SCALES ? 2 : 1); i++) {
            scale[i] =
                arrange(F::HALF_SCALES ? tile.scale * to_float(tile.half_scale[i]) : tile.scale);
        }
        KEEPWARM_UNROLL
        for (int i = 0; i < F::OFFSETS; i++) {
            offset[i] = arrange(tile.offset[i]);
        }
    }

    // `numbers` are those of ByteInputs.
    KEEPWARM_INLINE f32v add(f32v sum, const i32v * halves, const f32v * numbers) const {
        f32v dot = ((f32v) halves[0] - ROUND) * scale[0];
        if constexpr (F::HALF_SCALES) {
            dot = fma((f32v) halves[1] - ROUND, scale[1], dot);
        }
        KEEPWARM_UNROLL
        for (int i = 0; i < F::OFFSETS; i++) {
            sum = vfmsq_f32(sum, offset[i], numbers[1 + i]);
        }
        return fma(dot, numbers[0], sum);
    }
};

// The tokens advance in step, since one chain of additions alone leaves the multipliers waiting.
template <class F, int Tokens>
KEEPWARM_INLINE void add_in_step(const ByteTile & tile, const Factors<F> & factors,
                                 const ByteInputs<F> * in, f32v * sums) {
    i32v dots[Tokens][2];
    f32v numbers[Tokens][NUMBERS<F>];
    KEEPWARM_UNROLL
    for (int i = 0; i < Tokens * NUMBERS<F>; i++) {
        numbers[i / NUMBERS<F>][i % NUMBERS<F>] = splat(in[i / NUMBERS<F>].numbers[i % NUMBERS<F>][0]);
    }
    KEEPWARM_UNROLL
    for (int half = 0; half < 2; half++) {
        KEEPWARM_UNROLL
        for (int t = 0; t < Tokens; t++) {
            i32v & dot = dots[t][F::HALF_SCALES ? half : 0];
            if (F::HALF_SCALES || half == 0) {
                dot = start_of<F>(numbers[t], half);
            }
            const int8x16_t x = vld1q_s8(in[t].q + 16 * half);
            dot = vdotq_laneq_s32(dot, (int8x16_t) tile.q[4 * half], x, 0);
            dot = vdotq_laneq_s32(dot, (int8x16_t) tile.q[4 * half + 1], x, 1);
            dot = vdotq_laneq_s32(dot, (int8x16_t) tile.q[4 * half + 2], x, 2);
            dot = vdotq_laneq_s32(dot, (int8x16_t) tile.q[4 * half + 3], x, 3);
        }
    }
    KEEPWARM_UNROLL
    for (int t = 0; t < Tokens; t++) {
        sums[t] = factors.add(sums[t], dots[t], numbers[t]);
    }
}

#if KEEPWARM_PAIRS

template <int Half, class V> KEEPWARM_INLINE V zip_halves(V a, V b) {
    return (V) (Half ? vzip2q_u64((uint64x2_t) a, (uint64x2_t) b)
                     : vzip1q_u64((uint64x2_t) a, (uint64x2_t) b));
}

// Turns the inputs of two tokens into those of a pair, which take turns every 8 bytes.
template <class F> KEEPWARM_INLINE void pair_up(ByteInputs<F> * two) {
    constexpr int WORDS = sizeof *two / 8;
    const auto apart = read<std::array<uint64_t, 2 * WORDS>>(two);
    KEEPWARM_UNROLL
    for (int i = 0; i < 2 * WORDS; i++) {
        memcpy((char *) two + 8 * i, &apart[i % 2 * WORDS + i / 2], 8);
    }
}

// While a panel is multiplied, each vector of a pair's sums is two tokens by two rows, as smmla
// leaves them. This converts either way.
KEEPWARM_INLINE void swap_pair_layout(f32v * sums, int64_t tokens) {
    for (int64_t t = 0; t + 2 <= tokens; t += 2) {
        const f32v a = sums[t], b = sums[t + 1];
        sums[t] = zip_halves<0>(a, b);
        sums[t + 1] = zip_halves<1>(a, b);
    }
}

template <class F>
KEEPWARM_INLINE void add_pairs(const ByteTile & tile, const ByteInputs<F> * in, int64_t pairs,
                               f32v * sums) {
    int8x16_t rows[2][4];  // 8 weights of rows 0 and 1, or of rows 2 and 3
    KEEPWARM_UNROLL
    for (int i = 0; i < 4; i++) {
        rows[0][i] = (int8x16_t) vzip1q_s32((i32v) tile.q[2 * i], (i32v) tile.q[2 * i + 1]);
        rows[1][i] = (int8x16_t) vzip2q_s32((i32v) tile.q[2 * i], (i32v) tile.q[2 * i + 1]);
    }
    const Factors<F> factors[] = {{tile, [](f32v x) { return zip_halves<0>(x, x); }},
                                  {tile, [](f32v x) { return zip_halves<1>(x, x); }}};
    in_steps<2>(pairs, [&](int64_t first, auto count) KEEPWARM_INLINE_LAMBDA {
        KEEPWARM_UNROLL
        for (int64_t p = first; p < first + count; p++) {
            const int8_t * pair = (const int8_t *) (in + 2 * p);
            f32v numbers[NUMBERS<F>];
            KEEPWARM_UNROLL
            for (int i = 0; i < NUMBERS<F>; i++) {
                numbers[i] = read<f32v>(pair + 2 * ByteTile::WIDTH + 16 * i);
            }
            const i32v starts[] = {start_of<F>(numbers, 0), start_of<F>(numbers, 1)};
            i32v dots[2][2] = {{starts[0], starts[1]}, {starts[0], starts[1]}};
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                i32v & dot = dots[i % 2][F::HALF_SCALES ? i / 4 : 0];
                dot = vmmlaq_s32(dot, vld1q_s8(pair + 16 * (i / 2)), rows[i % 2][i / 2]);
            }
            sums[2 * p] = factors[0].add(sums[2 * p], dots[0], numbers);
            sums[2 * p + 1] = factors[1].add(sums[2 * p + 1], dots[1], numbers);
        }
    });
}

#endif

template <class F>
KEEPWARM_INLINE void add_tile(const ByteTile & tile, const ByteInputs<F> * in, int64_t tokens,
                              f32v * sums) {
    const Factors<F> factors(tile, [](f32v x) { return x; });
#if KEEPWARM_PAIRS
    if (tokens > 1) {
        add_pairs<F>(tile, in, tokens / 2, sums);
    }
    if (tokens & 1) {
        add_in_step<F, 1>(tile, factors, in + tokens - 1, sums + tokens - 1);
    }
#else
    in_steps<4>(tokens, [&](int64_t t, auto count) KEEPWARM_INLINE_LAMBDA {
        add_in_step<F, count>(tile, factors, in + t, sums + t);
    });
#endif
}

}  // namespace keepwarm::matrix
