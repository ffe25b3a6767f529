// Intel's AMX: its instructions, its registers, and the memory that feeds them.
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
    constexpr int AMX_BF16 = 1 << 22, AMX_INT8 = 1 << 25;
    constexpr int ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18;
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_BF16 && d & AMX_INT8 &&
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

template <int Sums, int Inputs, int Weights> KEEPWARM_INLINE void add_bf16_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

template <int Sums, int Inputs, int Weights> KEEPWARM_INLINE void add_byte_product() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

}  // namespace keepwarm::matrix::amx
#endif

namespace keepwarm::matrix::amx {

// With fewer tokens than this, unpacking costs more than AMX saves. The largest batch in
// bridge/cpu_check.cpp must give each of its experts this many.
constexpr int64_t MIN_TOKENS = 40;

// A register has 16 rows. A step multiplies a line of each of 16 tokens by a panel.
constexpr int HEIGHT = 16;

struct Line {
    uint32_t words[HEIGHT];
};

// A pass has as many steps as keep two unpacked panels in the L1 cache.
constexpr int64_t PASS_STEPS = 10;

// A task has as many rows as keep its sums, and a pass's inputs, in the L2 cache.
constexpr int64_t TASK_ROWS = 256;

struct Scratch {
    u32v weights[2][PASS_STEPS][HEIGHT];
    Line inputs[MAX_AMX_GROUP / HEIGHT][PASS_STEPS][HEIGHT];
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
            ours.row_bytes[r] = r / 2 == 2 ? sizeof(Line) : sizeof(u32v);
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

// One step of two panels, for HEIGHT tokens or for twice as many.
template <bool Bytes>
KEEPWARM_INLINE void multiply_step(const Scratch & scratch, int64_t token, int64_t step, bool twice) {
    stream<4>(scratch.inputs[token / HEIGHT][step]);
    load<6>(scratch.weights[0][step]);
    Bytes ? add_byte_product<0, 4, 6>() : add_bf16_product<0, 4, 6>();
    load<7>(scratch.weights[1][step]);
    Bytes ? add_byte_product<1, 4, 7>() : add_bf16_product<1, 4, 7>();
    if (twice) {
        stream<5>(scratch.inputs[token / HEIGHT + 1][step]);
        Bytes ? add_byte_product<2, 5, 6>() : add_bf16_product<2, 5, 6>();
        Bytes ? add_byte_product<3, 5, 7>() : add_bf16_product<3, 5, 7>();
    }
}

// A weight in that half of a tile is q * scale - offset.
template <class F> struct Affine {
    static_assert(!F::OFFSETS || !F::ZERO);
    f32v scale, offset;

    KEEPWARM_INLINE Affine(const ByteTile & tile, int half) :
        scale(F::SCALES ? tile.unit * to_float(tile.scale[half]) : tile.unit),
        offset(F::OFFSETS ? tile.offset_unit * to_float(tile.offset[half]) : scale * F::ZERO) {}
};

#endif

}  // namespace keepwarm::matrix::amx
