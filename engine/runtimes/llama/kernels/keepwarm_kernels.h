// What ggml's CPU backend calls, through patches/0100-cpu-kernels.patch. On a CPU without our
// kernels, or with KEEPWARM_KERNELS=0, every answer is 0 and the stock code runs.
#pragma once

#include "ggml-cpu-impl.h"
#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

// Defined by the patch. A graph may run on fewer threads than its pool has.
int ggml_threadpool_size(const struct ggml_threadpool * pool);

// The scratch bytes that keepwarm_compute needs for this node, in a pool of `n_threads`.
size_t keepwarm_work_size(const struct ggml_tensor * node, int n_threads);

// Called by every thread. Computes the node at `index`, perhaps with some that follow it, and
// returns how many.
int keepwarm_compute(const struct ggml_compute_params * params, const struct ggml_cgraph * graph,
                     int index);

// For a thread that spins at a barrier. Does a moment's work, if there is any.
bool keepwarm_use_wait(void);

// Whether these weights should stay in the mapped file, rather than be repacked for the stock
// kernels.
bool keepwarm_reads_in_place(const struct ggml_tensor * weights);

#ifdef __cplusplus
}
#endif
