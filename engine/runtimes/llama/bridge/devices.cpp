// Backends, their devices, and the CPU's threads.
#include "bridge.h"

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "json.h"
#include "llama.h"

#include <dlfcn.h>

#include <stdexcept>

KW_API const char * kw_devices() {
    return guarded([] {
        auto devices = common_json::array();
        for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
            const auto device = ggml_backend_dev_get(i);
            const auto type   = ggml_backend_dev_type(device);
            size_t     free, total;
            ggml_backend_dev_memory(device, &free, &total);
            devices.push_back({
                { "free", uint64_t(free) },
                { "memory", uint64_t(total) },
                { "handle", uint64_t(reinterpret_cast<uintptr_t>(device)) },
                { "description", ggml_backend_dev_description(device) },
                { "gpu", type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU },
                { "integrated", type == GGML_BACKEND_DEVICE_TYPE_IGPU },
            });
        }
        return hand_over(devices.dump_safe());
    });
}

template <typename Function> static Function function_of(ggml_backend_reg_t backend, const char * name) {
    return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(backend, name));
}

static ggml_backend_reg_t cpu_backend() {
    return ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
}

// Of the libraries in a JSON list, loads the one that suits this processor best, and returns its path.
KW_API const char * kw_load_best_backend(const char * paths_json) {
    return guarded([&]() -> const char * {
        const auto  paths = common_json::parse(paths_json);
        std::string best, obstacle = "no build of it suits this processor";
        int         best_score = 0;
        for (const auto & entry : paths) {
            const auto path = entry.get<std::string>();
            if (void * library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
                const auto rate  = reinterpret_cast<int (*)()>(dlsym(library, "ggml_backend_score"));
                const int  score = rate ? rate() : 1;
                if (score > best_score) {
                    best       = path;
                    best_score = score;
                }
                if (rate) {  // a driver, unlike a CPU variant, may not survive being unloaded
                    dlclose(library);
                }
            } else {
                obstacle = dlerror();
            }
        }
        if (!best_score) {
            throw std::runtime_error(obstacle);
        }
        return ggml_backend_load(best.c_str()) ? hand_over(best) : nullptr;
    });
}

KW_API bool kw_add_rpc_server(const char * address) {
    return guarded([&] {
        const auto add = function_of<ggml_backend_reg_t (*)(const char *)>(ggml_backend_reg_by_name("RPC"),
                                                                           "ggml_backend_rpc_add_server");
        const auto server = add(address);
        ggml_backend_register(server);
        return server != nullptr;
    });
}

// The instruction sets that the loaded CPU library uses.
KW_API const char * kw_cpu_features() {
    return guarded([] {
        const auto list  = function_of<ggml_backend_get_features_t>(cpu_backend(), "ggml_backend_get_features");
        auto       names = common_json::array();
        for (auto feature = list(cpu_backend()); feature->name; feature++) {
            names.push_back(feature->name);
        }
        return hand_over(names.dump());
    });
}

// Without a pool of its own, llama.cpp starts new threads for every token.
// If `cores` is empty, the threads may run on any core.
KW_API ggml_threadpool * kw_threads_new(int count, const int * cores, int core_count, bool spins) {
    return guarded([&] {
        auto params   = ggml_threadpool_params_default(count);
        params.poll   = spins; // through the gap between two tokens, but not through an idle server
        params.paused = true;  // on waking, a pool moves the calling thread to its own cores
        for (int i = 0; i < core_count; i++) {
            if (cores[i] < GGML_MAX_N_THREADS) {
                params.cpumask[cores[i]] = true;
            }
        }
        const auto pool = function_of<decltype(&ggml_threadpool_new)>(cpu_backend(), "ggml_threadpool_new")(&params);
        if (!pool) {
            throw std::runtime_error("could not start the threads");
        }
        return pool;
    });
}

KW_API void kw_threads_free(ggml_threadpool * pool) {
    function_of<decltype(&ggml_threadpool_free)>(cpu_backend(), "ggml_threadpool_free")(pool);
}

// Uses one pool for steps of any size. llama.cpp would pick its prefill pool for any step of several
// tokens, even one that decodes several replies or checks a draft.
KW_API void kw_use_threads(llama_context * context, ggml_threadpool * pool, int count) {
    llama_attach_threadpool(context, pool, pool);
    llama_set_n_threads(context, count, count);
}

// Python sets `flag` from another thread to stop the step in progress.
KW_API void kw_watch_abort_flag(llama_context * context, bool * flag) {
    llama_set_abort_callback(
        context, [](void * raised) { return __atomic_load_n(static_cast<bool *>(raised), __ATOMIC_RELAXED); }, flag);
}
