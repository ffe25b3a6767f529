// Tokens times a tile of floats.
#pragma once

#include "tiles.h"

namespace keepwarm::matrix {

struct FloatInputs {
    static constexpr int WIDTH = FloatTile::WIDTH;

    float x[WIDTH];
};

template <class F> KEEPWARM_INLINE void quantize(const float * x, FloatInputs & out) {
    out = read<FloatInputs>(x);
}

template <class F>
KEEPWARM_INLINE void add_tile(const FloatTile & tile, const FloatInputs * in, int64_t tokens,
                              f32v * sums) {
    in_steps<4>(tokens, [&](int64_t first, auto count) KEEPWARM_INLINE_LAMBDA {
        constexpr int TOKENS = count;
        f32v dots[TOKENS];  // apart from the sums, so that one tile need not wait for the last
        KEEPWARM_UNROLL
        for (int i = 0; i < FloatTile::WIDTH; i++) {
            KEEPWARM_UNROLL
            for (int t = 0; t < TOKENS; t++) {
                const f32v x = splat(in[first + t].x[i]);
                dots[t] = i ? fma(tile.weights[i], x, dots[t]) : tile.weights[i] * x;
                pin(dots[t]);
            }
        }
        KEEPWARM_UNROLL
        for (int t = 0; t < TOKENS; t++) {
            sums[first + t] += dots[t];
        }
    });
}

}  // namespace keepwarm::matrix
