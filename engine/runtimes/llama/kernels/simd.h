// One native vector: 8 lanes of 32 bits on AVX2, 4 on NEON. Arithmetic, shifts and masks are the
// compiler's own vector operators; this file adds what they cannot express.
#pragma once

#if defined(__GNUC__) && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define KEEPWARM_AVX2 1
#include <immintrin.h>
#elif defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#define KEEPWARM_NEON 1
#include <arm_neon.h>
#endif

#if KEEPWARM_AVX2 || KEEPWARM_NEON
#define KEEPWARM_SIMD 1

#include <cstddef>
#include <cstdint>
#include <cstring>

#define KEEPWARM_INLINE inline __attribute__((always_inline))
#define KEEPWARM_INLINE_LAMBDA __attribute__((always_inline))
#define KEEPWARM_PRAGMA(text) _Pragma(#text)
#define KEEPWARM_UNROLL_BY(count) KEEPWARM_PRAGMA(GCC unroll count)
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define KEEPWARM_UNROLL KEEPWARM_UNROLL_BY(16)

namespace keepwarm {

#if KEEPWARM_AVX2
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
constexpr int CACHE_LINE = 64;

typedef float f32v __attribute__((vector_size(4 * LANES)));
typedef int32_t i32v __attribute__((vector_size(4 * LANES)));
typedef uint32_t u32v __attribute__((vector_size(4 * LANES)));

template <class T> KEEPWARM_INLINE T read(const void * p) {
    T value;
    memcpy(&value, p, sizeof value);
    return value;
}

KEEPWARM_INLINE f32v to_float(i32v x) { return __builtin_convertvector(x, f32v); }

#if KEEPWARM_AVX2

KEEPWARM_INLINE f32v load(const float * p) { return _mm256_loadu_ps(p); }
KEEPWARM_INLINE void store(float * p, f32v x) { _mm256_storeu_ps(p, x); }
KEEPWARM_INLINE f32v splat(float x) { return _mm256_set1_ps(x); }
KEEPWARM_INLINE f32v fma(f32v a, f32v b, f32v c) { return _mm256_fmadd_ps(a, b, c); }
KEEPWARM_INLINE f32v max(f32v a, f32v b) { return _mm256_max_ps(a, b); }
KEEPWARM_INLINE f32v min(f32v a, f32v b) { return _mm256_min_ps(a, b); }
KEEPWARM_INLINE i32v round_to_int(f32v x) { return (i32v) _mm256_cvtps_epi32(x); }
KEEPWARM_INLINE float from_half(uint16_t x) { return _cvtsh_ss(x); }

// Half-precision floats.
KEEPWARM_INLINE f32v load(const uint16_t * p) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) p));
}

KEEPWARM_INLINE f32v load(const int8_t * p) {
    return to_float((i32v) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *) p)));
}

KEEPWARM_INLINE float sum_of(f32v x) {
    __m128 y = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    y += _mm_movehl_ps(y, y);
    return y[0] + y[1];
}

KEEPWARM_INLINE float max_of(f32v x) {
    __m128 y = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    y = _mm_max_ps(y, _mm_movehl_ps(y, y));
    return _mm_max_ss(y, _mm_movehdup_ps(y))[0];
}

// Lane i is the sum of x[i].
KEEPWARM_INLINE f32v sums_of(const f32v * x) {
    const auto pairs = [](f32v a, f32v b) -> f32v {
        return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
    };
    const f32v low = pairs(pairs(x[0], x[1]), pairs(x[2], x[3]));
    const f32v high = pairs(pairs(x[4], x[5]), pairs(x[6], x[7]));
    return _mm256_blend_ps(low, high, 0xf0) + _mm256_permute2f128_ps(low, high, 0x21);
}

// Reads 16 bytes from each of LANES rows. Lane r of out[i] is the i-th 32-bit word of row r.
KEEPWARM_INLINE void load_columns(const void * first_row, size_t stride, u32v * out) {
    const char * p = (const char *) first_row;
    __m256i rows[4];
    KEEPWARM_UNROLL
    for (int r = 0; r < 4; r++) {
        rows[r] = _mm256_loadu2_m128i((const __m128i *) (p + (r + 4) * stride),
                                      (const __m128i *) (p + r * stride));
    }
    const __m256i a = _mm256_unpacklo_epi32(rows[0], rows[1]),
                  b = _mm256_unpacklo_epi32(rows[2], rows[3]);
    const __m256i c = _mm256_unpackhi_epi32(rows[0], rows[1]),
                  d = _mm256_unpackhi_epi32(rows[2], rows[3]);
    out[0] = (u32v) _mm256_unpacklo_epi64(a, b);
    out[1] = (u32v) _mm256_unpackhi_epi64(a, b);
    out[2] = (u32v) _mm256_unpacklo_epi64(c, d);
    out[3] = (u32v) _mm256_unpackhi_epi64(c, d);
}

