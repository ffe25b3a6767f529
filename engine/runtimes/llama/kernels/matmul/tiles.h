// What a weight format is unpacked into. A tile is a few consecutive weights of LANES rows, a row to
// a lane, so that a dot product needs no sum across lanes. On Arm, moving bytes between lanes costs
// more than that sum, so there a tile's bytes stay in their rows.
#pragma once

#include <type_traits>

#include "vectors.h"

namespace keepwarm::matrix {

// A weight is unit * scale * (q - ZERO) - offset_unit * offset, less the terms that its format lacks.
struct ByteTile {
    static constexpr int WIDTH = 32;

    u32v q[8];  // q[i] has weights 4i to 4i + 3 of each row; on Arm, half i / 4 of row i % 4
    f32v unit, offset_unit;    // the same throughout a block
    i32v scale[2], offset[2];  // for the whole tile, or for each half
    u32v offset_bytes;         // four offsets a lane, as bytes; this tile's are among them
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
    static constexpr int SCALES = 0, OFFSETS = 0;  // in a tile
    static constexpr bool PRECISE = false;  // so much so that coarser activations would show
};

// The parts of a tile that need a dot product of their own.
template <class F> constexpr int HALVES = F::SCALES == 2 ? 2 : 1;

// The ZERO for weights that are signed bytes: x86 multiplies unsigned ones.
#if KEEPWARM_AVX2
constexpr int SIGNED = 128;
#else
constexpr int SIGNED = 0;
#endif

// How far ahead each row is prefetched when it is a stream of its own.
constexpr size_t STREAM_LOOKAHEAD = 512;

// Calls step(first, count) until `total` things are done. `count` is a constant: `Most`, and at the
// end less.
template <int Most, class Step>
KEEPWARM_INLINE void in_steps(int64_t total, Step step, int64_t t = 0) {
    KEEPWARM_UNROLL_BY(1)
    for (; t + Most <= total; t += Most) {
        step(t, std::integral_constant<int, Most>{});
    }
    if constexpr (Most > 1) {
        in_steps<(Most > 4 ? Most / 2 : Most - 1)>(total, step, t);
    }
}

}  // namespace keepwarm::matrix
