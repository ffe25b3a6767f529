// The approximate output head, which lives in the CPU backend: kernels/head.cpp.
#include "bridge.h"

#include "../kernels/keepwarm_head.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "llama-model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>
#include <string_view>

namespace {

ggml_backend_dev_t cpu() {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

template <typename Function> Function cpu_function(const char * name) {
    return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu()), name));
}

}  // namespace

// The name of the exact head's tensor.
KW_API const char * kw_head_name(const llama_model * model) {
    return model->output ? ggml_get_name(model->output) : "";
}

// The head is never freed: it lives as long as the process.
KW_API keepwarm_head * kw_head_new(const llama_model * model, const float * balance, const float * directions,
                                   const uint8_t * panels, int shortlist, int file, int64_t offset) {
    return new keepwarm_head{ model->output, balance, directions, panels, shortlist, file, offset };
}

// Selects the head for all later steps. Null selects the exact head.
KW_API void kw_use_head(const keepwarm_head * head) {
    static const auto use = cpu_function<decltype(&keepwarm_use_head)>("keepwarm_use_head");
    use(head);
}

// Drops the exact head's pages, which loading made resident. They are read again if a step needs them.
KW_API void kw_release_exact_head(const llama_model * model) {
    if (std::string_view(ggml_backend_buffer_name(model->output->buffer)) == "CPU_Mapped") {
        const uintptr_t page  = sysconf(_SC_PAGESIZE);
        const uintptr_t data  = reinterpret_cast<uintptr_t>(model->output->data);
        const uintptr_t begin = GGML_PAD(data, page), end = (data + ggml_nbytes(model->output)) / page * page;
        if (begin < end) {
            madvise(reinterpret_cast<void *>(begin), end - begin, MADV_DONTNEED);
        }
    }
}

// Runs the head that is in use, and nothing else of the model, on `count` hidden states.
KW_API bool kw_run_head(const llama_model * model, float * states, int count, float * logits, int threads) {
    return guarded([&] {
        const size_t           room = 2 * ggml_tensor_overhead() + ggml_graph_overhead();
        const ggml_context_ptr context(ggml_init({ room, nullptr, /*no_alloc=*/true }));
        ggml_tensor * input  = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, model->output->ne[0], count);
        ggml_tensor * output = ggml_mul_mat(context.get(), model->output, input);
        ggml_cgraph * graph  = ggml_new_graph(context.get());
        input->data          = states;
        output->data         = logits;
        ggml_build_forward_expand(graph, output);

        const ggml_backend_ptr backend(ggml_backend_dev_init(cpu(), nullptr));
        cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(backend.get(), threads);
        if (ggml_backend_graph_compute(backend.get(), graph) != GGML_STATUS_SUCCESS) {
            throw std::runtime_error("the output head could not be computed");
        }
        return true;
    });
}
