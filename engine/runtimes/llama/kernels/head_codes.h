// Dot products of the approximate head's 2-bit codes with 8-bit inputs.
//
// The codes of a panel of 8 rows lie in chunks of 16 columns. A chunk has 4 bytes for each row, and
// bits 2p and 2p + 1 of byte j hold column 4p + j. So one shift and mask yields 4 columns of every
// row, which is the shape that the dot instructions take.
#pragma once

#include <cstdint>

#include "simd.h"

namespace keepwarm::head {

constexpr int PANEL_ROWS = 8;
constexpr int CHUNK_COLUMNS = 16, CHUNK_BYTES = 32;
constexpr int BLOCK = 64;  // columns; every width is a multiple
constexpr int LOOKAHEAD = 4096;  // bytes to prefetch ahead

using Dots = int32_t[PANEL_ROWS];

// The inputs of the tokens follow each other, `width` apart.
template <int Tokens>
void plain_dots(const uint8_t * codes, const int8_t * inputs, int width, Dots * out) {
    for (int t = 0; t < Tokens; t++) {
        int32_t sums[CHUNK_BYTES] = {};
        for (int chunk = 0; chunk < width / CHUNK_COLUMNS; chunk++) {
            const int8_t * x = inputs + t * width + chunk * CHUNK_COLUMNS;
            for (int i = 0; i < CHUNK_BYTES; i++) {
                const int byte = codes[chunk * CHUNK_BYTES + i], j = i % 4;
                sums[i] += (byte & 3) * x[j] + (byte >> 2 & 3) * x[4 + j] +
                           (byte >> 4 & 3) * x[8 + j] + (byte >> 6) * x[12 + j];
            }
        }
        for (int r = 0; r < PANEL_ROWS; r++) {
            out[t][r] = sums[4 * r] + sums[4 * r + 1] + sums[4 * r + 2] + sums[4 * r + 3];
        }
    }
}

#if KEEPWARM_AVX2

template <int Tokens>
KEEPWARM_INLINE void dots(const uint8_t * codes, const int8_t * inputs, int width, Dots * out) {
    __m256i sums[Tokens] = {};
    for (int block = 0; block < width; block += BLOCK) {
        prefetch(codes + LOOKAHEAD, BLOCK / CHUNK_COLUMNS * CHUNK_BYTES);
        // To save shifts, the odd planes stay four times too large, in sums of their own.
        // 16 products of at most 12 * 127 still fit in 16 bits.
        __m256i narrow[Tokens][2] = {};
        KEEPWARM_UNROLL
        for (int column = 0; column < BLOCK; column += CHUNK_COLUMNS, codes += CHUNK_BYTES) {
            const u32v chunk = read<u32v>(codes);
            KEEPWARM_UNROLL
            for (int p = 0; p < 4; p++) {
                const u32v plane = chunk >> p / 2 * 4 & (p % 2 ? 0x0c0c0c0c : 0x03030303);
                KEEPWARM_UNROLL
                for (int t = 0; t < Tokens; t++) {
                    // Broadcast as a float, which is a plain load on every CPU.
                    const int8_t * x = inputs + t * width + block + column + 4 * p;
                    const __m256i four = (__m256i) splat(read<float>(x));
                    __m256i & sum = narrow[t][p % 2];
                    sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16((__m256i) plane, four));
                    asm("" : "+x"(sum));  // or the compiler regroups, and runs out of registers
                }
            }
        }
        KEEPWARM_UNROLL
        for (int t = 0; t < Tokens; t++) {
            const __m256i both = _mm256_add_epi16(narrow[t][0], _mm256_srai_epi16(narrow[t][1], 2));
            sums[t] = _mm256_add_epi32(sums[t], _mm256_madd_epi16(both, _mm256_set1_epi16(1)));
        }
    }
    memcpy(out, sums, sizeof sums);
}

#elif KEEPWARM_NEON && defined(__ARM_FEATURE_DOTPROD)

template <int Tokens>
KEEPWARM_INLINE void dots(const uint8_t * codes, const int8_t * inputs, int width, Dots * out) {
    int32x4_t sums[Tokens][2] = {};
    for (int column = 0; column < width; column += CHUNK_COLUMNS, codes += CHUNK_BYTES) {
        __builtin_prefetch(codes + LOOKAHEAD);
        KEEPWARM_UNROLL
        for (int half = 0; half < 2; half++) {
            const uint8x16_t chunk = vld1q_u8(codes + 16 * half);
            const auto plane = [=](int p) { return vreinterpretq_s8_u8(chunk >> 2 * p & 3); };
            KEEPWARM_UNROLL
            for (int t = 0; t < Tokens; t++) {
                const int8x16_t x = vld1q_s8(inputs + t * width + column);
                int32x4_t & sum = sums[t][half];
                sum = vdotq_laneq_s32(sum, plane(0), x, 0);
                sum = vdotq_laneq_s32(sum, plane(1), x, 1);
                sum = vdotq_laneq_s32(sum, plane(2), x, 2);
                sum = vdotq_laneq_s32(sum, plane(3), x, 3);
            }
        }
    }
    memcpy(out, sums, sizeof sums);
}

#else

template <int Tokens>
void dots(const uint8_t * codes, const int8_t * inputs, int width, Dots * out) {
    plain_dots<Tokens>(codes, inputs, width, out);
}

#endif

}  // namespace keepwarm::head
