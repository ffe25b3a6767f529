// 16-bit floats as 16-bit integers, on x86, which multiplies twice as many of those as of floats.
// With a scale for every 32, the product is rounded less than by ggml's activations in F16.
#pragma once

#include "dots_x86.h"
#include "formats.h"

namespace keepwarm::matrix {

constexpr float LARGEST_WORD = 8191;  // a tile's 32 products must add up in 32 bits

struct FloatInputs {
    static constexpr int WIDTH = WordTile::WIDTH;

    int16_t q[WIDTH];
    float scale;
};

// `Floats` is F16 or BF16.
template <class Floats> struct Words : Format<HalfBlock, WordTile::WIDTH, WordTile> {
    KEEPWARM_UNPACK {
        Tile tile;
        load_words<16>(block, stride, tile.q);
        u16v peaks = {};  // without their signs, floats compare as integers
        KEEPWARM_UNROLL
        for (const u32v pair : tile.q) {
            const u16v magnitudes = (u16v) pair & 0x7fff;
            peaks = magnitudes > peaks ? magnitudes : peaks;
        }
        f32v low, high;
        Floats::split((u32v) peaks, low, high);
        tile.scale = (low > high ? low : high) * (1 / LARGEST_WORD);
        // Adding `round` leaves the nearest integer in the low bits.
        const f32v factor = 1 / tile.scale, round = splat(0x1.8p23f);
        KEEPWARM_UNROLL
        for (u32v & pair : tile.q) {
            Floats::split(pair, low, high);
            pair = ((u32v) fma(low, factor, round) & 0xffff) | (u32v) fma(high, factor, round) << 16;
        }
        use(tile);
    }
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, FloatInputs & out) {
    const __m256 v[] = {load(x), load(x + 8), load(x + 16), load(x + 24)};
    const float largest = max_of(max(max(abs(v[0]), abs(v[1])), max(abs(v[2]), abs(v[3]))));
    const float factor = largest > 0 ? LARGEST_WORD / largest : 0;
    const auto rounded = [&](int i) { return (__m256i) round_to_int(v[i] * factor); };
    for (int i = 0; i < 4; i += 2) {
        const __m256i mixed = _mm256_packs_epi32(rounded(i), rounded(i + 1));
        _mm256_storeu_si256((__m256i *) (out.q + 8 * i), _mm256_permute4x64_epi64(mixed, 0xd8));
    }
    out.scale = largest * (1 / LARGEST_WORD);
}

KEEPWARM_INLINE Native add_word_products(Native sum, u32v weights, Native inputs) {
#if KEEPWARM_VNNI && KEEPWARM_AVX512
    return _mm512_dpwssd_epi32(sum, (Native) weights, inputs);
#elif KEEPWARM_VNNI
    return _mm256_dpwssd_avx_epi32(sum, (Native) weights, inputs);
#else
    return (Native) ((u32v) sum + (u32v) KEEPWARM_X86(madd_epi16)((Native) weights, inputs));
#endif
}

template <class F>
KEEPWARM_INLINE void add_tile(const WordTile & tile, const FloatInputs * in, int64_t tokens,
                              f32v * sums) {
    in_steps<8>(tokens, [&](int64_t first, auto count) KEEPWARM_INLINE_LAMBDA {
        constexpr int TOKENS = count;
        Native dots[TOKENS] = {};
        KEEPWARM_UNROLL
        for (int i = 0; i < 16; i++) {
            KEEPWARM_UNROLL
            for (int t = 0; t < TOKENS; t++) {
                dots[t] = add_word_products(dots[t], tile.q[i], splat_word(in[first + t].q + 2 * i));
                pin(dots[t]);
            }
        }
        KEEPWARM_UNROLL
        for (int t = 0; t < TOKENS; t++) {
            const f32v scale = tile.scale * splat(in[first + t].scale);
            sums[first + t] = fma(to_float((i32v) dots[t]), scale, sums[first + t]);
        }
    });
}

}  // namespace keepwarm::matrix
