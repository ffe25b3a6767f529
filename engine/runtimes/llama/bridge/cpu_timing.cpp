// Times a CPU library on the matrices of a model's first layers, for engine/supervisor/timings.py.
#include "bridge.h"
#include "cpu_library.h"

#include "ggml-cpu.h"
#include "gguf.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <sstream>
#include <vector>

namespace {

// Prefill needs a large batch, and so gets few matrices.
constexpr int64_t PREFILL_WEIGHTS = 12 << 20, PREFILL_TOKENS = 128, MOST_MATRICES = 256;
constexpr size_t  LEAST_RUNS    = 3;
constexpr double  LEAST_SECONDS = 0.04;

// Decode must outgrow the caches, which a server has hundreds of megabytes of.
size_t decode_bytes() {
    long cache = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
    cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return std::clamp(2 * cache, 96L << 20, 512L << 20);
}

double seconds_on(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

struct Phase {
    int64_t       tokens;
    ggml_cgraph * graph;
    int64_t       weights = 0;
};

class Timing : CpuLibrary {
  public:
    Timing(const char * library, ggml_threadpool_params threads) : CpuLibrary(library, threads.n_threads) {
        auto * pool = function<decltype(&ggml_threadpool_new)>("ggml_threadpool_new")(&threads);
        function<decltype(&ggml_backend_cpu_set_threadpool)>("ggml_backend_cpu_set_threadpool")(backend, pool);
    }

    void read(const char * path) {
        ggml_context * stored = nullptr;
        const auto *   header = gguf_init_from_file(path, { true, &stored });
        const int      file   = open(path, O_RDONLY);
        const size_t   size   = lseek(file, 0, SEEK_END);
        auto *         start  = static_cast<char *>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0));
        if (!header || start == MAP_FAILED) {
            throw std::runtime_error("The model cannot be read.");
        }
        mapped       = ggml_backend_cpu_buffer_from_ptr(start, size);
        size_t bytes = 0;
        for (int64_t i = 0; i < gguf_get_n_tensors(header); i++) {
            const auto * tensor = ggml_get_tensor(stored, gguf_get_tensor_name(header, i));
            if (is_a_layers_matrix(tensor) && bytes < decode_bytes() && ggml_graph_n_nodes(decode.graph) < MOST_MATRICES) {
                bytes += add(tensor, start + gguf_get_data_offset(header) + gguf_get_tensor_offset(header, i));
            }
        }
        if (!bytes) {
            throw std::runtime_error("The model has no matrices.");
        }
        ggml_backend_alloc_ctx_tensors(context, backend);
    }

    // Each phase's products a second, and how many cores the process had meanwhile.
    void print() {
        const double rates[] = { rate_of(prefill), rate_of(decode) };
        std::printf("%f %f %f", rates[0], rates[1], computed / elapsed);
    }

  private:
    static bool is_a_layers_matrix(const ggml_tensor * tensor) {
        return std::string(tensor->name).rfind("blk.", 0) == 0 && std::min(tensor->ne[0], tensor->ne[1]) >= 64;
    }

    // Experts count as one matrix. Returns the bytes that it takes of them.
    size_t add(const ggml_tensor * stored, char * data) {
        const int64_t width = stored->ne[0], most_rows = std::max<int64_t>(1, PREFILL_WEIGHTS / width / 64) * 64;
        auto *        weights = ggml_new_tensor_2d(context, stored->type, width, std::min(ggml_nrows(stored), most_rows));
        auto *        layout  = layout_for(weights, multiply(weights, decode));
        if (layout == ggml_backend_dev_buffer_type(device)) {
            ggml_backend_tensor_alloc(mapped, weights, data);
        } else {
            allocate(weights, layout);
            ggml_backend_tensor_set(weights, data, 0, ggml_nbytes(weights));
        }
        if (prefill.weights < PREFILL_WEIGHTS) {
            multiply(weights, prefill);
        }
        return ggml_nbytes(weights);
    }

    ggml_tensor * multiply(ggml_tensor * weights, Phase & phase) {
        auto * x = ggml_new_tensor_2d(context, GGML_TYPE_F32, weights->ne[0], phase.tokens);
        allocate(x, ggml_backend_dev_buffer_type(device));
        std::generate_n(static_cast<float *>(x->data), ggml_nelements(x), [i = 0]() mutable { return i++ % 7 - 3.0f; });
        auto * product = ggml_mul_mat(context, weights, x);
        ggml_build_forward_expand(phase.graph, product);
        phase.weights += ggml_nelements(weights);
        return product;
    }

    double rate_of(const Phase & phase) {
        ggml_backend_graph_compute(backend, phase.graph);  // it touches the pages
        const double        began = seconds_on(CLOCK_MONOTONIC), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
        std::vector<double> runs;
        double              now = began;
        while (runs.size() < LEAST_RUNS || now - began < LEAST_SECONDS) {
            ggml_backend_graph_compute(backend, phase.graph);
            runs.push_back(seconds_on(CLOCK_MONOTONIC) - now);
            now += runs.back();
        }
        elapsed += now - began;
        computed += seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used;
        std::sort(runs.begin(), runs.end());
        return phase.weights * phase.tokens / runs[runs.size() / 2];
    }

    Phase                 prefill = { PREFILL_TOKENS, ggml_new_graph(context) }, decode = { 1, ggml_new_graph(context) };
    ggml_backend_buffer_t mapped  = nullptr;
    double                elapsed = 0, computed = 0;
};

}  // namespace

// `threads` has their count and then their cores, between spaces. Prints nothing if it cannot time this model.
KW_API void kw_print_timing(const char * library, const char * model, const char * threads) try {
    std::istringstream numbers(threads);
    auto               params = ggml_threadpool_params_default(0);
    numbers >> params.n_threads;
    for (int core; numbers >> core && core < GGML_MAX_N_THREADS;) {
        params.cpumask[core] = true;
    }
    Timing timing(library, params);
    timing.read(model);
    timing.print();
} catch (const std::runtime_error &) {
}
