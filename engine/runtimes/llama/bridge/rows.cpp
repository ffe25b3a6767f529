// The KV cache as rows. A row is all that the cache holds for one position: each layer's K, then
// its V. Rows are the same whatever the backend, the cells' order and V's transposition, and a run
// of them can be cut anywhere.
#include "bridge.h"
#include "strips.h"

#include "json.h"
#include "llama-batch.h"
#include "llama-context.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <typeinfo>
#include <vector>

// One cache's share of a row. A friend of llama_kv_cache.
class kv_rows {
  public:
    explicit kv_rows(llama_kv_cache * cache) : cache(*cache) {}

    // The caches of a memory whose rows we understand; none for any other.
    static std::vector<kv_rows> of(llama_memory_t memory) {
        if (!memory) {
            return {};
        }
        std::vector<kv_rows> parts;
        const auto &         type = typeid(*memory);
        if (type == typeid(llama_kv_cache)) {
            parts.emplace_back(static_cast<llama_kv_cache *>(memory));
        } else if (type == typeid(llama_kv_cache_iswa)) {
            parts.emplace_back(static_cast<llama_kv_cache_iswa *>(memory)->get_base());
            parts.emplace_back(static_cast<llama_kv_cache_iswa *>(memory)->get_swa());
        } else if (type == typeid(llama_memory_hybrid)) {
            parts.emplace_back(static_cast<llama_memory_hybrid *>(memory)->get_mem_attn());
        }
        const auto understood = [&](const kv_rows & part) {
            const auto window = part.cache.swa_type;
            return part.cache.n_stream == 1 && !part.cache.other &&
                   (window == LLAMA_SWA_TYPE_NONE ||
                    (window == LLAMA_SWA_TYPE_STANDARD && type != typeid(llama_memory_hybrid)));
        };
        return std::all_of(parts.begin(), parts.end(), understood) ? parts : std::vector<kv_rows>();
    }

    void add_devices(std::set<ggml_backend_dev_t> & devices) const {
        for (const auto & layer : cache.layers) {
            devices.insert(device_of(layer.k));
        }
    }

    size_t size() const {
        size_t bytes = 0;
        for (const auto & layer : cache.layers) {
            bytes += key_size(layer.k, layer.il) + value_size(layer.v, layer.il);
        }
        return bytes;
    }

    uint32_t window() const { return cache.swa_type == LLAMA_SWA_TYPE_NONE ? 0 : cache.n_swa; }

    std::string rotation() const { return std::to_string(cache.n_rot_k) + "/" + std::to_string(cache.n_rot_v); }

    void read(llama_seq_id sequence, llama_pos start, uint32_t count, char * rows, size_t stride,
              copy_queue * queue) const {
        const auto &          held = cache.v_cells[0].seq_pos_get(sequence);
        std::vector<uint32_t> cells;
        for (auto it = held.lower_bound({ start, 0 }); cells.size() < count; ++it) {
            if (it == held.end() || it->first != start + llama_pos(cells.size())) {
                throw std::runtime_error("the rows are no longer in memory");
            }
            cells.push_back(it->second);
        }
        for_strips(cells, rows, stride, [&](const strip & one) { one.to_rows(queue); });
    }

    void append(llama_seq_id sequence, llama_pos start, uint32_t count, const llama_token * tokens, char * rows,
                size_t stride, copy_queue * queue) {
        const llama_pos last = cache.seq_pos_max(sequence);
        if (window() && last < start - 1) {
            cache.seq_rm(sequence, -1, -1);  // the window has skipped ahead, and sees none of these
        } else if (last != start - 1) {
            throw std::runtime_error("the rows do not continue the sequence");
        }
        const uint32_t     axes       = cache.hparams.n_pos_per_embd();
        const llama_token  vocabulary = cache.model.vocab.n_tokens();
        llama_batch_allocr allocator(axes);
        llama_ubatch       batch = allocator.ubatch_reserve(count, 1);
        batch.seq_id_unq[0]      = sequence;
        for (uint32_t i = 0; i < count; i++) {
            for (uint32_t axis = 0; axis < axes; axis++) {
                batch.pos[axis * count + i] = start + i;
            }
            batch.token[i]    = tokens[i] < vocabulary ? tokens[i] : cache.hparams.ple_embd_token;  // an image's
            batch.n_seq_id[i] = 1;
            batch.seq_id[i]   = &sequence;
        }
        const auto slot = cache.find_slot(batch, false);
        if (slot.empty()) {
            throw std::runtime_error("the cache has no room for the rows");
        }
        cache.apply_ubatch(slot, batch);
        for_strips(slot.idxs[0], rows, stride, [&](const strip & one) { one.to_tensor(queue); });
    }

    // Not in a window, whose cells llama.cpp would never reuse once they were shared.
    void share(llama_seq_id source, llama_seq_id target, llama_pos length) {
        if (!window()) {
            cache.seq_rm(target, 0, length);
            cache.seq_cp(source, target, 0, length);
        }
    }

