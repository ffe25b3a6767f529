// AMX's products in BF16, to which both the weights and the activations are rounded.
#pragma once

#include "amx_registers.h"

#if KEEPWARM_AMX

namespace keepwarm::matrix::amx {

KEEPWARM_INLINE u32v to_bf16(f32v x) { return ((u32v) x + 0x8000) & 0xffff0000; }

KEEPWARM_INLINE u32v to_word(f32v low, f32v high, bool remainder) {
    if (remainder) {
        low -= (f32v) to_bf16(low);
        high -= (f32v) to_bf16(high);
    }
    return to_bf16(low) >> 16 | to_bf16(high);
}

// Word i of a step holds columns i and i + 16, in the inputs and in the weights alike.
template <class F> struct InFloats {
    // BF16 would lose three of F16's bits. So for F16 each number is a rounded part and a remainder,
    // and the three products that matter take a step each.
    static constexpr int TERMS = std::is_same_v<F, F16> ? 3 : 1;
    static constexpr int WIDTH = F::TILES * F::Tile::WIDTH, PARTS = WIDTH / 32, STEPS = PARTS * TERMS;

    static void round_inputs(const float * x, int64_t blocks, void * out) {
        Line * line = (Line *) out;
        for (const float * end = x + blocks * WIDTH; x < end; x += 32) {
            for (int term = 0; term < TERMS; term++, line++) {
                for (int i = 0; i < HEIGHT; i += LANES) {
                    const u32v word = to_word(read<f32v>(x + i), read<f32v>(x + i + HEIGHT), term == 1);
                    memcpy(line->words + i, &word, sizeof word);
                }
            }
        }
    }

    template <class Prefetch>
    static KEEPWARM_INLINE void unpack(const typename F::Tile * tiles, u32v * __restrict out,
                                       Prefetch prefetch) {
        KEEPWARM_UNROLL_BY(1)
        for (int part = 0; part < PARTS; part++) {
            const auto weight = [=](int column) KEEPWARM_INLINE_LAMBDA {
                if constexpr (IS_FLOAT<F>) {
                    return tiles[column / 8].weights[column % 8];
                } else {
                    const Affine<F> affine(tiles[part], column / 16 % HALVES<F>);
                    const f32v q = to_float(byte_at(tiles[part].q[column / 4], column % 4));
                    return fma(q, affine.scale, -affine.offset);
                }
            };
            prefetch();
            KEEPWARM_UNROLL
            for (int term = 0; term < TERMS; term++) {
                KEEPWARM_UNROLL
                for (int i = 0; i < HEIGHT; i++) {
                    *out++ = to_word(weight(i), weight(i + HEIGHT), term == 2);
                }
            }
        }
    }

    static void multiply(Scratch & scratch, int64_t panel, int64_t tokens, int64_t steps,
                         bool continues) {
        for (int64_t token = 0; token < tokens; token += 2 * HEIGHT) {
            f32v *left = scratch.sums[panel] + token, *right = scratch.sums[panel + 1] + token;
            const bool twice = tokens - token > HEIGHT;
            continues ? stream<0>(left) : zero<0>();
            continues ? stream<1>(right) : zero<1>();
            if (twice) {
                continues ? stream<2>(left + HEIGHT) : zero<2>();
                continues ? stream<3>(right + HEIGHT) : zero<3>();
            }
            for (int64_t step = 0; step < steps; step++) {
                multiply_step<false>(scratch, token, step, twice);
            }
            store<0>(left);
            store<1>(right);
            if (twice) {
                store<2>(left + HEIGHT);
                store<3>(right + HEIGHT);
            }
        }
    }
};

}  // namespace keepwarm::matrix::amx

#endif
