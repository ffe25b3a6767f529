// The approximate output head: what ggml's CPU backend calls through
// patches/0200-approximate-head.patch, and what bridge/head.cpp hands it.
#pragma once

#include <stdint.h>

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_compute_params;

// engine/runtimes/llama/head/fit.py makes the three arrays, and says what they mean.
struct keepwarm_head {
    const struct ggml_tensor * weights;  // the exact head, which this replaces
    const float * balance;
    const float * directions;
    const uint8_t * panels;
    int shortlist;   // tokens to score exactly; all others get minus infinity
    int file;        // descriptor of the model file, from which the exact rows are read
    int64_t offset;  // of the exact head in that file
};

// Call only between graphs. Null selects the exact head.
void keepwarm_use_head(const struct keepwarm_head * head);

// Called by every thread, for every node. If true, the node has been computed.
bool keepwarm_compute_head(const struct ggml_compute_params * params, struct ggml_tensor * node);

#ifdef __cplusplus
}
#endif
