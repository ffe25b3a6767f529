// Runs a CPU library's operations on small inputs, and compares them with plain arithmetic. It is a
// library of its own, which engine/supervisor/cpu_check.py calls in a process that may crash.
#include "bridge.h"
#include "cpu_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <sstream>
#include <vector>

namespace {

using Floats = std::vector<float>;

// The largest error allowed in a row, as a share of its length. Rounding gives a hundredth or two.
constexpr double  MOST_ERROR = 0.1;
constexpr int64_t WIDTH = 512, ROWS = 64, EXPERTS = 3, HEAD = 64, HEADS = 2, KEYS = 64;
// Decode, a draft and a prompt each have their own kernels. The last gives each expert enough for AMX.
constexpr int64_t TOKEN_COUNTS[] = { 1, 3, 122 };

std::minstd_rand random_bits;

float between(float low, float high) {
    return low + (high - low) * (random_bits() % 4096) / 4096;
}

double dot(const float * a, const float * b, int64_t count) {
    return std::transform_reduce(a, a + count, b, 0.0f);
}

// Random weights: as they are stored, and as the numbers that they stand for.
struct Run {
    static constexpr int64_t LENGTH = 256;  // a whole number of blocks, of any type

    std::vector<char> bytes;
    Floats            values;

    Run(ggml_type type, float low, float high) : bytes(ggml_row_size(type, LENGTH)), values(LENGTH) {
        const auto * traits = ggml_get_type_traits(type);
        std::generate(values.begin(), values.end(), [&] { return between(low, high); });
        if (type == GGML_TYPE_F32) {
            std::memcpy(bytes.data(), values.data(), bytes.size());
        } else if (traits->from_float_ref && !is_from_a_codebook(type)) {
            traits->from_float_ref(values.data(), bytes.data(), LENGTH);
            traits->to_float(bytes.data(), values.data(), LENGTH);
        } else {
            // Any bytes are a block if its scale is sane.
            for (double length = 0; !(1 < length && length < 1000);) {
                std::generate(bytes.begin(), bytes.end(), [] { return char(random_bits() >> 8); });
                traits->to_float(bytes.data(), values.data(), LENGTH);
                length = dot(values.data(), values.data(), LENGTH);
            }
        }
    }

    // Their quantisers take seconds to set up.
    static bool is_from_a_codebook(ggml_type type) {
        return type == GGML_TYPE_IQ2_S || type == GGML_TYPE_IQ3_XXS || type == GGML_TYPE_IQ3_S;
    }
};

class Check : CpuLibrary {
  public:
    Check(const char * library, int threads) : CpuLibrary(library, threads) {}

    // With more experts than one, each token takes one of them.
    void matrices(ggml_type type, int64_t experts) {
        begin(std::string(ggml_type_name(type)) + (experts > 1 ? " experts" : " matrices"));
        auto * weights = ggml_new_tensor_3d(context, type, WIDTH, ROWS, experts);
        for (const int64_t tokens : TOKEN_COUNTS) {
            auto * x = experts > 1 ? noise(GGML_TYPE_F32, WIDTH, 1, tokens) : noise(GGML_TYPE_F32, WIDTH, tokens);
            auto * product = experts > 1 ? ggml_mul_mat_id(context, weights, x, choices(tokens)) :
                                           ggml_mul_mat(context, weights, x);
            if (!weights->buffer) {
                fill(weights, layout_for(weights, product), -1, 1);
            }
            Floats expected;
            for (int64_t token = 0; token < tokens; token++) {
                for (int64_t row = token % experts * ROWS, end = row + ROWS; row < end; row++) {
                    expected.push_back(dot(&values[weights][row * WIDTH], &values[x][token * WIDTH], WIDTH));
                }
            }
            compare(compute(product), expected, ROWS);
        }
    }

    void attention() {
        begin("attention");
        auto *keys = noise(GGML_TYPE_F16, HEAD, KEYS), *contents = noise(GGML_TYPE_F16, HEAD, KEYS);
        for (const int64_t tokens : TOKEN_COUNTS) {
            auto * queries = noise(GGML_TYPE_F32, HEAD, tokens, HEADS);
            auto * mask    = noise(GGML_TYPE_F16, KEYS, tokens, 1, 0, 0);
            Floats expected(tokens * HEADS * HEAD);
            for (int64_t row = 0; row < tokens * HEADS; row++) {
                const float * query = &values[queries][(row % HEADS * tokens + row / HEADS) * HEAD];
                const float * k = values[keys].data(), * v = values[contents].data();
                Floats shares(KEYS);
                float  total = 0;
                for (int64_t key = 0; key < KEYS; key++) {
                    total += shares[key] = std::exp(dot(query, k + key * HEAD, HEAD));
                }
                for (int64_t i = 0; i < KEYS * HEAD; i++) {
                    expected[row * HEAD + i % HEAD] += shares[i / HEAD] / total * v[i];
                }
            }
            compare(compute(ggml_flash_attn_ext(context, queries, keys, contents, mask, 1, 0, 0)), expected, HEAD);
        }
    }

