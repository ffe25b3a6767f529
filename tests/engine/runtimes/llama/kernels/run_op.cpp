// Runs one small ggml graph with seeded inputs, on the CPU or on `device`, and writes its results to
// stdout as floats. On stderr it names the instruction sets that the CPU backend was compiled for.
//
//     run_op graph=GRAPH [NAME=VALUE ...]
//
// Every input ends at an unreadable page, so a kernel that reads or writes past one crashes.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml.h"

void compute_emulated(ggml_cgraph * graph, int threads);  // in emulated_amx.cpp

namespace {

using Tensors = std::vector<ggml_tensor *>;

std::map<std::string, std::string> options;
std::mt19937 rng;
ggml_context * ctx;

std::string text(const char * name, const char * fallback) {
    return options.count(name) ? options[name] : fallback;
}
float real(const char * name, float fallback = 0) {
    return options.count(name) ? std::stof(options[name]) : fallback;
}
int64_t number(const char * name, int fallback = 0) { return real(name, fallback); }

ggml_type type(const char * name, const char * fallback) {
    for (int t = 0; t < GGML_TYPE_COUNT; t++) {
        if (text(name, fallback) == ggml_type_name((ggml_type) t)) {
            return (ggml_type) t;
        }
    }
    GGML_ABORT("unknown type");
}

ggml_tensor * guarded(ggml_type type, std::vector<int64_t> shape) {
    ggml_tensor * t = ggml_new_tensor(ctx, type, shape.size(), shape.data());
    const size_t page = sysconf(_SC_PAGESIZE), size = GGML_PAD(ggml_nbytes(t), page);
    char * memory = (char *) mmap(nullptr, size + page, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    GGML_ASSERT(memory != MAP_FAILED && mprotect(memory + size, page, PROT_NONE) == 0);
    ggml_backend_tensor_alloc(ggml_backend_cpu_buffer_from_ptr(memory, size), t,
                              memory + size - ggml_nbytes(t));
    return t;
}

ggml_tensor * filled(ggml_type type, std::vector<int64_t> shape,
                     const std::function<float(int64_t)> & value) {
    ggml_tensor * t = guarded(type, shape);
    std::vector<float> values(ggml_nelements(t));
    for (size_t i = 0; i < values.size(); i++) {
        values[i] = value(i);
    }
    ggml_quantize_chunk(type, values.data(), t->data, 0, ggml_nrows(t), t->ne[0], nullptr);
    return t;
}

ggml_tensor * noise(ggml_type type, std::vector<int64_t> shape, float low = -1, float high = 1) {
    return filled(type, shape, [=](int64_t) { return low + (high - low) * (rng() * 0x1p-32f); });
}

ggml_tensor * noise(std::vector<int64_t> shape, float low = -1, float high = 1) {
    return noise(GGML_TYPE_F32, shape, low, high);
}

ggml_tensor * integers(std::vector<int64_t> shape, const std::vector<int32_t> & values) {
    ggml_tensor * t = guarded(GGML_TYPE_I32, shape);
    memcpy(t->data, values.data(), ggml_nbytes(t));
    return t;
}

// Rows with a gap after each.
ggml_tensor * strided(int64_t width, int64_t rows, int64_t planes, float size = 1) {
    ggml_tensor * whole = noise({width + number("gap", 3), rows, planes}, -size, size);
    return ggml_view_3d(ctx, whole, width, rows, planes, whole->nb[1], whole->nb[2],
                        number("gap", 3) * sizeof(float));
}

// As llama.cpp would load these weights: repacked for ggml's kernels, if it has any for them.
ggml_tensor * repacked(ggml_tensor * weights) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    const auto layouts = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    ggml_tensor * x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, weights->ne[0]);
    for (ggml_backend_buffer_type_t * layout = layouts(cpu); *layout; layout++) {
        ggml_tensor * copy = ggml_dup_tensor(ctx, weights);
        ggml_backend_buffer_t buffer =
            ggml_backend_buft_alloc_buffer(*layout, ggml_backend_buft_get_alloc_size(*layout, copy));
        ggml_backend_tensor_alloc(buffer, copy, ggml_backend_buffer_get_base(buffer));
        if (ggml_backend_dev_supports_op(cpu, ggml_mul_mat(ctx, copy, x))) {
            ggml_backend_tensor_set(copy, weights->data, 0, ggml_nbytes(copy));
            return copy;
        }
    }
    return weights;
}

