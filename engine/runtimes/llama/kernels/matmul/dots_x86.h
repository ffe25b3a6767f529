// Tokens times a tile of bytes, on x86.
//
// With VNNI, one instruction multiplies bytes and adds them into 32 bits. Without it, vpmaddubsw
// multiplies unsigned bytes by signed ones and adds neighbours into 16 bits. Widening each result
// would double the multiplies, so up to eight are added in 16 bits first. Such a sum may wrap on
// the way, but it starts from a bias of -ZERO * (its inputs), and so ends as a sum of
// (q - ZERO) * input, which `quantize` keeps within range.
#pragma once

#include <array>

#include "tiles.h"

#if KEEPWARM_AVX512 ? defined(__AVX512VNNI__) : defined(__AVXVNNI__)
#define KEEPWARM_VNNI 1
#endif

namespace keepwarm::matrix {

#if KEEPWARM_VNNI
constexpr bool VNNI = true;
#else
constexpr bool VNNI = false;
#endif

template <class F> constexpr bool NARROW_SUMS = !VNNI && !F::PRECISE;
// Whole bytes would saturate vpmaddubsw, unless the activations were coarser. So it gets the
// weights' magnitudes, and their signs move to the activations.
template <class F> constexpr bool MOVES_SIGNS = !VNNI && F::PRECISE;
template <class F> constexpr bool BIASED = F::ZERO && !MOVES_SIGNS<F>;

// One token's activations for one tile.
template <class F> struct ByteInputs {
    static constexpr int WIDTH = ByteTile::WIDTH;

    int8_t q[WIDTH];
    float scale;
    std::array<float, F::OFFSETS> sums;                   // of scale * q
    std::array<int32_t, BIASED<F> ? HALVES<F> : 0> bias;  // what a lane of the dot product starts from
};

// The magnitude that becomes 127: the largest, or more where a 16-bit result needs the room.
template <class F> KEEPWARM_INLINE float full_scale(const __m256 * v) {
    __m256 peak = {}, total = {};
    KEEPWARM_UNROLL
    for (int i = 0; i < 4; i++) {
        peak = max(peak, abs(v[i]));
        total += abs(v[i]);
        if constexpr (NARROW_SUMS<F> && F::ZERO == 128) {
            // Against weights of up to 255, vpmaddubsw saturates unless neighbours also add up to
            // 128 at most.
            const __m256 next = _mm256_movehdup_ps(v[i]) * __m256{1, 0, 1, 0, 1, 0, 1, 0};
            peak = max(peak, abs(v[i] + next));
        }
    }
    constexpr int TERMS = 16 / HALVES<F>;  // of one 16-bit sum; rounding adds up to half to each
    if constexpr (NARROW_SUMS<F> && TERMS * F::LARGEST * 127 > INT16_MAX) {
        total += _mm256_permute_ps(total, 0xb1);
        total += _mm256_permute2f128_ps(total, total, 1);
        peak = max(peak, total * (127.0f / (INT16_MAX / F::LARGEST - TERMS / 2)));
    }
    return max_of(peak);
}

template <class F> KEEPWARM_INLINE void quantize(const float * x, ByteInputs<F> & out) {
    const __m256 v[] = {load(x), load(x + 8), load(x + 16), load(x + 24)};
    const float largest = full_scale<F>(v), factor = largest > 0 ? 127 / largest : 0;
    const auto rounded = [&](int i) { return (__m256i) round_to_int(v[i] * factor); };
    const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(rounded(0), rounded(1)),
                                             _mm256_packs_epi32(rounded(2), rounded(3)));
    const __m256i q = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i *) out.q, q);
    out.scale = largest * (1.0f / 127);

    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), q);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
    const __m128i halves[] = {_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)};
    const auto part = [&](size_t i, size_t parts) {
        return parts == 2 ? halves[i] : _mm_add_epi16(halves[0], halves[1]);
    };
    const auto total = [](__m128i s) {
        return _mm_cvtsi128_si32(_mm_madd_epi16(s, _mm_set1_epi16(1)));
    };
    for (size_t i = 0; i < out.sums.size(); i++) {
        out.sums[i] = out.scale * total(part(i, out.sums.size()));
    }
    for (size_t i = 0; i < out.bias.size(); i++) {
        const __m128i s = part(i, out.bias.size());
        out.bias[i] = NARROW_SUMS<F>
                          ? _mm_cvtsi128_si32(_mm_mullo_epi16(s, _mm_set1_epi16(-F::ZERO)))
                          : -F::ZERO * total(s);
    }
}

