// The matrix kernel's vectors. They are those of simd.h, with more operations on bytes; but with
// AVX-512 they have 16 lanes, and this namespace's names hide the narrower ones.
#pragma once

#include "simd.h"

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define KEEPWARM_AVX512 1
#endif

namespace keepwarm::matrix {

#if !KEEPWARM_AVX512
using keepwarm::LANES;
#endif

#if KEEPWARM_AVX512

#define KEEPWARM_X86(intrinsic) _mm512_##intrinsic
using Native = __m512i;

constexpr int LANES = 16;
typedef float f32v __attribute__((vector_size(64)));
typedef int32_t i32v __attribute__((vector_size(64)));
typedef uint32_t u32v __attribute__((vector_size(64)));

KEEPWARM_INLINE f32v splat(float x) { return _mm512_set1_ps(x); }
KEEPWARM_INLINE f32v fma(f32v a, f32v b, f32v c) { return _mm512_fmadd_ps(a, b, c); }
KEEPWARM_INLINE f32v to_float(i32v x) { return __builtin_convertvector(x, f32v); }

KEEPWARM_INLINE void load_columns(const void * first_row, size_t stride, u32v * out) {
    const auto row = [=](int r) { return read<__m128i>((const char *) first_row + r * stride); };
    __m512i rows[4];
    KEEPWARM_UNROLL
    for (int r = 0; r < 4; r++) {
        rows[r] = _mm512_inserti32x4(_mm512_castsi128_si512(row(r)), row(r + 4), 1);
        rows[r] = _mm512_inserti32x4(rows[r], row(r + 8), 2);
        rows[r] = _mm512_inserti32x4(rows[r], row(r + 12), 3);
    }
    const __m512i a = _mm512_unpacklo_epi32(rows[0], rows[1]),
                  b = _mm512_unpacklo_epi32(rows[2], rows[3]);
    const __m512i c = _mm512_unpackhi_epi32(rows[0], rows[1]),
                  d = _mm512_unpackhi_epi32(rows[2], rows[3]);
    out[0] = (u32v) _mm512_unpacklo_epi64(a, b);
    out[1] = (u32v) _mm512_unpackhi_epi64(a, b);
    out[2] = (u32v) _mm512_unpacklo_epi64(c, d);
    out[3] = (u32v) _mm512_unpackhi_epi64(c, d);
}

// The half-precision floats in the low and the high 16 bits of each lane.
KEEPWARM_INLINE void split_halves(u32v x, f32v & low, f32v & high) {
    typedef uint16_t Halves __attribute__((vector_size(32)));
    low = _mm512_cvtph_ps((__m256i) __builtin_convertvector(x, Halves));
    high = _mm512_cvtph_ps((__m256i) __builtin_convertvector(x >> 16, Halves));
}

KEEPWARM_INLINE u32v repeat_16_bytes(const void * p) {
    return (u32v) _mm512_broadcast_i32x4(read<__m128i>(p));
}

#elif KEEPWARM_AVX2

#define KEEPWARM_X86(intrinsic) _mm256_##intrinsic
using Native = __m256i;

KEEPWARM_INLINE void split_halves(u32v x, f32v & low, f32v & high) {
    constexpr long long LOW = 0x0d0c090805040100, HIGH = 0x0f0e0b0a07060302;
    __m256i sorted = _mm256_shuffle_epi8((__m256i) x, _mm256_setr_epi64x(LOW, HIGH, LOW, HIGH));
    sorted = _mm256_permute4x64_epi64(sorted, 0xd8);
    low = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
    high = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
}

KEEPWARM_INLINE u32v repeat_16_bytes(const void * p) {
    return (u32v) _mm256_broadcastsi128_si256(read<__m128i>(p));
}

#else

KEEPWARM_INLINE void split_halves(u32v x, f32v & low, f32v & high) {
    const u32v order = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
    const float16x8_t sorted = (float16x8_t) vqtbl1q_u8((uint8x16_t) x, (uint8x16_t) order);
    low = vcvt_f32_f16(vget_low_f16(sorted));
    high = vcvt_high_f32_f16(sorted);
}

KEEPWARM_INLINE u32v repeat_16_bytes(const void * p) { return read<u32v>(p); }

#endif

typedef uint16_t u16v __attribute__((vector_size(4 * LANES)));
typedef uint8_t u8v __attribute__((vector_size(4 * LANES)));

#if KEEPWARM_AVX2

// Each byte becomes the byte of `x` that `index` names, within its own 16 bytes.
KEEPWARM_INLINE u32v pick_bytes(u32v x, u32v index) {
    return (u32v) KEEPWARM_X86(shuffle_epi8)((Native) x, (Native) index);
}

// Byte i of each lane becomes 16 if it has bit i of its low (or high) nibble set, else 0.
KEEPWARM_INLINE u32v sixteen_if_bit(u32v x, bool high_nibble) {
#if KEEPWARM_AVX512
    const u32v bits = x & (high_nibble ? 0x80402010 : 0x08040201);
    return (u32v) ((u8v) bits != 0) & 0x10101010;
#else
    const __m256i sixteen = _mm256_set1_epi8(16);
    return (u32v) (high_nibble ? _mm256_min_epu8(sixteen, (__m256i) (x & 0x80402010))
                               : _mm256_sign_epi8(sixteen, (__m256i) (x & 0x08040201)));
#endif
}

#else

KEEPWARM_INLINE u32v pick_bytes(u32v x, u32v index) {
    return (u32v) vqtbl1q_u8((uint8x16_t) x, (uint8x16_t) index);
}

#endif

// Like keep_in_register, for these vectors, and on Arm too.
template <class T> KEEPWARM_INLINE void pin([[maybe_unused]] T & x) {
#if defined(__AVX512BW__)
    asm volatile("" : "+v"(x));
#elif KEEPWARM_NEON
    asm volatile("" : "+w"(x));
#elif !KEEPWARM_AVX512
    keep_in_register(x);
#endif
}

KEEPWARM_INLINE f32v low_half(u32v x) {
    f32v low, high;
    split_halves(x, low, high);
    return low;
}

// One half-precision float from each of LANES rows. The scalar units, otherwise idle, collect them.
KEEPWARM_INLINE f32v load_halves(const void * first_row, size_t stride) {
    const auto four = [=](int first) {
        uint64_t halves = 0;
        KEEPWARM_UNROLL
        for (int r = 0; r < 4; r++) {
            const uint64_t half = read<uint16_t>((const char *) first_row + (first + r) * stride);
            halves |= half << 16 * r;
            asm("" : "+r"(halves));  // or the compiler has the vector units do it
        }
        return halves;
    };
#if KEEPWARM_AVX512
    return _mm512_cvtph_ps(_mm256_setr_epi64x(four(0), four(4), four(8), four(12)));
#elif KEEPWARM_AVX2
    return _mm256_cvtph_ps(_mm_set_epi64x(four(4), four(0)));
#else
    return vcvt_f32_f16(vcreate_f16(four(0)));
#endif
}

// Each lane becomes four bytes of that same lane, numbered by the bytes of `pattern`. 0x80 gives 0.
KEEPWARM_INLINE u32v shuffle_lanes(u32v x, uint32_t pattern) {
    static constexpr uint32_t LANE_STARTS[] = {0, 0x04040404, 0x08080808, 0x0c0c0c0c};
    return pick_bytes(x, repeat_16_bytes(LANE_STARTS) + pattern);
}

// Byte `i` of each lane, as a number.
KEEPWARM_INLINE i32v byte_at(u32v x, int i) { return (i32v) shuffle_lanes(x, 0x80808000 + i); }

// The low 16 bits of each lane, in both of its halves.
KEEPWARM_INLINE u16v twice(i32v x) { return (u16v) shuffle_lanes((u32v) x, 0x01000100); }

}  // namespace keepwarm::matrix