// With `widen`, the floats that the weights stand for, by which ggml multiplies without rounding.
ggml_tensor * random_weights(std::vector<int64_t> shape) {
    ggml_tensor * weights = noise(type("type", ""), shape);
    if (!number("widen")) {
        return weights;
    }
    ggml_tensor * wide = guarded(GGML_TYPE_F32, shape);
    ggml_get_type_traits(weights->type)
        ->to_float(weights->data, (float *) wide->data, ggml_nelements(wide));
    return wide;
}

Tensors matmul() {
    const int64_t width = number("width"), rows = number("rows"), tokens = number("tokens"),
                  planes = number("planes", 1);
    const std::string inputs = text("inputs", "noise");
    if (inputs == "extreme") {
        // Whole blocks at either end of their range, which is where 16-bit sums would overflow.
        const auto weight = [=](int64_t i) {
            return (i / width % 2 ? 1 : -1) * (i % 16 == 0 && i / width % 4 < 2 ? -1.f : 1.f);
        };
        const auto input = [=](int64_t i) { return i / width % 2 ? 1.f : -1.f; };
        return {ggml_mul_mat(ctx, filled(type("type", ""), {width, rows}, weight),
                             filled(GGML_TYPE_F32, {width, tokens}, input))};
    }
    ggml_tensor * weights = random_weights({width, rows});
    if (number("repack")) {
        weights = repacked(weights);
    }
    ggml_tensor * x = strided(width, tokens, planes, inputs == "zero" ? 0 : 1);
    ggml_tensor * out = ggml_mul_mat(ctx, weights, x);
    if (number("bias")) {
        out = ggml_add(ctx, out, noise({rows, tokens}));
    }
    if (number("gated")) {
        out = ggml_swiglu_split(ctx, ggml_mul_mat(ctx, random_weights({width, rows}), x), out);
    }
    return {out};
}

// Each token chooses `used` of the experts. They share its activations, unless `apart`.
Tensors experts() {
    const int64_t width = number("width"), tokens = number("tokens"), count = number("experts"),
                  used = number("used");
    ggml_tensor * weights = random_weights({width, number("rows"), count});
    std::vector<int32_t> ranks(count * tokens);
    std::mt19937 router;  // its own, so that a token's choice does not depend on the batch
    for (auto token = ranks.begin(); token != ranks.end(); token += count) {
        std::iota(token, token + count, 0);
        std::shuffle(token + number("favourites"), token + count, router);
        if (number("unchosen") && router() % number("unchosen") == 0) {
            *token = -1;
        }
    }
    ggml_tensor * ranking = integers({count, tokens}, ranks);
    ggml_tensor * choices = ggml_view_2d(ctx, ranking, used, tokens, ranking->nb[1], 0);
    ggml_tensor * x = strided(width, number("apart") ? used : 1, tokens);
    ggml_tensor * out = ggml_mul_mat_id(ctx, weights, x, choices);
    if (number("gated")) {
        ggml_tensor * gate = random_weights({width, number("rows"), count});
        out = ggml_swiglu_split(ctx, ggml_mul_mat_id(ctx, gate, x, choices), out);
    }
    return {out};
}

// The tokens are the last `tokens` of `cells` positions.
float mask_entry(const std::string & kind, int64_t token, int64_t tokens, int64_t cell,
                 int64_t cells) {
    const int64_t age = cells - tokens + token - cell;
    if (kind == "window")
        return age >= 0 && age < 37 ? 0 : -INFINITY;
    if (kind == "ring")
        return (age + cells / 2 + cells) % cells < cells * 3 / 4 ? 0 : -INFINITY;
    if (kind == "sequences")
        return age >= 0 && (cell < 5 || cell / 3 % 3 == std::min<int64_t>(token, 2)) ? 0
                                                                                     : -INFINITY;
    if (kind == "bias")
        return age >= 0 ? -0.25f * (age % 7) : -INFINITY;
    if (kind == "blind")
        return age >= 0 && token % 2 ? 0 : -INFINITY;
    return age >= 0 ? 0 : -INFINITY;
}

