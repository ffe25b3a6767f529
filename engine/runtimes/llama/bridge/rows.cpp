// The KV cache as rows. A row is all that the cache holds for one position: each layer's K, then
// its V. Rows are the same whatever the backend, the cells' order and V's transposition, and a run
// of them can be cut anywhere.
#include "bridge.h"

#include "json.h"
#include "llama-batch.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <typeinfo>
#include <vector>

namespace {

// One tensor's part of some rows. Its pieces lie at ascending `cells` there, and `stride` apart here.
struct strip {
    ggml_tensor *    tensor;
    size_t           origin, size;  // where cell 0's piece would be, and the bytes in a piece
    const uint32_t * cells;
    size_t           count;
    char *           rows;
    size_t           stride;

    void to_rows() const {
        std::vector<char> staged(staged_size());
        if (!staged.empty()) {
            ggml_backend_tensor_get(tensor, staged.data(), offset(), staged.size());
        }
        for (size_t i = 0; i < count; i++) {
            std::memcpy(rows + i * stride, piece(staged, i), size);
        }
    }

    void to_tensor() const {
        std::vector<char> staged(staged_size());
        if (staged.size() > count * size) {  // other sequences' cells lie between ours
            ggml_backend_tensor_get(tensor, staged.data(), offset(), staged.size());
        }
        for (size_t i = 0; i < count; i++) {
            std::memcpy(piece(staged, i), rows + i * stride, size);
        }
        if (!staged.empty()) {
            ggml_backend_tensor_set(tensor, staged.data(), offset(), staged.size());
        }
    }

    size_t offset() const { return origin + cells[0] * size; }

    // A transfer costs far more than its bytes, so a device's cells cross in one, gaps and all.
    size_t staged_size() const {
        return ggml_backend_buffer_is_host(tensor->buffer) ? 0 : (cells[count - 1] - cells[0] + 1) * size;
    }

    char * piece(std::vector<char> & staged, size_t i) const {
        char * first = staged.empty() ? static_cast<char *>(tensor->data) + offset() : staged.data();
        return first + (cells[i] - cells[0]) * size;
    }
};

bool in_one_strip(uint32_t cell, uint32_t next) {
    constexpr uint32_t widest_gap = 64;
    return cell < next && next - cell <= widest_gap;
}

}  // namespace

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

    size_t size() const {
        size_t bytes = 0;
        for (const auto & layer : cache.layers) {
            bytes += key_size(layer.k, layer.il) + value_size(layer.v, layer.il);
        }
        return bytes;
    }

    uint32_t window() const { return cache.swa_type == LLAMA_SWA_TYPE_NONE ? 0 : cache.n_swa; }

    std::string rotation() const { return std::to_string(cache.n_rot_k) + "/" + std::to_string(cache.n_rot_v); }

    void read(llama_seq_id sequence, llama_pos start, uint32_t count, char * rows, size_t stride) const {
        const auto &          held = cache.v_cells[0].seq_pos_get(sequence);
        std::vector<uint32_t> cells;
        for (auto it = held.lower_bound({ start, 0 }); cells.size() < count; ++it) {
            if (it == held.end() || it->first != start + llama_pos(cells.size())) {
                throw std::runtime_error("the rows are no longer in memory");
            }
            cells.push_back(it->second);
        }
        for_strips(cells, rows, stride, &strip::to_rows);
    }

    void append(llama_seq_id sequence, llama_pos start, uint32_t count, const llama_token * tokens, char * rows,
                size_t stride) {
        const llama_pos last = cache.seq_pos_max(sequence);
        if (last != start - 1 && !(last < 0 && window())) {
            throw std::runtime_error("the rows do not continue the sequence");
        }
        const uint32_t     axes = cache.hparams.n_pos_per_embd();
        llama_batch_allocr allocator(axes);
        llama_ubatch       batch = allocator.ubatch_reserve(count, 1);
        batch.seq_id_unq[0]      = sequence;
        for (uint32_t i = 0; i < count; i++) {
            for (uint32_t axis = 0; axis < axes; axis++) {
                batch.pos[axis * count + i] = start + i;
            }
            batch.token[i]    = tokens[i];
            batch.n_seq_id[i] = 1;
            batch.seq_id[i]   = &sequence;
        }
        const auto slot = cache.find_slot(batch, false);
        if (slot.empty()) {
            throw std::runtime_error("the cache has no room for the rows");
        }
        cache.apply_ubatch(slot, batch);
        for_strips(slot.idxs[0], rows, stride, &strip::to_tensor);
    }

  private:
    llama_kv_cache & cache;

    size_t key_size(const ggml_tensor * k, uint32_t layer) const {
        return ggml_row_size(k->type, cache.hparams.n_embd_k_gqa(layer));
    }

    size_t value_size(const ggml_tensor * v, uint32_t layer) const {
        return v ? ggml_row_size(v->type, cache.hparams.n_embd_v_gqa(layer)) : 0;
    }

    void for_strips(const std::vector<uint32_t> & cells, char * rows, size_t stride, void (strip::*copy)() const) const {
        for (size_t first = 0, count; first < cells.size(); first += count) {
            for (count = 1; first + count < cells.size() && in_one_strip(cells[first + count - 1], cells[first + count]);) {
                count++;
            }
            char *     column = rows + first * stride;
            const auto next   = [&](ggml_tensor * tensor, size_t origin, size_t size) {
                (strip{ tensor, origin, size, &cells[first], count, column, stride }.*copy)();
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

KW_API const char * kw_memory_layout(llama_context * context) {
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

KW_API bool kw_export_rows(llama_context * context, int sequence, int start, int count, char * rows) {
    return guarded([&] {
        llama_synchronize(context);
        const auto   parts  = kv_rows::of(llama_get_memory(context));
        const size_t stride = row_size(parts);
        for (const auto & part : parts) {
            part.read(sequence, start, count, rows, stride);
            rows += part.size();
        }
        return true;
    });
}

// Appends rows to a sequence that will be `length` long. Windows take only what they can then see.
KW_API bool kw_import_rows(llama_context * context, int sequence, int start, int count, const llama_token * tokens,
                           char * rows, int length) {
    return guarded([&] {
        llama_synchronize(context);
        auto         parts  = kv_rows::of(llama_get_memory(context));
        const size_t stride = row_size(parts);
        for (auto & part : parts) {
            const int unseen = part.window() ? std::clamp(length - int(part.window()) - start, 0, count) : 0;
            if (unseen < count) {
                part.append(sequence, start + unseen, count - unseen, tokens + unseen, rows + unseen * stride, stride);
            }
            rows += part.size();
        }
        return true;
    });
}
