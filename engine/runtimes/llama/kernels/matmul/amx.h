// Some rows of one matrix times a large group of tokens, on Intel's AMX.
//
// An 8-bit product there sums over more columns than share a scale. So a few rows at a time are
// unpacked to BF16, in the L1 cache, and all the group's tokens share the cost of that.
#pragma once

#include "formats.h"
#include "panels.h"

// The tests define KEEPWARM_AMX, and these few functions, for processors that have no AMX.
#if !KEEPWARM_AMX && KEEPWARM_AVX512 && defined(__AMX_TILE__) && defined(__linux__)
#define KEEPWARM_AMX 1

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// These are assembly because GCC 12's intrinsics do not tell the compiler what memory they read.
namespace keepwarm::matrix::amx {

inline bool ask_permission() {
    constexpr int AMX_BF16 = 1 << 22, ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18;
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_BF16 &&
           syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
}

inline void load_config(const void * p) { asm volatile("ldtilecfg (%0)" : : "r"(p) : "memory"); }
inline void store_config(void * p) { asm volatile("sttilecfg (%0)" : : "r"(p) : "memory"); }

template <int R> KEEPWARM_INLINE void zero() { asm volatile("tilezero %%tmm%c0" : : "i"(R)); }

template <int R, class Row> KEEPWARM_INLINE void load(const Row * p) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(p), "r"(sizeof *p), "i"(R) : "memory");
}

// Loads rows that should not displace others from the L1 cache.
template <int R, class Row> KEEPWARM_INLINE void stream(const Row * p) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(p), "r"(sizeof *p), "i"(R) : "memory");
}

template <int R, class Row> KEEPWARM_INLINE void store(Row * p) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(p), "r"(sizeof *p), "i"(R) : "memory");
}

template <int Sums, int Inputs, int Weights> KEEPWARM_INLINE void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

}  // namespace keepwarm::matrix::amx
#endif

namespace keepwarm::matrix::amx {

// With fewer tokens than this, unpacking to BF16 costs more than AMX saves. The largest batch
// in bridge/cpu_check.cpp must give each of its experts this many.
constexpr int64_t MIN_TOKENS = 40;

// A register has 16 rows. A step multiplies 16 tokens by WIDTH columns of a panel.
constexpr int HEIGHT = 16, WIDTH = 32;

// A pass has as many steps as keep two unpacked panels in the L1 cache.
constexpr int64_t PASS_STEPS = 16;

// A task has as many rows as keep its sums, and a pass's inputs, in the L2 cache.
constexpr int64_t TASK_ROWS = 512;

// Word i of a step holds columns i and i + 16, in the inputs and in the weights alike.
struct Input {
    uint32_t words[HEIGHT];
};

struct Scratch {
    u32v weights[2][PASS_STEPS][HEIGHT];
    Input inputs[MAX_AMX_GROUP / HEIGHT][PASS_STEPS][HEIGHT];
    f32v sums[TASK_ROWS / LANES][MAX_AMX_GROUP + 1];  // padded, or the panels would share cache sets
};

#if KEEPWARM_AMX

inline bool permitted() {
    static const bool answer = ask_permission();
    return answer;
}

// Registers 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights.
class Registers {
public:
    Registers() {
        Config ours = {};
        ours.palette = 1;
        for (int r = 0; r < 8; r++) {
            ours.row_bytes[r] = r / 2 == 2 ? sizeof(Input) : sizeof(u32v);
            ours.rows[r] = HEIGHT;
        }
        store_config(&before);
        load_config(&ours);
    }

