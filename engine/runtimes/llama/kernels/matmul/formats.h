// ggml's weight types, each as a way to unpack its blocks from the layout of the GGUF file.
#pragma once

#include "tiles.h"

#define GGML_COMMON_DECL_CPP
#define GGML_COMMON_IMPL_CPP
#include "ggml-common.h"

namespace keepwarm::matrix {

constexpr uint32_t EACH_BYTE = 0x01010101;

template <int Words>
KEEPWARM_INLINE void load_words(const void * first_row, size_t stride, u32v * out) {
    KEEPWARM_UNROLL
    for (int i = 0; i < Words; i += 4) {
        load_columns((const char *) first_row + 4 * i, stride, out + i);
    }
}

// Bytes of weights, in the order of a ByteTile.
template <int Words>
KEEPWARM_INLINE void load_weights(const void * first_row, size_t stride, u32v * out) {
#if KEEPWARM_NEON
    KEEPWARM_UNROLL
    for (int i = 0; i < Words; i++) {
        out[i] = read<u32v>((const char *) first_row + i % 4 * stride + i / 4 * 16);
    }
#else
    load_words<Words>(first_row, stride, out);
#endif
}

// These two read within the block, and the compiler drops the work for the other three words.
KEEPWARM_INLINE u32v first_word(const void * block, size_t stride) {
    u32v words[4];
    load_words<4>(block, stride, words);
    return words[0];
}

template <class Block> KEEPWARM_INLINE u32v last_word(const Block * block, size_t stride) {
    u32v words[4];
    load_words<4>((const char *) (block + 1) - 16, stride, words);
    return words[3];
}

// Moves `Bits` bits of each byte from bit `from` to bit `To`, and clears the others.
template <int Bits, int To> KEEPWARM_INLINE u32v move_bits(u32v x, int from) {
#if KEEPWARM_NEON
    if (To == 0 && from + Bits == 8) {
        return (u32v) ((u8v) x >> from);
    }
#endif
    const u32v moved = from < To ? x << (To - from) : x >> (from - To);
    return moved & EACH_BYTE * ((1 << Bits) - 1) << To;
}

KEEPWARM_INLINE u32v nibbles(u32v x, bool high) {
    return high ? (u32v) ((u8v) x >> 4) : x & 0x0f0f0f0f;
}

// Those nibbles, under `Bits` bits of each byte of `more`, from its bit `from`.
template <int Bits> KEEPWARM_INLINE u32v extend_nibbles(u32v x, bool high, u32v more, int from) {
#if KEEPWARM_NEON
    const u8v above = from < 4 ? (u8v) more << (4 - from) : (u8v) more >> (from - 4);
    const u8v both =
        high ? vsriq_n_u8(above, (u8v) x, 4) : vsliq_n_u8((u8v) x, (u8v) more >> from, 4);
    return (u32v) (from + Bits == 8 ? both : both & uint8_t((16 << Bits) - 1));
#else
    return nibbles(x, high) | move_bits<Bits, 4>(more, from);
#endif
}

// Weights i and i + 16 share a byte.
KEEPWARM_INLINE void split_nibbles(const uint8_t * first_row, size_t stride, u32v * q) {
    load_weights<4>(first_row, stride, q);
    KEEPWARM_UNROLL
    for (int i = 0; i < 4; i++) {
        q[i + 4] = nibbles(q[i], true);
        q[i] = nibbles(q[i], false);
    }
}

// The same, where each nibble stands for one of 16 signed values.
template <int Zero>
KEEPWARM_INLINE void look_up_nibbles(const uint8_t * first_row, size_t stride,
                                     const int8_t * values, u32v * q) {
    const u32v table = (u32v) ((u8v) repeat_16_bytes(values) + uint8_t(Zero));
    split_nibbles(first_row, stride, q);
    KEEPWARM_UNROLL
    for (int i = 0; i < 8; i++) {
        q[i] = pick_bytes(table, q[i]);
    }
}

#define KEEPWARM_UNPACK  \
    template <class Use> \
    static KEEPWARM_INLINE void unpack(const Block * block, size_t stride, Use & use)

struct Q4_0 : Quantized<block_q4_0, QK4_0, 8, 8> {
    KEEPWARM_UNPACK {
        Tile tile;
        tile.unit = load_halves(block, stride);
        split_nibbles(block->qs, stride, tile.q);
        use(tile);
    }
};

struct Q5_0 : Quantized<block_q5_0, QK5_0, SIGNED ? 16 : 0, 16> {
    KEEPWARM_UNPACK {
        Tile tile;
#if KEEPWARM_NEON
        // A nibble under four ones, where the fifth bit is clear, is the signed weight.
        const u32v clear = ~first_word(block->qh, stride);
        const u32v bits = {0x08040201, 0x80402010, 0x08040201, 0x80402010};
        tile.unit = load_halves(block, stride);
        u32v packed[4];
        load_weights<4>(block->qs, stride, packed);
        KEEPWARM_UNROLL
        for (int i = 7; i >= 0; i--) {
            const u32v bytes = u32v{0, 0, EACH_BYTE, EACH_BYTE} + (i % 4 * 4 + i / 4 * 2) * EACH_BYTE;
            const u8v ones = vtstq_u8((u8v) pick_bytes(clear, bytes), (u8v) bits), x = (u8v) packed[i % 4];
            tile.q[i] = (u32v) (i < 4 ? vsliq_n_u8(x, ones, 4) : vsriq_n_u8(ones, x, 4));
        }
#else
        u32v head[4];  // two bytes of scale, then four of fifth bits
        load_words<4>(block, stride, head);
        tile.unit = low_half(head[0]);
        split_nibbles(block->qs, stride, tile.q);
        KEEPWARM_UNROLL
        for (int i = 0; i < 8; i++) {
            const int byte = 2 + i / 2;
            tile.q[i] |= sixteen_if_bit(shuffle_lanes(head[byte / 4], byte % 4 * EACH_BYTE), i % 2);
        }
#endif
        use(tile);
    }
};

struct Q8_0 : Quantized<block_q8_0, QK8_0, SIGNED, 128> {
    static constexpr bool PRECISE = true;

