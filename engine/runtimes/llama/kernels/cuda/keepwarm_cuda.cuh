// What ggml's CUDA backend calls, through patches/0200-cuda-kernels.patch. Both answers are false
// with KEEPWARM_KERNELS=0 or plain, and on any GPU but a Hopper, which they were timed on.
#pragma once

#include "common.cuh"

// Launches this product of quantised weights and one token, if it can. `choices` are the token's
// experts, or null.
bool keepwarm_matvec(ggml_backend_cuda_context & ctx, const ggml_tensor * weights, const ggml_tensor * x,
                     const ggml_tensor * choices, ggml_tensor * out,
                     const ggml_cuda_mm_fusion_args_host * fusion);

// Whether this node is faster with its weights unpacked to BF16 for cuBLAS.
bool keepwarm_prefers_cublas(const ggml_tensor * node);
