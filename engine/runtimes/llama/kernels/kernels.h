// The kernels, and the little they share. `X_supported` looks only at types, shapes and strides, so
// all threads agree on it; `X` is then called by every thread.
#pragma once

#include "simd.h"

#if KEEPWARM_SIMD

#include <algorithm>

#include "ggml-cpu-impl.h"
#include "ggml-impl.h"
#include "ggml.h"

namespace keepwarm {

using Params = ggml_compute_params;

bool attention_supported(const ggml_tensor * node);
size_t attention_work_size(const ggml_tensor * node, int n_threads);
void attention(const Params & params, const ggml_tensor * node);

bool matmul_reads(const ggml_tensor * weights);
bool matmul_supported(const ggml_tensor * node);
size_t matmul_work_size(const ggml_tensor * node, int n_threads);
void matmul(const Params & params, const ggml_cgraph * graph, int index);
// Fetches a little of this thread's next weights, unless it has all that it wants.
bool matmul_prefetch();

bool delta_net_supported(const ggml_tensor * node);
// Returns how many graph nodes it has computed.
int delta_net(const Params & params, const ggml_cgraph * graph, int index);
// Call for every GET_ROWS node. If true, skip it: delta_net will update these rows in place.
bool delta_net_takes_over(const ggml_cgraph * graph, int index);

bool conv_supported(const ggml_tensor * node);
void conv(const Params & params, const ggml_tensor * node);
bool conv_concat_supported(const ggml_tensor * node);
void conv_concat(const Params & params, const ggml_tensor * node);
bool conv_save_supported(const ggml_tensor * node);
void conv_save(const Params & params, const ggml_tensor * node);

bool glu_supported(const ggml_tensor * node);
void glu(const Params & params, const ggml_tensor * node);

bool rms_norm_supported(const ggml_tensor * node);
// Returns how many graph nodes it has computed.
int rms_norm(const Params & params, const ggml_cgraph * graph, int index);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <class T = float>
T * row_at(const ggml_tensor * t, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    return (T *) ((char *) t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3]);
}

// The i-th of all the tensor's rows.
inline float * flat_row(const ggml_tensor * t, int64_t i) {
    if (i < t->ne[1]) {
        return row_at(t, i);
    }
    const int64_t plane = i / t->ne[1];
    return row_at(t, i % t->ne[1], plane % t->ne[2], plane / t->ne[2]);
}

inline bool has_float_rows(const ggml_tensor * t) {
    return t->type == GGML_TYPE_F32 && t->nb[0] == sizeof(float);
}

// ggml adds a cache line for each thread to the requested work size, which leaves room for this
// alignment.
inline char * work_area(const Params & params) {
    return (char *) GGML_PAD((uintptr_t) params.wdata, CACHE_LINE);
}

struct Range {
    int64_t begin, end;
};

// This thread's even share of `count` things.
inline Range share_of(const Params & params, int64_t count) {
    return {count * params.ith / params.nth, count * (params.ith + 1) / params.nth};
}

// Waits until every thread has got here. `run_tasks` may then be called once.
inline void begin_tasks(const Params & params) {
    if (params.ith == 0) {
        ggml_threadpool_chunk_set(params.threadpool, params.nth);
    }
    ggml_barrier(params.threadpool);
}

// Runs task(0) to task(count - 1), each on whichever thread is free: a phone's cores differ in speed.
template <class Task> void run_tasks(const Params & params, int64_t count, Task task) {
    for (int64_t i = params.ith; i < count; i = ggml_threadpool_chunk_add(params.threadpool, 1)) {
        task(i);
    }
}

template <class Task> void for_each_task(const Params & params, int64_t count, Task task) {
    begin_tasks(params);
    run_tasks(params, count, task);
}

}  // namespace keepwarm

#endif
