// A few tokens times a block of bytes, on Arm. Each row is multiplied as it lies in the file.
//
// Activations have one scale for each block of weights, as in ggml. So a block's sum is an exact
// integer in whatever order it is taken, and squares.h gets the same results in another order.
#pragma once

#include <array>

#include "kernels.h"
#include "tiles.h"

namespace keepwarm::matrix {

// A block of one tile starts its dot product from the bits of this float, whose last place is 1,
// and so ends as a float. A subtraction then does for a conversion, which takes twice as long.
constexpr float ROUND = 0x1.8p23f;

// One token's activations for one block.
template <class F> struct ByteInputs {
    static constexpr int WIDTH = F::TILES * ByteTile::WIDTH;

    // For a format with offsets, 32 more bytes hold the sums of q that the offsets multiply.
    // Sum i is 128 times byte i, plus byte 16 + i.
    int8_t q[WIDTH + (F::OFFSETS ? ByteTile::WIDTH : 0)];
    // Lane 0 is what each dot product starts from: -ZERO * its sum of q, plus any ROUND. Lane 1 is 0.
    int32x2_t starts[F::TILES * HALVES<F>];
    float scale;
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, ByteInputs<F> & out) {
    f32v peak = {};
    KEEPWARM_UNROLL_BY(8)
    for (int i = 0; i < out.WIDTH; i += LANES) {
        peak = max(peak, abs(load(x + i)));
    }
    const float largest = max_of(peak), factor = largest > 0 ? 127 / largest : 0;
    const float scale = largest * (1.0f / 127);
    const uint32_t shortened = read<uint32_t>(&scale) & ~3u;  // so that ROUND times it is exact
    out.scale = read<float>(&shortened);
    std::fill(out.q + out.WIDTH, std::end(out.q), 0);
    for (int part = 0; part < F::TILES * HALVES<F>; part++) {
        constexpr int WIDTH = ByteTile::WIDTH / HALVES<F>;
        int total = 0;
        KEEPWARM_UNROLL
        for (int at = part * WIDTH; at < (part + 1) * WIDTH; at += 16) {
            const auto four = [&](int i) { return (int16x8_t) round_to_int(load(x + at + i) * factor); };
            const auto eight = [&](int i) { return (int8x16_t) vuzp1q_s16(four(i), four(i + 4)); };
            const int8x16_t q = vuzp1q_s8(eight(0), eight(8));
            vst1q_s8(out.q + at, q);
            total += vaddlvq_s8(q);
        }
        out.starts[part] = int32x2_t{(F::SCALES ? 0 : read<int32_t>(&ROUND)) - F::ZERO * total, 0};
        if constexpr (F::OFFSETS) {
            out.q[out.WIDTH + part] = total >> 7;
            out.q[out.WIDTH + 16 + part] = total & 127;
        }
    }
}

// A load leaves the vector units free, and a copy of a register does not.
template <class T> KEEPWARM_INLINE T load_again(const T & x) { return *(const volatile T *) &x; }

KEEPWARM_INLINE i32v add_dots(i32v sum, u32v a, u32v b) {
    return vdotq_s32(sum, (int8x16_t) a, (int8x16_t) b);
}

// Adds, for each i, the dot products of the lanes of words[i] with lane i of `x`.
template <int Words = 4> KEEPWARM_INLINE i32v add_dots(i32v sum, const u32v * words, u32v x) {
    if constexpr (Words > 1) {
        sum = add_dots<Words - 1>(sum, words, x);
    }
    return vdotq_laneq_s32(sum, (int8x16_t) words[Words - 1], (int8x16_t) x, Words - 1);
}

// The dot products of a tile, or of a half that has its own scale. Lane r has that of row r.
template <class F>
KEEPWARM_INLINE i32v dot_products(const ByteTile & tile, const ByteInputs<F> & in, int part) {
    i32v rows[LANES];
    KEEPWARM_UNROLL
    for (int r = 0; r < LANES; r++) {
        // Q8_0 has nothing to unpack, and runs out of loads first.
        const int32x2_t start = F::PRECISE && r > 0 ? in.starts[part] : load_again(in.starts[part]);
        rows[r] = vcombine_s32(start, int32x2_t{});
        KEEPWARM_UNROLL
        for (int i = 0; i < 2 / HALVES<F>; i++) {
            const int half = part * 2 / HALVES<F> + i;
            rows[r] = add_dots(rows[r], tile.q[half % 2 * LANES + r], read<u32v>(in.q + 16 * half));
        }
    }
    return vpaddq_s32(vpaddq_s32(rows[0], rows[1]), vpaddq_s32(rows[2], rows[3]));
}

template <class F, int Tokens>
KEEPWARM_INLINE void add_block(const char * first_row, size_t stride, const ByteInputs<F> * in,
                               f32v * sums) {
    int tiles = 0;
    i32v dots[Tokens] = {};
    u32v offsets[4];
    f32v unit, offset_unit;
    auto use = [&](const ByteTile & tile) KEEPWARM_INLINE_LAMBDA {
        unit = tile.unit;
        if constexpr (F::OFFSETS) {
            offset_unit = tile.offset_unit;
            offsets[tiles * F::OFFSETS / 4] = tile.offset_bytes;
        }
        KEEPWARM_UNROLL
        for (int i = 0; i < Tokens * HALVES<F>; i++) {
            const int t = i / HALVES<F>, half = i % HALVES<F>;
            const i32v dot = dot_products(tile, in[t], tiles * HALVES<F> + half);
            dots[t] += F::SCALES ? dot * tile.scale[half] : dot;
            pin(dots[t]);
        }
        tiles++;
    };
    F::unpack((const typename F::Block *) first_row, stride, use);
    KEEPWARM_UNROLL
    for (int t = 0; t < Tokens; t++) {
        const f32v dot = F::SCALES ? to_float(dots[t]) : (f32v) dots[t] - ROUND;
        if constexpr (F::OFFSETS) {
            const int8_t * totals = in[t].q + in[t].WIDTH;
            i32v total = add_dots<2 * F::OFFSETS>(i32v{}, offsets, read<u32v>(totals));
            total = add_dots<2 * F::OFFSETS>(total << 7, offsets, read<u32v>(totals + 16));
            const f32v both = vfmsq_f32(dot * unit, to_float(total), offset_unit);
            sums[t] = fma(both, splat(in[t].scale), sums[t]);
        } else {
            sums[t] = fma(dot * in[t].scale, unit, sums[t]);
        }
    }
}

// `in` is by block, and then by token.
template <class F, int Tokens>
__attribute__((noinline)) void add_blocks(const char * first_row, size_t stride, int64_t blocks,
                                          const ByteInputs<F> * in, f32v * totals) {
    constexpr int BYTES = sizeof(typename F::Block);
    f32v sums[Tokens];
    std::copy_n(totals, Tokens, sums);
    // A step is about a cache line of each row. Its last bytes are left to the hardware's prefetcher.
    in_steps<ceil_div(CACHE_LINE, BYTES)>(blocks, [&](int64_t, auto count) KEEPWARM_INLINE_LAMBDA {
        constexpr int BLOCKS = count;
        KEEPWARM_UNROLL
        for (int r = 0; r < LANES; r++) {
            prefetch(first_row + r * stride + STREAM_LOOKAHEAD, BLOCKS * BYTES - 8);
        }
        KEEPWARM_UNROLL
        for (int b = 0; b < BLOCKS; b++, first_row += BYTES, in += Tokens) {
            add_block<F, Tokens>(first_row, stride, in, sums);
        }
    });
    std::copy_n(sums, Tokens, totals);
}

}  // namespace keepwarm::matrix