    KEEPWARM_UNPACK {
        Tile tile;
        tile.unit = load_halves(block, stride);
        load_weights<8>(block->qs, stride, tile.q);
        KEEPWARM_UNROLL
        for (u32v & q : tile.q) {
            q ^= ZERO * EACH_BYTE;
        }
        use(tile);
    }
};

struct IQ4_NL : Quantized<block_iq4_nl, QK4_NL, SIGNED, 127> {
    KEEPWARM_UNPACK {
        Tile tile;
        tile.unit = load_halves(block, stride);
        look_up_nibbles<ZERO>(block->qs, stride, kvalues_iq4nl, tile.q);
        use(tile);
    }
};

struct IQ4_XS : Quantized<block_iq4_xs, QK_K, SIGNED, 127> {
    static constexpr int SCALES = 1;

    KEEPWARM_UNPACK {
        u32v head[4];  // the unit; then each tile's scale, its high two bits before its low four
        load_words<4>(block, stride, head);
        Tile tile;
        tile.unit = low_half(head[0]);
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            const u32v scale = (head[1] >> 4 * t & 0x0f) | (head[0] >> (12 + 2 * t) & 0x30);
            tile.scale[0] = (i32v) scale - 32;
            look_up_nibbles<ZERO>(block->qs + 16 * t, stride, kvalues_iq4nl, tile.q);
            use(tile);
        }
    }
};

struct MXFP4 : Quantized<block_mxfp4, QK_MXFP4, SIGNED ? 12 : 0, 12> {
    KEEPWARM_UNPACK {
        Tile tile;
        // The scale is a bare exponent, and ggml's table holds twice the values.
        tile.unit = 0.5f * (f32v) (byte_at(first_word(block, stride), 0) << 23);
        look_up_nibbles<ZERO>(block->qs, stride, kvalues_mxfp4, tile.q);
        use(tile);
    }
};

struct Q2_K : Quantized<block_q2_K, QK_K, 0, 3> {
    static constexpr int SCALES = 2, OFFSETS = 2;

    KEEPWARM_UNPACK {
        u32v scales[4], packed[8];
        load_words<4>(block->scales, stride, scales);
        Tile tile;
        split_halves(last_word(block, stride), tile.unit, tile.offset_unit);
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 4 == 0) {
                load_weights<8>(block->qs + 8 * t, stride, packed);
            }
            tile.offset_bytes = nibbles(scales[t / 2], true);
            KEEPWARM_UNROLL
            for (int half = 0; half < 2; half++) {
                const int byte = t % 2 * 2 + half;
                tile.scale[half] = byte_at(nibbles(scales[t / 2], false), byte);
                tile.offset[half] = byte_at(tile.offset_bytes, byte);
            }
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = move_bits<2, 0>(packed[i], t % 4 * 2);
            }
            use(tile);
        }
    }
};

struct Q3_K : Quantized<block_q3_K, QK_K, 4, 4> {
    static constexpr int SCALES = 2;