    // ggml configures a thread only once, and its AMX code runs the types that ours cannot read.
    ~Registers() { load_config(&before); }

private:
    struct alignas(64) Config {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } before;
};

// BF16 would lose three of F16's bits. So for F16 each number is a rounded part and a remainder,
// and the three products that matter take a step each.
template <class F> constexpr int TERMS = std::is_same_v<F, F16> ? 3 : 1;

KEEPWARM_INLINE u32v to_bf16(f32v x) { return ((u32v) x + 0x8000) & 0xffff0000; }

KEEPWARM_INLINE u32v to_word(f32v low, f32v high, bool remainder) {
    if (remainder) {
        low -= (f32v) to_bf16(low);
        high -= (f32v) to_bf16(high);
    }
    return to_bf16(low) >> 16 | to_bf16(high);
}

template <class F> void round_inputs(const float * x, int64_t tiles, void * out) {
    for (Input * input = (Input *) out; tiles > 0; tiles--, x += WIDTH) {
        for (int term = 0; term < TERMS<F>; term++, input++) {
            for (int i = 0; i < HEIGHT; i += LANES) {
                const u32v word = to_word(read<f32v>(x + i), read<f32v>(x + i + HEIGHT), term == 1);
                memcpy(input->words + i, &word, sizeof word);
            }
        }
    }
}

template <class F> KEEPWARM_INLINE f32v weight_at(const ByteTile & tile, int column) {
    const int half = column / 16 % HALVES<F>;
    const f32v scale = F::SCALES ? tile.unit * to_float(tile.scale[half]) : tile.unit;
    const f32v offset = F::OFFSETS ? tile.offset_unit * to_float(tile.offset[half]) : scale * F::ZERO;
    static_assert(!F::OFFSETS || !F::ZERO);
    return fma(to_float(byte_at(tile.q[column / 4], column % 4)), scale, -offset);
}

// Writes a panel's steps, and prefetches the rows that will take its place.
template <class F>
__attribute__((noinline)) void unpack_panel(const char * first_row, size_t stride, int64_t blocks,
                                            u32v * out) {
    const auto write = [&](auto weight) KEEPWARM_INLINE_LAMBDA {
        KEEPWARM_UNROLL
        for (int term = 0; term < TERMS<F>; term++) {
            KEEPWARM_UNROLL
            for (int i = 0; i < HEIGHT; i++) {
                *out++ = to_word(weight(i), weight(i + HEIGHT), term == 2);
            }
        }
    };
    const size_t bytes = blocks * sizeof(typename F::Block);
    const int64_t rows_ahead = ceil_div(LANES, blocks * F::TILES);
    int64_t prefetched = 0;
    for (int64_t b = 0; b < blocks; b++) {
        typename F::Tile tiles[F::TILES];
        int unpacked = 0;
        auto keep = [&](const auto & tile) KEEPWARM_INLINE_LAMBDA { tiles[unpacked++] = tile; };
        F::unpack((const typename F::Block *) first_row + b, stride, keep);
        KEEPWARM_UNROLL_BY(1)
        for (int t = 0; t < F::TILES; t++) {
            for (int r = 0; r < rows_ahead && prefetched < LANES; r++) {
                const char * ahead = first_row + (2 * LANES + prefetched++) * stride;
                for (size_t i = 0; i < bytes + CACHE_LINE; i += CACHE_LINE) {
                    __builtin_prefetch(ahead + i, 0, 2);
                }
            }
            if constexpr (!IS_FLOAT<F>) {
                const ByteTile tile = tiles[t];
                write([&](int i) KEEPWARM_INLINE_LAMBDA { return weight_at<F>(tile, i); });
            }
        }
        if constexpr (IS_FLOAT<F>) {
            write([&](int i) KEEPWARM_INLINE_LAMBDA { return tiles[i / 8].weights[i % 8]; });
        }
    }
}

// Multiplies two panels by HEIGHT tokens, or by twice as many.
template <bool Twice>
void multiply_panels(Scratch & scratch, int64_t panel, int64_t token, int64_t steps, bool continues) {
    f32v *left = scratch.sums[panel] + token, *right = scratch.sums[panel + 1] + token;
    continues ? stream<0>(left) : zero<0>();
    continues ? stream<1>(right) : zero<1>();
    if constexpr (Twice) {
        continues ? stream<2>(left + HEIGHT) : zero<2>();
        continues ? stream<3>(right + HEIGHT) : zero<3>();
    }
    for (int64_t step = 0; step < steps; step++) {
        stream<4>(scratch.inputs[token / HEIGHT][step]);
        load<6>(scratch.weights[0][step]);
        add_product<0, 4, 6>();
        load<7>(scratch.weights[1][step]);
        add_product<1, 4, 7>();
        if constexpr (Twice) {
            stream<5>(scratch.inputs[token / HEIGHT + 1][step]);
            add_product<2, 5, 6>();
            add_product<3, 5, 7>();
        }
    }
    store<0>(left);
    store<1>(right);
    if constexpr (Twice) {
        store<2>(left + HEIGHT);
        store<3>(right + HEIGHT);
    }
}

inline void gather_inputs(Scratch & scratch, const Group & group, int64_t first, int64_t steps) {
    for (int64_t t = 0; t < group.tokens; t++) {
        const Input * inputs = (const Input *) group.inputs[t] + first;
        const Input * ahead = (const Input *) group.inputs[std::min(t + 2, group.tokens - 1)] + first;
        for (int64_t step = 0; step < steps; step++) {
            __builtin_prefetch(ahead + step, 0, 2);
            scratch.inputs[t / HEIGHT][step][t % HEIGHT] = inputs[step];
        }
    }
}

inline void scatter_sums(const Scratch & scratch, const Group & group, Range rows) {
    const int64_t whole = (rows.end - rows.begin) / LANES, rest = (rows.end - rows.begin) % LANES;
    for (int64_t t = 0; t < group.tokens; t++) {
        float * out = group.outputs[t] + rows.begin;
        for (int64_t p = 0; p < whole; p++, out += LANES) {
            memcpy(out, &scratch.sums[p][t], sizeof(f32v));
        }
        for (int64_t i = 0; i < rest; i++) {
            out[i] = scratch.sums[whole][t][LANES - rest + i];
        }
    }
}

// Takes up to TASK_ROWS rows. Where tokens do not fill a register, its other rows hold stale
// numbers, whose sums are never read.
template <class F>
void multiply_rows(const ggml_tensor * weights, const Group & group, Range rows, void * memory) {
    constexpr int64_t BLOCK_STEPS = F::TILES * F::Tile::WIDTH / WIDTH * TERMS<F>;
    const int64_t blocks = weights->ne[0] / (F::TILES * F::Tile::WIDTH), stride = weights->nb[1];
    const int64_t panels = ceil_div(rows.end - rows.begin, LANES);
    Scratch & scratch = *(Scratch *) memory;
    const Registers registers;
    for (int64_t block = 0, count; block < blocks; block += count) {
        count = std::min(PASS_STEPS / BLOCK_STEPS, blocks - block);
        const char * columns = group.weights + block * sizeof(typename F::Block);
        gather_inputs(scratch, group, block * BLOCK_STEPS, count * BLOCK_STEPS);
        for (int64_t panel = 0; panel < panels; panel += 2) {
            for (int i = 0; i < 2; i++) {
                // A last, partial panel is shifted back over rows that are not its own.
                const int64_t row = std::min(rows.begin + (panel + i) * LANES, rows.end - LANES);
                unpack_panel<F>(columns + row * stride, stride, count, (u32v *) scratch.weights[i]);
            }
            for (int64_t t = 0; t < group.tokens; t += 2 * HEIGHT) {
                (group.tokens - t > HEIGHT ? multiply_panels<true> : multiply_panels<false>)(
                    scratch, panel, t, count * BLOCK_STEPS, block > 0);
            }
        }
    }
    scatter_sums(scratch, group, rows);
}

#endif

}  // namespace keepwarm::matrix::amx
