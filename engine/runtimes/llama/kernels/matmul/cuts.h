// How a product's rows are cut into tasks for the threads.
#pragma once

#include <numeric>

#include "amx_registers.h"
#include "panels.h"

namespace keepwarm::matrix {

// Bytes of weights in one decode task. Each begins with cache misses, so small ones pay only among
// so many threads that one of them is usually late.
constexpr int64_t task_bytes(int threads) { return threads < 8 ? 1 << 20 : 256 << 10; }

// Rows in one prefill task, which first has to gather its inputs.
constexpr int64_t TASK_ROWS = std::max(256, 32 * LANES);

// Tasks begin at multiples of this row. AMX and Arm take two panels at once.
constexpr int64_t TASK_GRAIN = 2 * LANES;

// Into how many ranges of rows each group's work is cut.
inline int64_t count_cuts(const ggml_tensor * node, int64_t groups, int threads) {
    const int64_t worthwhile = ggml_nrows(node) <= groups * FEW_TOKENS
                                   ? node->ne[0] * node->src[0]->nb[1] / task_bytes(threads)
                                   : node->ne[0] / TASK_ROWS;
    const int64_t cuts = std::clamp<int64_t>(worthwhile, 1, ceil_div(16 * threads, groups));
    // With few tasks, every thread must get the same number.
    const int64_t grain = groups * cuts < 16 * threads ? threads / std::gcd(groups, threads) : 1;
    return std::max(grain, cuts / grain * grain);
}

// With AMX, tasks are as large as they may be, as long as every thread gets the same number.
inline int64_t count_amx_cuts(const ggml_tensor * node, int64_t groups, int threads) {
    const int64_t grain = groups < 4 * threads ? threads / std::gcd(groups, threads) : 1;
    return round_up(ceil_div(node->ne[0], amx::TASK_ROWS), grain);
}

struct Cuts {
    int64_t rows, units, count;

    Cuts(const ggml_tensor * node, int64_t groups, int threads, bool on_amx) :
        rows(node->ne[0]),
        units(ceil_div(rows, TASK_GRAIN)) {
        const auto wanted = on_amx ? count_amx_cuts : count_cuts;
        count = groups ? std::min(units, wanted(node, groups, threads)) : 0;
    }

    Range operator[](int64_t i) const {
        return {units * i / count * TASK_GRAIN, std::min(rows, units * (i + 1) / count * TASK_GRAIN)};
    }
};

}  // namespace keepwarm::matrix
