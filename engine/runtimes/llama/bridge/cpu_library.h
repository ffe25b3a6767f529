// One CPU library, used without llama.cpp. Nothing is freed, as the process ends with its one call.
#pragma once

#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <stdexcept>

class CpuLibrary {
  protected:
    CpuLibrary(const char * path, int threads) {
        ggml_log_set([](ggml_log_level, const char *, void *) {}, nullptr);  // it would hide our last words
        if (!(library = ggml_backend_load(path))) {
            throw std::runtime_error("It cannot be loaded.");
        }
        device  = ggml_backend_reg_dev_get(library, 0);
        backend = ggml_backend_dev_init(device, nullptr);
        function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(backend, threads);
    }

    template <typename Function> Function function(const char * name) {
        return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(library, name));
    }

    // As llama.cpp chooses: the first repacked layout that the operation accepts, or else none.
    ggml_backend_buffer_type_t layout_for(ggml_tensor * weights, const ggml_tensor * node) {
        const auto layouts = function<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts");
        for (auto * layout = layouts(device); *layout; layout++) {
            weights->buffer     = ggml_backend_buft_alloc_buffer(*layout, 0);
            const bool accepted = ggml_backend_dev_supports_op(device, node);
            weights->buffer     = nullptr;
            if (accepted) {
                return *layout;
            }
        }
        return ggml_backend_dev_buffer_type(device);
    }

    void allocate(ggml_tensor * tensor, ggml_backend_buffer_type_t layout) {
        auto * buffer = ggml_backend_buft_alloc_buffer(layout, ggml_backend_buft_get_alloc_size(layout, tensor));
        ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    }

    ggml_backend_reg_t library;
    ggml_backend_dev_t device;
    ggml_backend_t     backend;
    ggml_context *     context = ggml_init({ 4 << 20, nullptr, true });
};
