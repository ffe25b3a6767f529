// The integer dot product of a tile and a token, on AVX2.
//
// vpmaddubsw multiplies unsigned bytes by signed ones and adds neighbours into 16 bits. Widening
// each result would double the multiplies, so up to eight are added in 16 bits first. Such a sum
// may wrap on the way, but it starts from a bias of -ZERO * (its inputs), and so ends as a sum of
// (q - ZERO) * input, which fits: at most 16 products of 16 * 127, or 8 of 32 * 127. With VNNI, one
// instruction multiplies and adds into 32 bits.
#pragma once

#include "matmul_formats.h"

namespace keepwarm {

#if defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))
constexpr bool VNNI = true;
#else
constexpr bool VNNI = false;
#endif

// Whether a format's products are added up in 16 bits, else in 32.
template <class F> constexpr bool NARROW_SUMS = !VNNI && F::ZERO < 128;

template <class F>
KEEPWARM_INLINE __m256i add_products(__m256i sum, __m256i weights, __m256i inputs) {
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
    return _mm256_dpbusd_epi32(sum, weights, inputs);
#elif defined(__AVXVNNI__)
    return _mm256_dpbusd_avx_epi32(sum, weights, inputs);
#else
    const __m256i pairs = _mm256_maddubs_epi16(weights, inputs);
    return NARROW_SUMS<F> ? _mm256_add_epi16(sum, pairs)
                          : _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#endif
}

// 32 consecutive activations of one token.
struct Inputs {
    int8_t q[TILE_WIDTH];
    float scale;
    float sum;        // of scale * q
    int32_t bias[2];  // what a lane of the sum starts from; two with HALF_SCALES
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, Inputs & out) {
    f32v v[4], peak = {};
    KEEPWARM_UNROLL
    for (int i = 0; i < 4; i++) {
        v[i] = load(x + i * LANES);
        peak = max(peak, abs(v[i]));
        if constexpr (!VNNI && F::ZERO == 128) {
            // Against weights of up to 255, vpmaddubsw saturates unless neighbours also add up to
            // 128 at most.
            peak = max(peak, abs(v[i] + _mm256_movehdup_ps(v[i]) * f32v{1, 0, 1, 0, 1, 0, 1, 0}));
        }
    }
    const float largest = max_of(peak);
    const f32v factor = splat(largest > 0 ? 127 / largest : 0);
    const auto rounded = [&](int i) { return (__m256i) round_to_int(v[i] * factor); };
    const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(rounded(0), rounded(1)),
                                             _mm256_packs_epi32(rounded(2), rounded(3)));
    const __m256i q = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i *) out.q, q);
    out.scale = largest * (1.0f / 127);

    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), q);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
    const __m128i first = _mm256_castsi256_si128(sums), second = _mm256_extracti128_si256(sums, 1);
    const __m128i both = _mm_add_epi16(first, second);
    const auto total = [](__m128i s) {
        return _mm_cvtsi128_si32(_mm_madd_epi16(s, _mm_set1_epi16(1)));
    };
    const auto bias = [&](__m128i s) {
        return NARROW_SUMS<F> ? _mm_cvtsi128_si32(_mm_mullo_epi16(s, _mm_set1_epi16(-F::ZERO)))
                              : -F::ZERO * total(s);
    };
    if constexpr (F::OFFSET) {
        out.sum = out.scale * total(both);
    }
    if constexpr (F::HALF_SCALES) {
        out.bias[0] = bias(first);
        out.bias[1] = bias(second);
    } else {
        out.bias[0] = bias(both);
    }
}

// Unlike vpbroadcastd, the float broadcast is a plain load on every CPU, and leaves the vector
// units free.
KEEPWARM_INLINE __m256i splat_word(const void * p) { return (__m256i) splat(read<float>(p)); }

// Calls use(token, dot product) for `Tokens` tokens from `first`. Their sums advance in step, since
// one chain of additions alone leaves the multipliers waiting.
template <class F, int Tokens, class Use>
KEEPWARM_INLINE void dots_in_step(const Tile & tile, const Inputs * in, int64_t first, Use & use) {
    constexpr int HALVES = F::HALF_SCALES ? 2 : 1, STEPS = 8 / HALVES;
    in += first;
    __m256i sums[Tokens * HALVES];
    KEEPWARM_UNROLL
    for (int step = 0; step < STEPS; step++) {
        KEEPWARM_UNROLL
        for (int s = 0; s < Tokens * HALVES; s++) {
            const int t = s / HALVES, half = s % HALVES, i = half * STEPS + step;
            const __m256i before = step > 0  ? sums[s]
                                   : F::ZERO ? splat_word(&in[t].bias[half])
                                             : __m256i{};
            sums[s] = add_products<F>(before, (__m256i) tile.q[i], splat_word(in[t].q + 4 * i));
            keep_in_register(sums[s]);
        }
    }
    const auto widened = [&](int t, int half) {
        const __m256i sum = sums[t * HALVES + half];
        if constexpr (!F::HALF_SCALES) {
            return (i32v) (NARROW_SUMS<F> ? _mm256_madd_epi16(sum, _mm256_set1_epi16(1)) : sum);
        } else if constexpr (NARROW_SUMS<F>) {
            const u32v twice = pick_bytes((u32v) tile.half_scale[half], FIRST_BYTES + 0x01000100);
            return (i32v) _mm256_madd_epi16(sum, (__m256i) twice);
        } else {
            return (i32v) sum * tile.half_scale[half];
        }
    };
    KEEPWARM_UNROLL
    for (int t = 0; t < Tokens; t++) {
        use(first + t, F::HALF_SCALES ? widened(t, 0) + widened(t, 1) : widened(t, 0));
    }
}

// Calls use(token, dot product) for each token.
template <class F, class Use>
KEEPWARM_INLINE void dots(const Tile & tile, const Inputs * in, int64_t tokens, Use use) {
    constexpr int AT_ONCE = F::HALF_SCALES ? 2 : 4;
    int64_t t = 0;
    for (; t + AT_ONCE <= tokens; t += AT_ONCE) {
        dots_in_step<F, AT_ONCE>(tile, in, t, use);
    }
    if (AT_ONCE > 2 && (tokens & 2)) {
        dots_in_step<F, 2>(tile, in, t, use);
    }
    if (tokens & 1) {
        dots_in_step<F, 1>(tile, in, tokens - 1, use);
    }
}

}  // namespace keepwarm
