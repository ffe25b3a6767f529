// Images and audio, through mtmd: how a file becomes chunks of a prompt, and a chunk's embeddings.
#include "bridge.h"

#include "json.h"
#include "mtmd-helper.h"
#include "mtmd.h"

#include <cstdio>
#include <vector>

// Python reads and writes these from another thread while a chunk is being encoded.
struct kw_encoding {
    int32_t layer;
    bool    is_cancelled;
};

// The graph pauses after each product with a layer's weights.
static bool watch(ggml_tensor * node, bool is_asking, void * state) {
    auto & encoding = *static_cast<kw_encoding *>(state);
    int    layer;
    if (node->op != GGML_OP_MUL_MAT || std::sscanf(node->src[0]->name, "%*c.blk.%d", &layer) != 1) {
        return !is_asking;
    }
    if (!is_asking) {
        __atomic_store_n(&encoding.layer, layer, __ATOMIC_RELAXED);
    }
    return is_asking || !__atomic_load_n(&encoding.is_cancelled, __ATOMIC_RELAXED);
}

// Without a `device`, it runs on the CPU.
KW_API mtmd_context * kw_projector_new(const char * path, const llama_model * model, ggml_backend_dev_t device,
                                       int threads, kw_encoding * encoding) {
    return guarded([&] {
        auto params              = mtmd_context_params_default();
        params.use_gpu           = device != nullptr;
        params.device            = device;
        params.n_threads         = threads;
        params.print_timings     = false;
        params.warmup            = false;
        params.cb_eval           = watch;
        params.cb_eval_user_data = encoding;
        return mtmd_init_from_file(path, model, params);
    });
}

// From its header. Negative if it is no audio that can be read.
KW_API float kw_audio_seconds(const unsigned char * file, size_t size) {
    mtmd_helper_media_meta meta;
    const bool is_known = !mtmd_helper_get_media_meta(file, size, mtmd_helper_init_opt_default(), &meta);
    return is_known && meta.type == MTMD_HELPER_MEDIA_TYPE_AUDIO ? meta.duration : -1;
}

static mtmd_input_chunks * split(const mtmd_context * projector, mtmd_bitmap * given) {
    const mtmd::bitmap_ptr  bitmap(given);
    mtmd::input_chunks_ptr  chunks(mtmd_input_chunks_init());
    const mtmd_input_part   part{ nullptr, given };
    const mtmd_input_part * parts = &part;
    return given && !mtmd_tokenize_from_parts(projector, chunks.get(), &parts, 1, false) ? chunks.release() : nullptr;
}

// Without `rgb`, the chunks can be described but not encoded.
KW_API mtmd_input_chunks * kw_image_chunks(const mtmd_context * projector, int width, int height,
                                           const unsigned char * rgb) {
    return guarded([&] { return split(projector, mtmd_bitmap_init(width, height, rgb)); });
}

KW_API mtmd_input_chunks * kw_audio_chunks(const mtmd_context * projector, const unsigned char * file, size_t size) {
    return guarded([&] {
        const auto options = mtmd_helper_init_opt_default();
        return split(projector, mtmd_helper_bitmap_init_from_buf(projector, file, size, false, options).bitmap);
    });
}

KW_API void kw_chunks_free(mtmd_input_chunks * chunks) {
    mtmd_input_chunks_free(chunks);
}

// M-RoPE's four positions for each row of an image that begins at `start`.
static common_json grid_of(const mtmd_image_tokens * image, size_t rows, llama_pos start) {
    auto grid = common_json::array();
    for (size_t row = 0; row < rows; row++) {
        const auto at = mtmd_image_tokens_get_decoder_pos(image, start, row);
        for (const int value : { at.t, at.y, at.x, at.z }) {
            grid.push_back(value);
        }
    }
    return grid;
}

KW_API const char * kw_chunks_describe(const mtmd_context * projector, const llama_model * model,
                                       const mtmd_input_chunks * chunks) {
    return guarded([&] {
        const auto rope     = llama_model_rope_type(model);
        const bool has_grid = rope == LLAMA_ROPE_TYPE_MROPE || rope == LLAMA_ROPE_TYPE_IMROPE;
        auto described = common_json::array();
        for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
            const auto * chunk = mtmd_input_chunks_get(chunks, i);
            size_t       count = mtmd_input_chunk_get_n_tokens(chunk);
            auto         facts = common_json::object();
            if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
                const llama_token * tokens = mtmd_input_chunk_get_tokens_text(chunk, &count);
                facts["text"]              = std::vector<llama_token>(tokens, tokens + count);
            } else {
                facts["rows"]      = int(count);
                facts["advance"]   = mtmd_input_chunk_get_n_pos(chunk);
                facts["is_causal"] = !mtmd_decode_use_non_causal(projector, chunk);
            }
            const auto * image = mtmd_input_chunk_get_tokens_image(chunk);
            if (image && has_grid) {
                facts["grid"]       = grid_of(image, count, 0);
                facts["grid_moved"] = grid_of(image, count, 1);
            }
            described.push_back(facts);
        }
        return hand_over(described.dump());
    });
}

// They are valid until the next call, and are nonsense if it was cancelled.
KW_API const float * kw_encode(mtmd_context * projector, const mtmd_input_chunks * chunks, int index) {
    return guarded([&]() -> const float * {
        const bool failed = mtmd_encode_chunk(projector, mtmd_input_chunks_get(chunks, index));
        return failed ? nullptr : mtmd_get_output_embd(projector);
    });
}
