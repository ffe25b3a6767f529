// What a weight format is unpacked into. A tile is a few consecutive weights of LANES rows, a row to
// a lane, so that a dot product needs no sum across lanes.
#pragma once

#include <type_traits>

#include "vectors.h"

namespace keepwarm::matrix {

// A weight is scale * half_scale * (q - ZERO) - offset, less the terms that its format lacks.
struct ByteTile {
    static constexpr int WIDTH = 32;

    u32v q[8];  // q[i] holds weights 4i to 4i + 3
    f32v scale;
    f32v offset[2];      // for the whole tile, or for each half
    i32v half_scale[2];  // for weights 0 to 15, and 16 to 31
};

struct WordTile {
    static constexpr int WIDTH = 32;

    u32v q[16];  // q[i] holds weights 2i and 2i + 1
    f32v scale;
};

struct FloatTile {
    static constexpr int WIDTH = 8;

    f32v weights[WIDTH];
};

// A format adds `unpack`, which reads one block from each of LANES rows and calls `use` on each of
// its tiles in turn.
template <class B, int Weights, class T> struct Format {
    using Block = B;
    using Tile = T;
    static constexpr int TILES = Weights / Tile::WIDTH;
};

// A format hides the defaults that do not hold for it.
template <class Block, int Weights, int Zero, int Largest>
struct Quantized : Format<Block, Weights, ByteTile> {
    static constexpr int ZERO = Zero;
    static constexpr int LARGEST = Largest;  // of |q - ZERO|
    static constexpr int OFFSETS = 0;
    static constexpr bool HALF_SCALES = false;
    static constexpr bool PRECISE = false;  // so much so that coarser activations would show
};

// The ZERO for weights that are signed bytes: x86 multiplies unsigned ones.
#if KEEPWARM_AVX2
constexpr int SIGNED = 128;
#else
constexpr int SIGNED = 0;
#endif

// Calls step(first, count) until all the tokens are done. `count` is a constant: `Most`, and at the
// end less.
template <int Most, class Step>
KEEPWARM_INLINE void in_steps(int64_t tokens, Step step, int64_t t = 0) {
    KEEPWARM_UNROLL_BY(1)
    for (; t + Most <= tokens; t += Most) {
        step(t, std::integral_constant<int, Most>{});
    }
    if constexpr (Most > 1) {
        in_steps<(Most > 4 ? Most / 2 : Most - 1)>(tokens, step, t);
    }
}

}  // namespace keepwarm::matrix