Tensors attention() {
    const int64_t dk = number("dk", 64), dv = number("dv", dk), heads = number("heads", 6),
                  kv_heads = number("kv_heads", 2);
    const int64_t tokens = number("tokens", 1), cells = number("cells", 203),
                  slices = number("slices", 1);
    const bool listed = number("kv_rows");
    const int64_t pool = listed ? cells * slices : cells, padding = listed ? 21 : 0,
                  columns = cells + padding;
    const auto by_head = [](ggml_tensor * t) { return ggml_permute(ctx, t, 0, 2, 1, 3); };
    const float sharpness = real("sharpness", 4);
    ggml_tensor * q = by_head(noise({dk, heads, tokens, slices}, -sharpness, sharpness));
    ggml_tensor * k = by_head(noise(type("k", "f16"), {dk, kv_heads, pool, listed ? 1 : slices}));
    ggml_tensor * v = by_head(noise(type("v", "f16"), {dv, kv_heads, pool, listed ? 1 : slices}));

    const std::string kind = text("mask", "causal");
    ggml_tensor * mask =
        kind == "none"
            ? nullptr
            : filled(GGML_TYPE_F16, {columns, tokens, 1, slices}, [&](int64_t i) {
                  return i % columns < cells
                             ? mask_entry(kind, i / columns % tokens, tokens, i % columns, cells)
                             : -INFINITY;
              });
    const float scale = 1 / sqrtf(dk);
    ggml_tensor * out;
    if (listed) {
        std::vector<int32_t> rows(columns * slices, -1);
        for (int64_t i = 0; i < pool; i++) {
            rows[i % slices * columns + i / slices] = pool - 1 - i;
        }
        out = ggml_flash_attn_ext_rows(ctx, q, k, v, mask, integers({columns, slices}, rows), scale,
                                       0, real("softcap"));
    } else {
        out = ggml_flash_attn_ext(ctx, q, k, v, mask, scale, real("alibi"), real("softcap"));
    }
    if (number("sinks")) {
        ggml_flash_attn_ext_add_sinks(out, noise({heads}, 0, 6));
    }
    return {out};
}

// As llama.cpp builds it: gather each sequence's state from the cache, update it, and copy it back.
Tensors delta_net() {
    const int64_t size = number("size", 128), heads = number("heads", 2),
                  tokens = number("tokens", 1);
    const int64_t seqs = number("seqs", 1), snapshots = number("snapshots", 1),
                  state_size = size * size * heads;
    const int64_t key_heads = number("key_heads", heads), outputs = size * heads * tokens * seqs;
    ggml_tensor * cache = noise({state_size, seqs + 2});
    std::vector<int32_t> cells(seqs);
    std::iota(cells.begin(), cells.end(), 1);
    if (number("moved")) {
        std::rotate(cells.begin(), cells.begin() + 1, cells.end());
        cells[0] = 0;
    }
    ggml_tensor * gathered = ggml_get_rows(ctx, cache, integers({seqs}, cells));
    ggml_tensor * state = ggml_reshape_4d(ctx, gathered, size, size, heads, seqs);
    const float unit = 1 / sqrtf(size);
    ggml_tensor *q = noise({size, key_heads, tokens, seqs}, -unit, unit),
                *k = noise({size, key_heads, tokens, seqs}, -unit, unit);
    ggml_tensor * v = noise({size, heads, tokens, seqs});
    ggml_tensor *gate = noise({number("gates", 1), heads, tokens, seqs}, -0.2f, 0),
                *beta = noise({1, heads, tokens, seqs}, 0, 1);
    ggml_tensor * out = ggml_gated_delta_net(ctx, q, k, v, gate, beta, state, snapshots);

    ggml_tensor * updated = ggml_view_1d(ctx, out, state_size * seqs, outputs * sizeof(float));
    Tensors results = {ggml_cpy(
        ctx, updated, ggml_view_2d(ctx, cache, state_size, seqs, cache->nb[1], cache->nb[1]))};
    results.push_back(ggml_scale(ctx, ggml_view_1d(ctx, out, outputs, 0), 10));
    results.push_back(ggml_dup(ctx, cache));
    const std::string also = text("also_read", "");
    if (!also.empty()) {
        results.push_back(ggml_dup(ctx, also == "old_state"   ? state
                                        : also == "new_state" ? updated
                                                              : out));
    }
    return results;
}

// As llama.cpp builds it: the saved columns go before the new ones, and the last ones are saved
// again.
Tensors conv() {
    const int64_t channels = number("channels"), tokens = number("tokens"),
                  seqs = number("seqs", 1), taps = number("taps", 4);
    ggml_tensor * saved = noise({taps - 1, channels, seqs});
    ggml_tensor * window =
        ggml_concat(ctx, saved, ggml_transpose(ctx, strided(channels, tokens, seqs)), 0);
    ggml_tensor * last = ggml_view_3d(ctx, window, taps - 1, channels, seqs, window->nb[1],
                                      window->nb[2], tokens * sizeof(float));
    return {ggml_cpy(ctx, last, noise({(taps - 1) * channels, seqs})),
            ggml_ssm_conv(ctx, window, noise({taps, channels}))};
}

