// Running the model: one step, or a run of steps that each decode what the one before sampled.
#include "bridge.h"
#include "sampler.h"

#include "llama-batch.h"
#include "llama-context.h"
#include "llama-model.h"

#include <algorithm>
#include <future>
#include <stdexcept>
#include <utility>

struct kw_entry {
    int32_t sequence, start, count, outputs;
    int32_t lag;  // of RoPE's position behind the cell's, after an image with M-RoPE
};

// Whether the logits are computed on a device that can also pick the highest.
KW_API bool kw_can_shortlist(const llama_context * context, int longest) {
    const auto &           model  = context->get_model();
    const auto             device = model.dev_output();
    const int              size   = model.vocab.n_tokens();
    const ggml_context_ptr scratch(ggml_init({ 2 * ggml_tensor_overhead(), nullptr, true }));
    if (!device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU || size < 2 * longest) {
        return false;
    }
    return ggml_backend_dev_supports_op(
        device, ggml_top_k(scratch.get(), ggml_new_tensor_1d(scratch.get(), GGML_TYPE_F32, size), longest));
}

// For later steps. With 0, they give every logit.
KW_API void kw_use_shortlist(llama_context * context, int length) {
    const_cast<llama_cparams &>(context->get_cparams()).n_shortlist = length;
}

// `tokens` has those of each entry in turn. A GPU is still computing when this returns.
KW_API int kw_launch(llama_context * context, llama_batch_ext * batch, const kw_entry * entries, int count,
                     const llama_token * tokens) {
    llama_batch_ext_clear(batch);
    const bool lags = std::any_of(entries, entries + count, [](const kw_entry & entry) { return entry.lag; });
    for (const kw_entry * entry = entries; entry < entries + count; entry++) {
        for (int i = 0; i < entry->count; i++) {
            const llama_pos position = entry->start + i;
            const int       row      = llama_batch_ext_add_token(batch, entry->sequence, *tokens++);
            llama_batch_ext_set_pos(batch, row, &position);
            llama_batch_ext_set_output_logits(batch, row, i >= entry->count - entry->outputs);
            for (size_t axis = 0; lags && axis < batch->n_pos_per_embd; axis++) {
                batch->rope_pos.push_back(axis < 3 ? position - entry->lag : 0);
            }
        }
    }
    return llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
}

// The same for one entry of an image's or audio's rows. `grid` has M-RoPE's positions for each, or is null.
KW_API int kw_launch_embeddings(llama_context * context, llama_batch_ext * batch, const kw_entry * entry,
                                const float * embeddings, const llama_pos * grid, bool is_causal) {
    llama_batch_ext_clear(batch);
    const size_t width = batch->n_embd_inp, axes = batch->n_pos_per_embd;
    for (int i = 0; i < entry->count; i++) {
        const llama_pos at = entry->start + i, position[] = { at, at, at, at };
        const int       row = llama_batch_ext_add_embd(batch, entry->sequence, { embeddings + i * width, 1, width });
        llama_batch_ext_set_pos(batch, row, position);
        llama_batch_ext_set_output_logits(batch, row, i >= entry->count - entry->outputs);
        for (size_t axis = 0; axis < axes; axis++) {
            batch->rope_pos.push_back(grid ? grid[i * axes + axis] : at - entry->lag);
        }
    }
    const bool was_causal = llama_get_causal_attn(context);
    llama_set_causal_attn(context, is_causal && was_causal);
    const int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
    llama_set_causal_attn(context, was_causal);
    return status;
}

static void sample_all(llama_context * context, kw_sampler * const * samplers, int count, int threads,
                       llama_token * tokens) {
    constexpr int worth_a_thread = 1 << 16;  // logits

    const int                  listed = context->get_cparams().n_shortlist;
    std::vector<const float *> logits(count);
    for (int row = 0; row < count; row++) {
        logits[row] = llama_get_logits_ith(context, row);
    }
    threads = std::clamp(count * (listed ? listed : samplers[0]->vocabulary_size) / worth_a_thread, 1, std::min(count, threads));
    const auto sample_share = [&](int first) {
        for (int row = first; row < count; row += threads) {
            tokens[row] = samplers[row]->sample(logits[row], listed);
        }
    };
    std::vector<std::future<void>> others;
    for (int first = 1; first < threads; first++) {
        others.push_back(std::async(std::launch::async, sample_share, first));
    }
    sample_share(0);
}

// A step with one token for each of `entries` has been launched. Samples it and launches the next, for
// about `seconds`, or until a reply ends or fails or `*launches` are used up. Writes each step's `count`
// tokens, and gives the number of steps. `*launches` becomes the number made: if that is the same, the
// last step is in flight.
KW_API int kw_run(llama_context * context, llama_batch_ext * batch, kw_entry * entries, kw_sampler * const * samplers,
                  int count, int threads, double seconds, int * launches, llama_token * tokens) {
    return guarded([&] {
        const int64_t until = llama_time_us() + int64_t(seconds * 1e6);
        const int     most  = std::exchange(*launches, 0);
        for (int steps = 1;; steps++, tokens += count) {
            sample_all(context, samplers, count, threads, tokens);
            bool is_over = steps > most;
            for (int i = 0; i < count; i++) {
                is_over |= tokens[i] == LLAMA_TOKEN_NULL || samplers[i]->is_ending(tokens[i]);
                entries[i].start++;
            }
            if (is_over) {
                return steps;
            }
            if (const int status = kw_launch(context, batch, entries, count, tokens)) {
                throw std::runtime_error("a step failed with status " + std::to_string(status));
            }
            if (*launches = steps; llama_time_us() >= until) {
                return steps;
            }
        }
    });
}
