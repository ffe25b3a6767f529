// Unpacks ggml's weight blocks, in the layout of the GGUF file, into tiles.
//
// A format's `unpack` reads one block from each of LANES rows and calls `use` on each of its tiles
// in turn.
#pragma once

#include "simd.h"

#define GGML_COMMON_DECL_CPP
#include "ggml-common.h"

namespace keepwarm {

constexpr int TILE_WIDTH = 32;

// 32 consecutive weights of LANES rows, a row to a lane, so that a dot product needs no sum across
// lanes. A weight is scale * half_scale * (q - ZERO) - offset, less the terms that its format
// lacks.
struct Tile {
    u32v q[8];  // unsigned bytes: q[i] holds weights 4i to 4i + 3
    f32v scale;
    f32v offset;
    i32v half_scale[2];  // for weights 0 to 15, and 16 to 31
};

template <class B, int Width, int Zero, bool Offset = false, bool HalfScales = false>
struct Format {
    using Block = B;
    static constexpr int TILES = Width / TILE_WIDTH;
    static constexpr int ZERO = Zero;
    static constexpr bool OFFSET = Offset;
    static constexpr bool HALF_SCALES = HalfScales;
};

constexpr uint32_t LOW_NIBBLES = 0x0f0f0f0f;

template <int Words>
KEEPWARM_INLINE void load_words(const void * first_row, size_t stride, u32v * out) {
    KEEPWARM_UNROLL
    for (int i = 0; i < Words; i += 4) {
        load_columns((const char *) first_row + 4 * i, stride, out + i);
    }
}

// Moves `Bits` bits of each byte from bit `from` up to bit 4, above a nibble, and clears the
// others.
template <int Bits> KEEPWARM_INLINE u32v high_bits(u32v x, int from) {
    return (from < 4 ? x << (4 - from) : x >> (from - 4)) & (0x10101010u * ((1 << Bits) - 1));
}

// Q4_0 and Q5_0 keep weights i and i + 16 in one byte.
KEEPWARM_INLINE void split_nibbles(const uint8_t * first_row, size_t stride, u32v * q) {
    load_words<4>(first_row, stride, q);
    KEEPWARM_UNROLL
    for (int i = 0; i < 4; i++) {
        q[i + 4] = (q[i] >> 4) & LOW_NIBBLES;
        q[i] &= LOW_NIBBLES;
    }
}

struct Q4_0 : Format<block_q4_0, QK4_0, 8> {
    template <class Use>
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use) {
        Tile tile;
        u32v head[4];
        load_words<4>(block, stride, head);
        tile.scale = low_half(head[0]);
        split_nibbles(block->qs, stride, tile.q);
        use(tile);
    }
};

struct Q5_0 : Format<block_q5_0, QK5_0, 16> {
    template <class Use>
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use) {
        Tile tile;
        u32v head[4];  // two bytes of scale, then four of fifth bits
        load_words<4>(block, stride, head);
        tile.scale = low_half(head[0]);
        split_nibbles(block->qs, stride, tile.q);
        KEEPWARM_UNROLL
        for (int i = 0; i < 8; i++) {
            const int byte = 2 + i / 2;
            tile.q[i] |= sixteen_if_bit(repeat_byte(head[byte / 4], byte % 4), i % 2);
        }
        use(tile);
    }
};

struct Q8_0 : Format<block_q8_0, QK8_0, 128> {
    template <class Use>
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use) {
        Tile tile;
        u32v head[4];
        load_words<4>(block, stride, head);
        tile.scale = low_half(head[0]);
        load_words<8>(block->qs, stride, tile.q);
        KEEPWARM_UNROLL
        for (u32v & q : tile.q) {
            q ^= 0x80808080;
        }
        use(tile);
    }
};

// Q4_K and Q5_K open with two half floats, and a 6-bit multiple of each for every tile.
struct KScales {
    f32v scale_unit, offset_unit;
    u32v scales[2], offsets[2];  // a byte a tile

    KEEPWARM_INLINE KScales(const void * block, size_t stride) {
        u32v head[4];
        load_words<4>(block, stride, head);
        scale_unit = low_half(head[0]);
        offset_unit = low_half(head[0] >> 16);
        scales[0] = head[1] & 0x3f3f3f3f;
        offsets[0] = head[2] & 0x3f3f3f3f;
        scales[1] = (head[3] & LOW_NIBBLES) | high_bits<2>(head[1], 6);
        offsets[1] = ((head[3] >> 4) & LOW_NIBBLES) | high_bits<2>(head[2], 6);
    }

    KEEPWARM_INLINE void fill(Tile & tile, int t) const {
        tile.scale = scale_unit * to_float((i32v) ((scales[t / 4] >> (t % 4 * 8)) & 0xff));
        tile.offset = offset_unit * to_float((i32v) ((offsets[t / 4] >> (t % 4 * 8)) & 0xff));
    }
};

template <class Block, bool FifthBit>
struct KNibbles : Format<Block, QK_K, FifthBit ? 16 : 0, true> {
    template <class Use>
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use) {
        const KScales scales(block, stride);
        u32v packed[8], fifth[8];
        if constexpr (FifthBit) {
            load_words<8>(block->qh, stride, fifth);
        }
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 2 == 0) {
                load_words<8>(block->qs + 16 * t, stride, packed);
            }
            Tile tile;
            scales.fill(tile, t);
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = (packed[i] >> (t % 2 * 4)) & LOW_NIBBLES;
                if constexpr (FifthBit) {
                    tile.q[i] |= high_bits<1>(fifth[i], t);
                }
            }
            if constexpr (FifthBit) {
                // Makes up for ZERO, which keeps the sums within 16 bits.
                tile.offset -= 16.0f * tile.scale;
            }
            use(tile);
        }
    }
};

using Q4_K = KNibbles<block_q4_K, false>;
using Q5_K = KNibbles<block_q5_K, true>;

struct Q6_K : Format<block_q6_K, QK_K, 32, false, true> {
    template <class Use>
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use) {
        u32v scales[4], tail[4], low[16], high[8];
        load_words<4>(block->scales, stride, scales);
        load_words<4>(block->scales + 2, stride,
                      tail);  // ends with the block, so that nothing is read past it
        const f32v unit = low_half(tail[3] >> 16);
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 4 == 0) {
                load_words<8>(block->qh + 8 * t, stride, high);
            }
            if (t % 4 < 2) {
                load_words<8>(block->ql + t / 4 * 64 + t % 2 * 32, stride, low + t % 2 * 8);
            }
            Tile tile;
            tile.scale = unit;
            KEEPWARM_UNROLL
            for (int half = 0; half < 2; half++) {
                tile.half_scale[half] =
                    (i32v) (scales[t / 2] << (24 - 8 * (t % 2 * 2 + half))) >> 24;
            }
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = ((low[t % 2 * 8 + i] >> (t % 4 / 2 * 4)) & LOW_NIBBLES) |
                            high_bits<2>(high[i], t % 4 * 2);
            }
            use(tile);
        }
    }
};

}  // namespace keepwarm