Tensors glu() {
    const ggml_glu_op op = text("op", "") == "geglu" ? GGML_GLU_OP_GEGLU : GGML_GLU_OP_SWIGLU;
    const int64_t width = number("width"), rows = number("rows");
    ggml_tensor * gate = noise({width, rows, 2}, -real("size", 6), real("size", 6));
    return {options.count("swapped") ? ggml_glu(ctx, gate, op, number("swapped"))
                                     : ggml_glu_split(ctx, gate, noise({width, rows, 2}), op)};
}

Tensors rms_norm() {
    const int64_t width = number("width"), rows = number("rows");
    ggml_tensor * out = ggml_rms_norm(ctx, strided(width, rows, 2, real("size", 1)), 1e-6f);
    const int64_t weight_rows = number("weight_rows");
    return {weight_rows ? ggml_mul(ctx, out, noise({width, weight_rows})) : out};
}

const std::map<std::string, Tensors (*)()> GRAPHS = {
    {"matmul", matmul}, {"attention", attention}, {"delta_net", delta_net}, {"conv", conv},
    {"glu", glu},       {"rms_norm", rms_norm},   {"experts", experts},
};

// Moves the inputs to that device, all of whose tensors then have memory of their own.
ggml_backend_t move_to(const std::string & device) {
    ggml_backend_t backend = ggml_backend_init_by_name(device.c_str(), nullptr);
    GGML_ASSERT(backend);
    std::map<ggml_tensor *, const void *> inputs;
    for (ggml_tensor * t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t)) {
        if (t->data && !t->view_src) {
            inputs[t] = t->data;
        }
        t->data = t->buffer = nullptr;
    }
    GGML_ASSERT(ggml_backend_alloc_ctx_tensors(ctx, backend));
    for (const auto & [t, data] : inputs) {
        ggml_backend_tensor_set(t, data, 0, ggml_nbytes(t));
    }
    return backend;
}

}  // namespace

int main(int argc, char ** argv) {
    for (int i = 1; i < argc; i++) {
        const char * equals = strchr(argv[i], '=');
        options[std::string(argv[i], equals - argv[i])] = equals + 1;
    }
    if (ggml_backend_reg_count() == 0) {
        ggml_backend_load_all_from_path(text("backends", ".").c_str());
    }
    ggml_backend_t backend = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
    const auto set_threads = (ggml_backend_set_n_threads_t) ggml_backend_reg_get_proc_address(
        registry, "ggml_backend_set_n_threads");
    set_threads(backend, number("threads", 1));
    if (const int size = number("pool", 0)) {
        const auto create = (decltype(&ggml_threadpool_new)) ggml_backend_reg_get_proc_address(
            registry, "ggml_threadpool_new");
        const auto use = (decltype(&ggml_backend_cpu_set_threadpool))
            ggml_backend_reg_get_proc_address(registry, "ggml_backend_cpu_set_threadpool");
        ggml_threadpool_params params = ggml_threadpool_params_default(size);
        use(backend, create(&params));
    }
    const auto features = (ggml_backend_get_features_t) ggml_backend_reg_get_proc_address(
        registry, "ggml_backend_get_features");
    for (const ggml_backend_feature * feature = features(registry); feature->name; feature++) {
        fprintf(stderr, "cpu feature: %s\n", feature->name);
    }

    ctx = ggml_init({256 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true});
    ggml_cgraph * graph = ggml_new_graph(ctx);
    const Tensors results = GRAPHS.at(text("graph", ""))();
    for (ggml_tensor * result : results) {
        ggml_set_output(result);
        ggml_build_forward_expand(graph, result);
    }
    if (options.count("device")) {
        backend = move_to(options["device"]);
    }
    GGML_ASSERT(ggml_gallocr_alloc_graph(
        ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph));
#ifdef EMULATED_AMX
    compute_emulated(graph, number("threads", 1));
#else
    GGML_ASSERT(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
#endif
    for (const ggml_tensor * result : results) {
        GGML_ASSERT(result->type == GGML_TYPE_F32 && ggml_is_contiguous(result));
        std::vector<float> values(ggml_nelements(result));
        ggml_backend_tensor_get(result, values.data(), 0, ggml_nbytes(result));
        fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
}