  private:
    llama_kv_cache & cache;

    size_t key_size(const ggml_tensor * k, uint32_t layer) const {
        return ggml_row_size(k->type, cache.hparams.n_embd_k_gqa(layer));
    }

    size_t value_size(const ggml_tensor * v, uint32_t layer) const {
        return v ? ggml_row_size(v->type, cache.hparams.n_embd_v_gqa(layer)) : 0;
    }

    template <typename Copy>
    void for_strips(const std::vector<uint32_t> & cells, char * rows, size_t stride, Copy copy) const {
        for (size_t first = 0, count; first < cells.size(); first += count) {
            for (count = 1; first + count < cells.size() && in_one_strip(cells[first + count - 1], cells[first + count]);) {
                count++;
            }
            char *     column = rows + first * stride;
            const auto next   = [&](ggml_tensor * tensor, size_t origin, size_t size) {
                copy(strip{ tensor, origin, size, &cells[first], count, column, stride });
                column += size;
            };
            for (const auto & layer : cache.layers) {
                const size_t key = key_size(layer.k, layer.il), value = value_size(layer.v, layer.il);
                next(layer.k, 0, key);
                if (value && cache.v_trans) {
                    const size_t element = ggml_type_size(layer.v->type);
                    for (size_t i = 0; i < value / element; i++) {
                        next(layer.v, i * cache.get_size() * element, element);
                    }
                } else if (value) {
                    next(layer.v, 0, value);
                }
            }
        }
    }
};

static size_t row_size(const std::vector<kv_rows> & parts) {
    size_t bytes = 0;
    for (const auto & part : parts) {
        bytes += part.size();
    }
    return bytes;
}

KW_API const char * kw_kv_cache_spec(llama_context * context) {
    return guarded([&] {
        const auto   memory = llama_get_memory(context);
        const auto   parts  = kv_rows::of(memory);
        const auto & model  = *llama_get_model(context);
        uint32_t     window = 0;
        std::string  rotation;
        for (const auto & part : parts) {
            window = std::max(window, part.window());
            rotation += part.rotation() + " ";
        }
        const bool long_rope = llama_n_ctx_seq(context) > model.hparams.n_ctx_orig_yarn &&
                               std::any_of(model.layers.begin(), model.layers.end(),
                                           [](const auto & layer) { return layer.rope_long != nullptr; });
        return hand_over(common_json({
            { "row_size", row_size(parts) },
            { "window", window },
            { "checkpoints", parts.empty() || typeid(*memory) == typeid(llama_memory_hybrid) },
            { "rotation", rotation },
            { "long_rope", long_rope },
            { "state_version", LLAMA_STATE_SEQ_VERSION },
        }).dump());
    });
}

// With a queue, the copy may still be running on return: see kw_finish_copies.
KW_API bool kw_export_rows(llama_context * context, copy_queue * queue, int sequence, int start, int count,
                           char * rows) {
    return guarded([&] {
        if (queue) {
            queue->follow(context->get_sched());
        } else {
            llama_synchronize(context);
        }
        const auto   parts  = kv_rows::of(llama_get_memory(context));
        const size_t stride = row_size(parts);
        for (const auto & part : parts) {
            part.read(sequence, start, count, rows, stride, queue);
            rows += part.size();
        }
        return true;
    });
}

// Appends rows to a sequence that will be `length` long. Windows take only what they can then see.
KW_API bool kw_import_rows(llama_context * context, copy_queue * queue, int sequence, int start, int count,
                           const llama_token * tokens, char * rows, int length) {
    return guarded([&] {
        llama_synchronize(context);
        auto         parts  = kv_rows::of(llama_get_memory(context));
        const size_t stride = row_size(parts);
        for (auto & part : parts) {
            const int unseen = part.window() ? std::clamp(length - int(part.window()) - start, 0, count) : 0;
            if (unseen < count) {
                part.append(sequence, start + unseen, count - unseen, tokens + unseen, rows + unseen * stride, stride,
                            queue);
            }
            rows += part.size();
        }
        return true;
    });
}

KW_API void kw_share_rows(llama_context * context, int source, int target, int length) {
    for (auto & part : kv_rows::of(llama_get_memory(context))) {
        part.share(source, target, length);
    }
}

// Null unless the cache is on GPUs that can copy while they compute.
KW_API copy_queue * kw_copy_queue_new(llama_context * context) {
    return guarded([&] {
        std::set<ggml_backend_dev_t> devices;
        for (const auto & part : kv_rows::of(llama_get_memory(context))) {
            part.add_devices(devices);
        }
        return copy_queue::open(devices);
    });
}

// Memory that the queue's devices copy to and from directly. It is never freed.
KW_API void * kw_pinned_buffer(const copy_queue * queue, size_t size) {
    return guarded([&] { return queue->pinned_buffer(size); });
}

// From any thread.
KW_API void kw_finish_copies(const copy_queue * queue) {
    queue->finish();
}
