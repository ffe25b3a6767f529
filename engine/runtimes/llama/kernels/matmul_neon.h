// The integer dot product of a tile and a token, on NEON: sdot for one token, and with i8mm, smmla
// for two.
#pragma once

#include "matmul_formats.h"

namespace keepwarm {

// 32 consecutive activations of one token.
struct Inputs {
    int8_t q[TILE_WIDTH];
    float scale;
    float sum;  // of scale * q
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, Inputs & out) {
    f32v v[8], peak = {};
    KEEPWARM_UNROLL
    for (int i = 0; i < 8; i++) {
        v[i] = load(x + i * LANES);
        peak = max(peak, abs(v[i]));
    }
    const float largest = max_of(peak);
    const float factor = largest > 0 ? 127 / largest : 0;
    const auto rounded = [&](int i) { return (int16x8_t) round_to_int(v[i] * factor); };
    const auto eight = [&](int i) { return (int8x16_t) vuzp1q_s16(rounded(i), rounded(i + 1)); };
    const int8x16_t first = vuzp1q_s8(eight(0), eight(2)), second = vuzp1q_s8(eight(4), eight(6));
    vst1q_s8(out.q, first);
    vst1q_s8(out.q + 16, second);
    out.scale = largest * (1.0f / 127);
    if constexpr (F::OFFSET) {
        out.sum = out.scale * (vaddlvq_s8(first) + vaddlvq_s8(second));
    }
}

// Adds the products of 16 weights and 16 inputs.
KEEPWARM_INLINE i32v add_dot(i32v sum, const int8x16_t * w, const int8_t * inputs) {
    const int8x16_t x = vld1q_s8(inputs);
    sum = vdotq_laneq_s32(sum, w[0], x, 0);
    sum = vdotq_laneq_s32(sum, w[1], x, 1);
    sum = vdotq_laneq_s32(sum, w[2], x, 2);
    return vdotq_laneq_s32(sum, w[3], x, 3);
}

#ifdef __ARM_FEATURE_MATMUL_INT8
// Two tokens by four rows, as smmla leaves them: each vector is two tokens by two rows.
struct PairSums {
    int32x4_t low_rows = {}, high_rows = {};

    // `w` holds 8 weights of rows 0 and 1, the same of rows 2 and 3, and then the next 8 likewise.
    KEEPWARM_INLINE void add_dot(const int8x16_t * w, const int8_t * first, const int8_t * second) {
        const int64x2_t a = (int64x2_t) vld1q_s8(first), b = (int64x2_t) vld1q_s8(second);
        const int8x16_t front = (int8x16_t) vzip1q_s64(a, b), back = (int8x16_t) vzip2q_s64(a, b);
        low_rows = vmmlaq_s32(vmmlaq_s32(low_rows, front, w[0]), back, w[2]);
        high_rows = vmmlaq_s32(vmmlaq_s32(high_rows, front, w[1]), back, w[3]);
    }

    KEEPWARM_INLINE i32v token(int t) const {
        const int64x2_t low = (int64x2_t) low_rows, high = (int64x2_t) high_rows;
        return (i32v) (t == 0 ? vzip1q_s64(low, high) : vzip2q_s64(low, high));
    }
};

// Returns how many tokens it took.
template <class F, class Use>
KEEPWARM_INLINE int64_t pair_dots(const Tile & tile, const int8x16_t * w, const Inputs * in,
                                  int64_t tokens, Use & use) {
    int8x16_t paired[8];
    KEEPWARM_UNROLL
    for (int i = 0; i < 8; i += 2) {
        paired[i] = (int8x16_t) vzip1q_s32((int32x4_t) w[i], (int32x4_t) w[i + 1]);
        paired[i + 1] = (int8x16_t) vzip2q_s32((int32x4_t) w[i], (int32x4_t) w[i + 1]);
    }
    int64_t t = 0;
    for (; t + 2 <= tokens; t += 2) {
        PairSums first, second;
        first.add_dot(paired, in[t].q, in[t + 1].q);
        (F::HALF_SCALES ? second : first).add_dot(paired + 4, in[t].q + 16, in[t + 1].q + 16);
        KEEPWARM_UNROLL
        for (int i = 0; i < 2; i++) {
            if constexpr (F::HALF_SCALES) {
                use(t + i,
                    first.token(i) * tile.half_scale[0] + second.token(i) * tile.half_scale[1]);
            } else {
                use(t + i, first.token(i));
            }
        }
    }
    return t;
}
#endif

// Calls use(token, dot product) for each token.
template <class F, class Use>
KEEPWARM_INLINE void dots(const Tile & tile, const Inputs * in, int64_t tokens, Use use) {
    int8x16_t w[8];
    KEEPWARM_UNROLL
    for (int i = 0; i < 8; i++) {
        // For 8-bit weights, subtracting ZERO is the flip that `unpack` made; written so, the two
        // cancel.
        w[i] = F::ZERO == 128 ? (int8x16_t) (tile.q[i] ^ 0x80808080)
                              : vsubq_s8((int8x16_t) tile.q[i], vdupq_n_s8(F::ZERO % 128));
    }
    int64_t t = 0;
#ifdef __ARM_FEATURE_MATMUL_INT8
    if (tokens > 1) {
        t = pair_dots<F>(tile, w, in, tokens, use);
    }
#endif
    for (; t < tokens; t++) {
        const i32v first = add_dot(i32v{}, w, in[t].q);
        if constexpr (F::HALF_SCALES) {
            use(t, first * tile.half_scale[0] +
                       add_dot(i32v{}, w + 4, in[t].q + 16) * tile.half_scale[1]);
        } else {
            use(t, add_dot(first, w + 4, in[t].q + 16));
        }
    }
}

}  // namespace keepwarm
