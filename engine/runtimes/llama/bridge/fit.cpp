// Fitting a model to the memory that its GPUs have free.
#include "bridge.h"

#include "fit.h"

#include <algorithm>

// Changes `model` so that its layers, or else their experts, go to the CPU as far as they must. Each
// device keeps `margin` bytes free, and all together give `most`, if that is not 0. What `model` then
// points to is never freed.
KW_API bool kw_fit(const char * const * files, int count, llama_model_params * model, llama_context_params * context,
                   size_t margin, size_t most) {
    return guarded([&] {
        std::vector<size_t> margins;
        size_t              all_free = 0;
        for (auto device = model->devices; *device; device++) {
            size_t total;
            ggml_backend_dev_memory(*device, &margins.emplace_back(), &total);
            all_free += margins.back();
        }
        const double unwanted = most && all_free ? 1 - std::min(1.0, double(most) / all_free) : 0;
        for (size_t & each : margins) {
            each = std::max(margin, size_t(each * unwanted));
        }
        margins.resize(llama_max_devices());
        const auto split     = new float[llama_max_devices()]();
        const auto overrides = new llama_model_tensor_buft_override[llama_max_tensor_buft_overrides()]();
        return common_fit_params({ files, files + count }, model, context, split, overrides, margins.data(), context->n_ctx,
                                 nullptr, GGML_LOG_LEVEL_ERROR) == COMMON_PARAMS_FIT_STATUS_SUCCESS;
    });
}