// Unlike vpbroadcastd, the float broadcast is a plain load on every CPU, and leaves the vector
// units free.
KEEPWARM_INLINE Native splat_word(const void * p) { return (Native) splat(read<float>(p)); }

KEEPWARM_INLINE i32v add_pairs(Native narrow, u16v factors = u16v{} + 1) {
    return (i32v) KEEPWARM_X86(madd_epi16)(narrow, (Native) factors);
}

KEEPWARM_INLINE Native with_signs_of(Native bytes, Native signs) {
#if KEEPWARM_AVX512
    return (Native) ((u8v) signs > 127 ? -(u8v) bytes : (u8v) bytes);
#else
    return _mm256_sign_epi8(bytes, signs);
#endif
}

template <class F> KEEPWARM_INLINE Native add_products(Native sum, u32v weights, Native inputs) {
#if KEEPWARM_VNNI && KEEPWARM_AVX512
    return _mm512_dpbusd_epi32(sum, (Native) weights, inputs);
#elif KEEPWARM_VNNI
    return _mm256_dpbusd_avx_epi32(sum, (Native) weights, inputs);
#else
    if constexpr (MOVES_SIGNS<F>) {
        const Native values = (Native) (weights ^ 0x80808080);
        weights = (u32v) KEEPWARM_X86(abs_epi8)(values);
        inputs = with_signs_of(inputs, values);
    }
    const Native pairs = KEEPWARM_X86(maddubs_epi16)((Native) weights, inputs);
    return NARROW_SUMS<F> ? (Native) ((u16v) sum + (u16v) pairs)
                          : (Native) ((i32v) sum + add_pairs(pairs));
#endif
}

template <class F> KEEPWARM_INLINE f32v dot_product(const ByteTile & tile, const Native * halves) {
    if constexpr (HALVES<F> == 1) {
        return to_float(NARROW_SUMS<F> ? add_pairs(halves[0]) : (i32v) halves[0]);
    } else if constexpr (NARROW_SUMS<F>) {
        return to_float(add_pairs(halves[0], twice(tile.scale[0])) +
                        add_pairs(halves[1], twice(tile.scale[1])));
    } else {
        return fma(to_float((i32v) halves[1]), to_float(tile.scale[1]),
                   to_float((i32v) halves[0]) * to_float(tile.scale[0]));
    }
}

// A tile's numbers as floats, which all the tokens share.
struct Factors {
    f32v scale, offset[2];
};

// The tokens advance in step, since one chain of additions alone leaves the multipliers waiting.
template <class F, int Tokens>
KEEPWARM_INLINE void add_in_step(const ByteTile & tile, const Factors & factors,
                                 const ByteInputs<F> * in, f32v * sums) {
    constexpr int STEPS = 8 / HALVES<F>;
    Native dots[Tokens][HALVES<F>];
    KEEPWARM_UNROLL
    for (int step = 0; step < STEPS; step++) {
        KEEPWARM_UNROLL
        for (int s = 0; s < Tokens * HALVES<F>; s++) {
            const int t = s / HALVES<F>, half = s % HALVES<F>, i = half * STEPS + step;
            Native & dot = dots[t][half];
            const Native before = step > 0    ? dot
                                  : BIASED<F> ? splat_word(in[t].bias.data() + half)
                                              : Native{};
            dot = add_products<F>(before, tile.q[i], splat_word(in[t].q + 4 * i));
            pin(dot);
        }
    }
    KEEPWARM_UNROLL
    for (int t = 0; t < Tokens; t++) {
        KEEPWARM_UNROLL
        for (int i = 0; i < F::OFFSETS; i++) {
            sums[t] = fma(-factors.offset[i], splat(in[t].sums[i]), sums[t]);
        }
        sums[t] = fma(dot_product<F>(tile, dots[t]), factors.scale * splat(in[t].scale), sums[t]);
    }
}

template <class F>
KEEPWARM_INLINE void add_tile(const ByteTile & tile, const ByteInputs<F> * in, int64_t tokens,
                              f32v * sums) {
    Factors factors = {F::SCALES == 1 ? tile.unit * to_float(tile.scale[0]) : tile.unit, {}};
    KEEPWARM_UNROLL
    for (int i = 0; i < F::OFFSETS; i++) {
        factors.offset[i] = tile.offset_unit * to_float(tile.offset[i]);
    }
    in_steps<LANES / 2 / HALVES<F>>(tokens, [&](int64_t t, auto count) KEEPWARM_INLINE_LAMBDA {
        add_in_step<F, count>(tile, factors, in + t, sums + t);
    });
}

}  // namespace keepwarm::matrix
