// The arithmetic of attention_wide.cpp. Operands are packed into 32-bit words, in place, and each
// pack function returns the scale of its words.
//
// On AVX2 a word is two 16-bit integers, which multiply twice as fast as floats. Their 15 bits
// round about as finely as the F16 cache already has. On NEON a word is one float.
#pragma once

#include "kernels.h"

#include <cmath>

namespace keepwarm {

#if KEEPWARM_AVX2

constexpr int PER_WORD = 2;
constexpr float FULL_SCALE = 32767;
using Sum = i32v;

KEEPWARM_INLINE Sum multiply_add(f32v a, f32v b, Sum sum) {
    // With an intrinsic, GCC adds into another register and copies the sum back.
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16((__m256i) a, (__m256i) b)));
#endif
    return sum;
}

KEEPWARM_INLINE f32v as_float(Sum sum) { return to_float(sum); }

KEEPWARM_INLINE f32v pair(f32v first, f32v second) {
    return (f32v) _mm256_blend_epi16((__m256i) round_to_int(first),
                                     (__m256i) ((u32v) round_to_int(second) << 16), 0xaa);
}

// A query or a key. Its length becomes FULL_SCALE, so that no dot product can pass 2^30.
inline float pack_row(float * row, int size) {
    f32v squares = {};
    for (int i = 0; i < size; i += LANES) {
        squares = fma(load(row + i), load(row + i), squares);
    }
    const float unit = std::max(sqrtf(sum_of(squares)), 1e-15f) * (1 / FULL_SCALE);
    const f32v factor = splat(1 / unit);
    for (int i = 0; i < size; i += 2 * LANES) {
        const auto rounded = [&](int at) {
            return (__m256i) round_to_int(load(row + at) * factor);
        };
        const __m256i mixed = _mm256_packs_epi32(rounded(i), rounded(i + LANES));
        store(row + i / 2, (f32v) _mm256_permute4x64_epi64(mixed, 0xd8));
    }
    return unit;
}

// LANES columns of an even number of rows of V. A word holds one column of two keys.
inline f32v pack_values(float * v, int stride, int keys) {
    f32v largest = splat(1e-15f);
    for (int key = 0; key < keys; key += 2) {
        largest = max(largest, max(abs(load(v + key * stride)), abs(load(v + (key + 1) * stride))));
    }
    const f32v factor = FULL_SCALE / largest;
    for (int key = 0; key < keys; key += 2) {
        store(v + key / 2 * stride,
              pair(load(v + key * stride) * factor, load(v + (key + 1) * stride) * factor));
    }
    return largest * (1 / FULL_SCALE);
}

// An even number of weights. Their total becomes FULL_SCALE, which bounds the weighted sum of V.
KEEPWARM_INLINE f32v pack_weights(f32v * weights, int stride, int keys, f32v total) {
    const f32v unit = max(total, splat(1e-15f)) * (1 / FULL_SCALE), factor = 1.0f / unit;
    for (int key = 0; key < keys; key += 2) {
        weights[key / 2 * stride] =
            pair(weights[key * stride] * factor, weights[(key + 1) * stride] * factor);
    }
    return unit;
}

#else

constexpr int PER_WORD = 1;
using Sum = f32v;

KEEPWARM_INLINE Sum multiply_add(f32v a, f32v b, Sum sum) { return fma(a, b, sum); }
KEEPWARM_INLINE f32v as_float(Sum sum) { return sum; }
inline float pack_row(float *, int) { return 1; }
inline f32v pack_values(float *, int, int) { return splat(1); }
KEEPWARM_INLINE f32v pack_weights(f32v *, int, int, f32v) { return splat(1); }

#endif

}  // namespace keepwarm