#else

KEEPWARM_INLINE f32v load(const float * p) { return vld1q_f32(p); }
KEEPWARM_INLINE void store(float * p, f32v x) { vst1q_f32(p, x); }
KEEPWARM_INLINE f32v splat(float x) { return vdupq_n_f32(x); }
KEEPWARM_INLINE f32v fma(f32v a, f32v b, f32v c) { return vfmaq_f32(c, a, b); }
KEEPWARM_INLINE f32v max(f32v a, f32v b) { return vmaxq_f32(a, b); }
KEEPWARM_INLINE f32v min(f32v a, f32v b) { return vminq_f32(a, b); }
KEEPWARM_INLINE i32v round_to_int(f32v x) { return vcvtnq_s32_f32(x); }
KEEPWARM_INLINE float from_half(uint16_t x) { return read<__fp16>(&x); }
KEEPWARM_INLINE f32v load(const uint16_t * p) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}

KEEPWARM_INLINE f32v load(const int8_t * p) {
    const int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(read<int32_t>(p)));
    return to_float(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}

KEEPWARM_INLINE float sum_of(f32v x) { return vaddvq_f32(x); }
KEEPWARM_INLINE float max_of(f32v x) { return vmaxvq_f32(x); }
KEEPWARM_INLINE f32v sums_of(const f32v * x) {
    return vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3]));
}

KEEPWARM_INLINE void load_columns(const void * first_row, size_t stride, u32v * out) {
    const auto row = [=](int r) {
        return (uint32x4_t) vld1q_u8((const uint8_t *) first_row + r * stride);
    };
    const uint32x4x2_t front = vuzpq_u32(row(0), row(1)), back = vuzpq_u32(row(2), row(3));
    KEEPWARM_UNROLL
    for (int i = 0; i < 2; i++) {
        out[i] = vuzp1q_u32(front.val[i], back.val[i]);
        out[i + 2] = vuzp2q_u32(front.val[i], back.val[i]);
    }
}

#endif

// Makes the compiler compute `x` here, once. Left alone, it regroups long sums until it runs out of
// registers, and repeats a load for each use.
template <class T> KEEPWARM_INLINE void keep_in_register([[maybe_unused]] T & x) {
#if KEEPWARM_AVX2
    asm volatile("" : "+x"(x));
#endif
}

KEEPWARM_INLINE f32v abs(f32v x) { return (f32v) ((u32v) x & 0x7fffffff); }

constexpr float LOG2_E = 1.44269504f;

// 2 to the power x, for x up to 126, within 3e-7. Below 2^-100 it is exactly 0: masked scores weigh
// nothing, and no product with the result is a slow subnormal.
KEEPWARM_INLINE f32v exp2(f32v x) {
    // Adding this rounds x, and leaves it in the low bits as a biased exponent.
    const f32v magic = splat(0x1.8p23f + 127);
    const f32v rounded = x + magic;
    const f32v f = x - (rounded - magic);
    f32v p = fma(splat(1.32764672e-3f), f, splat(9.67554133e-3f));
    p = fma(p, f, splat(5.55071327e-2f));
    p = fma(p, f, splat(2.40221197e-1f));
    p = fma(p, f, splat(6.93146967e-1f));
    p = fma(p, f, splat(1.0f));
    return (f32v) ((i32v) (p * (f32v) ((u32v) rounded << 23)) & ~(x < splat(-100)));
}

// a * sigmoid(x).
KEEPWARM_INLINE f32v times_sigmoid(f32v a, f32v x) {
    return a / (1.0f + exp2(min(splat(64), x * -LOG2_E)));
}

KEEPWARM_INLINE void prefetch(const void * p, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CACHE_LINE) {
        __builtin_prefetch((const char *) p + i);
    }
}

}  // namespace keepwarm

#endif
