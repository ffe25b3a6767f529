// Some rows of one matrix times a large group of tokens, on Intel's AMX. A few rows at a time are
// unpacked to the L1 cache, and all the group's tokens share the cost of that.
#pragma once

#include "amx_bytes.h"
#include "amx_floats.h"

#if KEEPWARM_AMX

namespace keepwarm::matrix::amx {

// With more bits than Q4_K has, rounding the weights again would show in the model's accuracy.
template <class F>
constexpr bool FITS_BYTES =
    F::TILES * F::Tile::WIDTH == QK_K && sizeof(typename F::Block) <= sizeof(block_q4_K);

template <class F> using Products = std::conditional_t<FITS_BYTES<F>, InBytes<F>, InFloats<F>>;

// Writes a panel's steps, and prefetches the rows from `next`, which will take its place.
template <class F>
__attribute__((noinline)) void unpack_panel(const char * first_row, const char * next, size_t stride,
                                            int64_t blocks, u32v * out) {
    const size_t bytes = blocks * sizeof(typename F::Block);
    const int64_t rows_ahead = ceil_div(LANES, blocks * Products<F>::WIDTH / 32);
    int64_t prefetched = 0;
    // It is called for every 32 columns.
    const auto prefetch_some = [&]() KEEPWARM_INLINE_LAMBDA {
        for (int r = 0; r < rows_ahead && prefetched < LANES; r++, prefetched++) {
            for (size_t i = 0; i < bytes + CACHE_LINE; i += CACHE_LINE) {
                __builtin_prefetch(next + prefetched * stride + i, 0, 2);
            }
        }
    };
    for (int64_t b = 0; b < blocks; b++, out += Products<F>::STEPS * HEIGHT) {
        typename F::Tile tiles[F::TILES];
        int unpacked = 0;
        auto keep = [&](const auto & tile) KEEPWARM_INLINE_LAMBDA { tiles[unpacked++] = tile; };
        F::unpack((const typename F::Block *) first_row + b, stride, keep);
        Products<F>::unpack(tiles, out, prefetch_some);
    }
}

inline void gather_inputs(Scratch & scratch, const Group & group, int64_t first, int64_t steps) {
    for (int64_t t = 0; t < group.tokens; t++) {
        const Line * inputs = (const Line *) group.inputs[t] + first;
        const Line * ahead = (const Line *) group.inputs[std::min(t + 2, group.tokens - 1)] + first;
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
    constexpr int64_t STEPS = Products<F>::STEPS, BLOCK_BYTES = sizeof(typename F::Block);
    const int64_t blocks = weights->ne[0] / Products<F>::WIDTH, stride = weights->nb[1];
    const int64_t panels = ceil_div(rows.end - rows.begin, LANES);
    Scratch & scratch = *(Scratch *) memory;
    const Registers registers;
    // A last, partial panel is shifted back over rows that are not its own.
    const auto start_of = [&](int64_t panel, int64_t block) {
        const int64_t row = std::min(rows.begin + panel * LANES, rows.end - LANES);
        return group.weights + row * stride + block * BLOCK_BYTES;
    };
    for (int64_t block = 0, count; block < blocks; block += count) {
        count = std::min(PASS_STEPS / STEPS, blocks - block);
        gather_inputs(scratch, group, block * STEPS, count * STEPS);
        for (int64_t panel = 0; panel < panels; panel += 2) {
            for (int i = 0; i < 2; i++) {
                const char * next =
                    panel + 2 < panels ? start_of(panel + 2 + i, block) : start_of(i, block + count);
                unpack_panel<F>(start_of(panel + i, block), next, stride, count,
                                (u32v *) scratch.weights[i]);
            }
            Products<F>::multiply(scratch, panel, group.tokens, count * STEPS, block > 0);
        }
    }
    scatter_sums(scratch, group, rows);
}

}  // namespace keepwarm::matrix::amx

#endif