    void norm_and_gate() {
        begin("norms and gates");
        auto *x = noise(GGML_TYPE_F32, WIDTH, 3), *weights = noise(GGML_TYPE_F32, WIDTH, 1);
        Floats expected;
        for (int64_t i = 0; i < 3 * WIDTH; i++) {
            const float * row  = &values[x][i / WIDTH * WIDTH];
            const double  gate = values[x][i] / std::sqrt(dot(row, row, WIDTH) / WIDTH) * values[weights][i % WIDTH];
            expected.push_back(gate / (1 + std::exp(-gate)) * values[x][i]);
        }
        auto * gate = ggml_mul(context, ggml_rms_norm(context, x, 1e-6f), weights);
        compare(compute(ggml_swiglu_split(context, gate, x)), expected, WIDTH);
    }

    // These are compared with ggml's reference code.
    void recurrent_layers() {
        begin("recurrent layers");
        for (const int64_t tokens : TOKEN_COUNTS) {
            const auto each = [&](int64_t width, float low, float high) {
                return noise(GGML_TYPE_F32, width, HEADS, tokens, low, high);
            };
            auto * rule = ggml_gated_delta_net(context, each(HEAD, -0.1f, 0.1f), each(HEAD, -0.1f, 0.1f),
                                               each(HEAD, -1, 1), each(1, -0.2f, 0), each(1, 0, 1),
                                               noise(GGML_TYPE_F32, HEAD, HEAD, HEADS), 1);
            auto * convolution =
                ggml_ssm_conv(context, noise(GGML_TYPE_F32, tokens + 3, WIDTH), noise(GGML_TYPE_F32, 4, WIDTH));
            for (auto * node : { rule, convolution }) {
                const Floats found = compute(node);
                compare(found, compute(node, true), node->ne[0]);
            }
        }
    }

  private:
    // After a crash, this is the last line of stderr.
    void begin(const std::string & name) {
        step = name;
        std::fprintf(stderr, "It was computing %s.\n", name.c_str());
    }

    // From a few runs in random order, as quantising is slow.
    void fill(ggml_tensor * tensor, ggml_backend_buffer_type_t layout, float low, float high) {
        std::vector<Run> runs;
        while (runs.size() < 8) {
            runs.emplace_back(tensor->type, low, high);
        }
        std::vector<char> bytes;
        for (Floats & numbers = values[tensor]; bytes.size() < ggml_nbytes(tensor);) {
            const Run & run = runs[(random_bits() >> 8) % runs.size()];
            bytes.insert(bytes.end(), run.bytes.begin(), run.bytes.end());
            numbers.insert(numbers.end(), run.values.begin(), run.values.end());
        }
        allocate(tensor, layout);
        ggml_backend_tensor_set(tensor, bytes.data(), 0, ggml_nbytes(tensor));
    }

    ggml_tensor * noise(ggml_type type, int64_t width, int64_t rows, int64_t planes = 1, float low = -1, float high = 1) {
        auto * tensor = ggml_new_tensor_3d(context, type, width, rows, planes);
        fill(tensor, ggml_backend_dev_buffer_type(device), low, high);
        return tensor;
    }

    ggml_tensor * choices(int64_t tokens) {
        auto * tensor = ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, tokens);
        allocate(tensor, ggml_backend_dev_buffer_type(device));
        for (int64_t token = 0; token < tokens; token++) {
            static_cast<int32_t *>(tensor->data)[token] = token % EXPERTS;
        }
        return tensor;
    }

    Floats compute(ggml_tensor * node, bool by_reference_code = false) {
        auto * graph = ggml_new_graph_custom(context, 16, false);
        ggml_build_forward_expand(graph, node);
        ggml_backend_alloc_ctx_tensors(context, backend);
        function<void (*)(ggml_backend_t, bool)>("ggml_backend_cpu_set_use_ref")(backend, by_reference_code);
        if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) {
            throw std::runtime_error("It could not compute " + step + ".");
        }
        const auto * result = static_cast<const float *>(node->data);
        return { result, result + ggml_nelements(node) };
    }

    void compare(Floats errors, const Floats & expected, int64_t width) const {
        std::transform(errors.begin(), errors.end(), expected.begin(), errors.begin(), std::minus());
        for (size_t i = 0; i < expected.size(); i += width) {
            const double share = dot(&errors[i], &errors[i], width) / dot(&expected[i], &expected[i], width);
            if (!(std::sqrt(share) <= MOST_ERROR)) {  // true of NaN too
                throw std::runtime_error("Its results for " + step + " are wrong.");
            }
        }
    }

    std::map<ggml_tensor *, Floats> values;
    std::string                     step;
};

}  // namespace

// Prints how well a library suits this processor: 0 if it cannot run here.
KW_API void kw_print_score(const char * path) {
    void *     library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const auto score   = library ? reinterpret_cast<int (*)()>(dlsym(library, "ggml_backend_score")) : nullptr;
    std::printf("%d", score ? score() : library != nullptr);
}

// Prints what is wrong with a library, or nothing. `weight_types` has ggml's numbers, between spaces.
KW_API void kw_print_objection(const char * path, const char * threads, const char * weight_types) try {
    Check              check(path, std::stoi(threads));
    std::istringstream numbers(weight_types);
    for (int number; numbers >> number;) {
        const auto type = ggml_type(number);
        if (type == GGML_TYPE_F32 || ggml_get_type_traits(type)->to_float) {  // the others are not weights
            check.matrices(type, 1);
            check.matrices(type, EXPERTS);
        }
    }
    check.attention();
    check.norm_and_gate();
    check.recurrent_layers();
} catch (const std::runtime_error & objection) {
    std::fputs(objection.what(), stdout);
}
