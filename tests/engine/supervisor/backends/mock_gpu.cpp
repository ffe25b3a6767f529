// A backend that calls itself a GPU and computes on the CPU. The file that MOCK_GPU_FAULT names
// says how it misbehaves at the moment. MOCK_GPU_NAME and MOCK_GPU_MIB make it pose as a real one.
#include "ggml-backend-impl.h"

#include <cstdlib>
#include <fstream>
#include <string>

static bool faulty(const char * how) {
    std::string fault;
    std::ifstream(std::getenv("MOCK_GPU_FAULT")) >> fault;
    return fault == how;
}

static ggml_backend_dev_t  cpu;
static ggml_backend_device device;
static ggml_status (*compute_on_cpu)(ggml_backend_t, ggml_cgraph *);

static ggml_status compute(ggml_backend_t backend, ggml_cgraph * graph) {
    if (faulty("crash")) {
        std::abort();
    }
    if (faulty("lost")) {
        return GGML_STATUS_FAILED;
    }
    // A wrong kernel: the right shapes and plausible numbers.
    for (int i = 0; faulty("wrong") && i < ggml_graph_n_nodes(graph); i++) {
        if (ggml_tensor * node = ggml_graph_node(graph, i); node->op == GGML_OP_ADD) {
            node->op = GGML_OP_SUB;
        }
    }
    return compute_on_cpu(backend, graph);
}

static ggml_backend_t start(ggml_backend_dev_t, const char *) {
    if (faulty("full")) {
        return nullptr;
    }
    const auto backend           = ggml_backend_dev_init(cpu, nullptr);
    compute_on_cpu               = backend->iface.graph_compute;
    backend->iface.graph_compute = compute;
    backend->device              = &device;
    return backend;
}

extern "C" ggml_backend_reg_t ggml_backend_init() {
    static ggml_backend_reg mock = {
        GGML_BACKEND_API_VERSION,
        {
          [](ggml_backend_reg_t) { return "Mock"; },
          [](ggml_backend_reg_t) -> size_t { return !faulty("absent"); },
          [](ggml_backend_reg_t, size_t) { return &device; },
          [](ggml_backend_reg_t, const char * name) {
                return ggml_backend_reg_get_proc_address(cpu->reg, name);
            }, },
        nullptr,
    };
    if (faulty("driver")) {
        std::abort();
    }
    cpu                          = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    device                       = *cpu;
    device.reg                   = &mock;
    device.iface.get_name        = [](ggml_backend_dev_t) { return "Mock0"; };
    device.iface.get_description = [](ggml_backend_dev_t) { return "a mock GPU"; };
    device.iface.get_type        = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device.iface.init_backend    = start;
    if (std::getenv("MOCK_GPU_NAME")) {
        device.iface.get_description = [](ggml_backend_dev_t) -> const char * { return std::getenv("MOCK_GPU_NAME"); };
        device.iface.get_memory      = [](ggml_backend_dev_t, size_t * free, size_t * total) {
            *free = *total = faulty("silent") ? 0 : std::stoull(std::getenv("MOCK_GPU_MIB")) << 20;
        };
    }
    return &mock;
}