    KEEPWARM_UNPACK {
        u32v head[4], packed[8], third[8];
        load_words<4>(block->scales - 4, stride, head);
        load_weights<8>(block->hmask, stride, third);
        Tile tile;
        tile.unit = low_half(last_word(block, stride) >> 16);
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 4 == 0) {
                load_weights<8>(block->qs + 8 * t, stride, packed);
            }
            const u32v scales = extend_nibbles<2>(head[1 + t / 2 % 2], t / 4, head[3], t / 2 * 2);
            KEEPWARM_UNROLL
            for (int half = 0; half < 2; half++) {
                tile.scale[half] = byte_at(scales, t % 2 * 2 + half) - 32;
            }
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = move_bits<2, 0>(packed[i], t % 4 * 2) | move_bits<1, 2>(third[i], t);
            }
            use(tile);
        }
    }
};

// Q4_K and Q5_K open with two half floats, and a 6-bit multiple of each for every tile.
template <class Block, bool FifthBit>
struct KNibbles : Quantized<Block, QK_K, 0, FifthBit ? 31 : 15> {
    static constexpr int SCALES = 1, OFFSETS = 1;

    KEEPWARM_UNPACK {
        u32v head[4], packed[8], fifth[8];
        load_words<4>(block, stride, head);
        ByteTile tile;
        split_halves(head[0], tile.unit, tile.offset_unit);
        const u32v scales[] = {head[1] & 0x3f3f3f3f, extend_nibbles<2>(head[3], false, head[1], 6)};
        const u32v offsets[] = {head[2] & 0x3f3f3f3f, extend_nibbles<2>(head[3], true, head[2], 6)};
        if constexpr (FifthBit) {
            load_weights<8>(block->qh, stride, fifth);
        }
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 2 == 0) {
                load_weights<8>(block->qs + 16 * t, stride, packed);
            }
            tile.scale[0] = byte_at(scales[t / 4], t % 4);
            tile.offset_bytes = offsets[t / 4];
            tile.offset[0] = byte_at(tile.offset_bytes, t % 4);
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = FifthBit ? extend_nibbles<1>(packed[i], t % 2, fifth[i], t)
                                     : nibbles(packed[i], t % 2);
            }
            use(tile);
        }
    }
};

using Q4_K = KNibbles<block_q4_K, false>;
using Q5_K = KNibbles<block_q5_K, true>;

struct Q6_K : Quantized<block_q6_K, QK_K, 32, 32> {
    static constexpr int SCALES = 2;

    KEEPWARM_UNPACK {
        u32v scales[4], low[16], high[8];
        load_words<4>(block->scales, stride, scales);
        Tile tile;
        tile.unit = low_half(last_word(block, stride) >> 16);
        KEEPWARM_UNROLL
        for (int t = 0; t < 8; t++) {
            if (t % 4 == 0) {
                load_weights<8>(block->qh + 8 * t, stride, high);
            }
            if (t % 4 < 2) {
                load_weights<8>(block->ql + t / 4 * 64 + t % 2 * 32, stride, low + t % 2 * 8);
            }
            KEEPWARM_UNROLL
            for (int half = 0; half < 2; half++) {
                tile.scale[half] = (i32v) (scales[t / 2] << (24 - 8 * (t % 2 * 2 + half))) >> 24;
            }
            KEEPWARM_UNROLL
            for (int i = 0; i < 8; i++) {
                tile.q[i] = extend_nibbles<2>(low[t % 2 * 8 + i], t % 4 / 2, high[i], t % 4 * 2);
            }
            use(tile);
        }
    }
};

struct HalfBlock {
    uint16_t weights[32];
};

template <bool Brain> struct Halves : Format<HalfBlock, 32, FloatTile> {
    static KEEPWARM_INLINE void split(u32v pair, f32v & low, f32v & high) {
        if constexpr (Brain) {
            low = (f32v) (pair << 16);
            high = (f32v) (pair & 0xffff0000);
        } else {
            split_halves(pair, low, high);
        }
    }

    KEEPWARM_UNPACK {
        KEEPWARM_UNROLL
        for (int t = 0; t < 4; t++) {
            Tile tile;
            u32v pairs[4];
            load_words<4>(block->weights + 8 * t, stride, pairs);
            KEEPWARM_UNROLL
            for (int i = 0; i < 4; i++) {
                split(pairs[i], tile.weights[2 * i], tile.weights[2 * i + 1]);
            }
            use(tile);
        }
    }
};

using F16 = Halves<false>;
using BF16 = Halves<true>;

}  // namespace keepwarm::matrix
