// A CPU library that outranks the real one, and wraps it. Each line of the file that MOCK_CPU_FAULT
// names has a value of KEEPWARM_KERNELS, or "any", and how the library then misbehaves.
#include "ggml-backend-impl.h"

#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

static bool faulty(const std::string & how) {
    std::ifstream faults(std::getenv("MOCK_CPU_FAULT"));
    const char *  running = std::getenv("KEEPWARM_KERNELS");
    for (std::string kernels, fault; faults >> kernels >> fault;) {
        if (fault == how && (kernels == "any" || (running && kernels == running))) {
            return true;
        }
    }
    return false;
}

static ggml_backend_t (*really_start)(ggml_backend_dev_t, const char *);
static ggml_status (*really_compute)(ggml_backend_t, ggml_cgraph *);

static ggml_status compute(ggml_backend_t backend, ggml_cgraph * graph) {
    const bool is_a_model = ggml_graph_n_nodes(graph) > 16;
    if (faulty("illegal") || (is_a_model && faulty("model-illegal"))) {
        std::raise(SIGILL);
    }
    if (faulty("killed") || (is_a_model && faulty("model-killed"))) {
        std::raise(SIGKILL);
    }
    if (is_a_model && faulty("model-segv")) {
        std::raise(SIGSEGV);
    }
    if (is_a_model && faulty("model-abort")) {
        std::abort();
    }
    const ggml_status status = really_compute(backend, graph);
    ggml_tensor *     last   = ggml_graph_node(graph, -1);
    const bool        wrong  = faulty("wrong") || faulty(std::string("wrong-") + ggml_op_name(last->op)) ||
                       (last->src[0] && faulty(std::string("wrong-") + ggml_type_name(last->src[0]->type)));
    // One row alone, as at the edge of a tile.
    for (int64_t i = 0; wrong && i < last->ne[0]; i++) {
        static_cast<float *>(last->data)[ggml_nelements(last) - 1 - i] *= -1;
    }
    return status;
}

extern "C" int ggml_backend_score() {
    return faulty("unsuited") ? 0 : 1 << 20;
}

extern "C" ggml_backend_reg_t ggml_backend_init() {
    if (faulty("start")) {
        std::raise(SIGILL);
    }
    void *     real    = dlopen(REAL_LIBRARY, RTLD_NOW);
    const auto library = reinterpret_cast<ggml_backend_init_t>(dlsym(real, "ggml_backend_init"))();
    const auto device  = ggml_backend_reg_dev_get(library, 0);
    really_start       = device->iface.init_backend;
    device->iface.init_backend = [](ggml_backend_dev_t device, const char * options) {
        const auto backend           = really_start(device, options);
        really_compute               = backend->iface.graph_compute;
        backend->iface.graph_compute = compute;
        return backend;
    };
    return library;
}
