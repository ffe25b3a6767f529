// AMX's products in bytes, which are twice as fast as in BF16, for coarse types with blocks of 256.
//
// A product sums over more columns than share a scale. So the weights are rounded again, to bytes
// with one scale for the block, which is how ggml rounds these types' activations too.
#pragma once

#include "amx_registers.h"

#if KEEPWARM_AMX

namespace keepwarm::matrix::amx {

KEEPWARM_INLINE f32v larger_magnitude(f32v peak, f32v x) {
    x = (f32v) ((u32v) x & 0x7fffffff);
    return x > peak ? x : peak;
}

// The nearest integer is in the low 16 bits.
KEEPWARM_INLINE i32v rounded(f32v x) { return (i32v) (x + 0x1.8p23f); }

// A block has four steps of bytes, and a fifth that begins with their scale.
template <class F> struct InBytes {
    static constexpr int WIDTH = QK_K, BYTE_STEPS = WIDTH / sizeof(Line), STEPS = BYTE_STEPS + 1;

    static void round_inputs(const float * x, int64_t blocks, void * out) {
        typedef int8_t Narrow __attribute__((vector_size(LANES)));
        for (Line * lines = (Line *) out; blocks > 0; blocks--, x += WIDTH, lines += STEPS) {
            __m256 peaks = {};
            for (int i = 0; i < WIDTH; i += 8) {
                peaks = max(peaks, abs(keepwarm::load(x + i)));
            }
            const float peak = max_of(peaks), factor = peak > 0 ? 127 / peak : 0, scale = peak / 127;
            for (int i = 0; i < WIDTH; i += LANES) {
                const Narrow q = __builtin_convertvector(rounded(read<f32v>(x + i) * factor), Narrow);
                memcpy((char *) lines + i, &q, sizeof q);
            }
            memcpy(lines + BYTE_STEPS, &scale, sizeof scale);
        }
    }

    // Each byte is worked out in 16 bits, of which eight are a fraction.
    template <class Prefetch>
    static KEEPWARM_INLINE void unpack(const ByteTile * tiles, u32v * out, Prefetch prefetch) {
        constexpr int WORDS = 8 / HALVES<F>;
        const f32v peak = largest_possible(tiles), factor = peak > 0 ? 127.0f * 256 / peak : f32v{};
        KEEPWARM_UNROLL_BY(1)
        for (const ByteTile * tile = tiles; tile < tiles + F::TILES; tile++) {
            prefetch();
            KEEPWARM_UNROLL
            for (int half = 0; half < HALVES<F>; half++) {
                const Affine<F> affine(*tile, half);
                const u16v scale = twice(rounded(affine.scale * factor));
                const u16v start = 128 - (F::OFFSETS ? twice(rounded(affine.offset * factor))
                                                     : scale * uint16_t(F::ZERO));
                KEEPWARM_UNROLL
                for (int i = 0; i < WORDS; i++) {
                    const u16v q = (u16v) tile->q[half * WORDS + i];
                    const u16v even = (q & 0xff) * scale + start, odd = (q >> 8) * scale + start;
                    *out++ = (u32v) (even >> 8 | (odd & 0xff00));
                }
            }
        }
        *out = (u32v) (peak * (1.0f / 127));
    }

    // The vector units scale each block's products while AMX makes the next one's.
    static void multiply(Scratch & scratch, int64_t panel, int64_t tokens, int64_t steps,
                         bool continues) {
        i32v products[4][HEIGHT];
        int64_t last_token = 0, last_step = 0, waiting = 0;
        const auto add_scaled = [&](int r) KEEPWARM_INLINE_LAMBDA {
            const int64_t first = last_token + r / 2 * HEIGHT;
            const Line * inputs = scratch.inputs[first / HEIGHT][last_step + BYTE_STEPS];
            const f32v scale = (f32v) scratch.weights[r % 2][last_step + BYTE_STEPS][0];
            f32v * sums = scratch.sums[panel + r % 2] + first;
            KEEPWARM_UNROLL
            for (int t = 0; t < HEIGHT; t++) {
                sums[t] = fma(to_float(products[r][t]), scale * read<float>(inputs + t), sums[t]);
            }
        };
        for (int side = 0; !continues && side < 2; side++) {
            std::fill_n(scratch.sums[panel + side], round_up(tokens, HEIGHT), f32v{});
        }
        for (int64_t token = 0; token < tokens; token += 2 * HEIGHT) {
            const bool twice = tokens - token > HEIGHT;
            for (int64_t step = 0; step < steps; step += STEPS) {
                zero<0>(), zero<1>(), zero<2>(), zero<3>();
                KEEPWARM_UNROLL
                for (int i = 0; i < BYTE_STEPS; i++) {
                    multiply_step<true>(scratch, token, step + i, twice);
                    if (i < waiting) {
                        add_scaled(i);
                    }
                }
                store<0>(products[0]), store<1>(products[1]);
                store<2>(products[2]), store<3>(products[3]);
                last_token = token, last_step = step, waiting = twice ? 4 : 2;
            }
        }
        for (int r = 0; r < waiting; r++) {
            add_scaled(r);
        }
    }

private:
    static KEEPWARM_INLINE f32v largest_possible(const ByteTile * tiles) {
        f32v peak = {};
        KEEPWARM_UNROLL
        for (int part = 0; part < F::TILES * HALVES<F>; part++) {
            const Affine<F> affine(tiles[part / HALVES<F>], part % HALVES<F>);
            const f32v span = affine.scale * float(F::LARGEST);
            peak = larger_magnitude(peak, F::OFFSETS ? span - affine.offset : span);
            if constexpr (F::OFFSETS) {
                peak = larger_magnitude(peak, affine.offset);
            }
        }
        return peak;
    }
};

}  // namespace keepwarm::matrix::amx

#endif
