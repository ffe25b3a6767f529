// The short convolution before a recurrent layer. Its window has a row for each channel and a
// column for each token, the other way round from what comes before and after, so all three steps
// here are mostly transposes.
#include "kernels.h"

#if KEEPWARM_SIMD

namespace keepwarm {
namespace {

constexpr int TAPS = 4, SAVED = TAPS - 1;
constexpr int BAND = CACHE_LINE / sizeof(float);  // channels

// Calls work(sequence, first channel) for this thread's bands.
template <class Work>
void for_each_band(const Params & params, const ggml_tensor * window, Work work) {
    const Range mine = share_of(params, window->ne[1] / BAND);
    for (int64_t seq = 0; seq < window->ne[2]; seq++) {
        for (int64_t band = mine.begin; band < mine.end; band++) {
            work(seq, band * BAND);
        }
    }
}

bool is_window(const ggml_tensor * t) {
    return has_float_rows(t) && t->ne[1] % BAND == 0 && t->ne[3] == 1;
}

}  // namespace

bool conv_concat_supported(const ggml_tensor * node) {
    const ggml_tensor *saved = node->src[0], *fresh = node->src[1];
    return ggml_get_op_params_i32(node, 0) == 0 && is_window(node) && is_window(saved) &&
           saved->ne[0] == SAVED && fresh->type == GGML_TYPE_F32 && fresh->nb[1] == sizeof(float);
}

// Builds the window: the saved columns, then the new tokens.
void conv_concat(const Params & params, const ggml_tensor * node) {
    const ggml_tensor *saved = node->src[0], *fresh = node->src[1];
    const int64_t tokens = fresh->ne[0], width = node->nb[1] / sizeof(float);
    const size_t token_stride = fresh->nb[0];
    for_each_band(params, node, [&](int64_t seq, int64_t first) {
        const char * in = row_at<const char>(fresh, first, seq);
        float * out = row_at(node, first, seq);
        for (int c = 0; c < BAND; c++) {
            memcpy(out + c * width, row_at(saved, first + c, seq), SAVED * sizeof(float));
        }
        int64_t t = 0;
        for (; t + LANES <= tokens; t += LANES) {
            for (int c = 0; c < BAND; c += 4) {
                u32v channels[4];
                load_columns(in + t * token_stride + c * sizeof(float), token_stride, channels);
                KEEPWARM_UNROLL
                for (int i = 0; i < 4; i++) {
                    store(out + (c + i) * width + SAVED + t, (f32v) channels[i]);
                }
            }
        }
        for (; t < tokens; t++) {
            for (int c = 0; c < BAND; c++) {
                out[c * width + SAVED + t] = read<float>(in + t * token_stride + c * sizeof(float));
            }
        }
    });
}

bool conv_save_supported(const ggml_tensor * node) {
    const ggml_tensor * last = node->src[0];
    return is_window(last) && last->ne[0] == SAVED && has_float_rows(node) &&
           node->ne[0] == SAVED * last->ne[1] && node->ne[1] == last->ne[2];
}

// Saves the window's last columns for the next batch.
void conv_save(const Params & params, const ggml_tensor * node) {
    const ggml_tensor * last = node->src[0];
    const size_t stride = last->nb[1];
    for_each_band(params, last, [&](int64_t seq, int64_t first) {
        const char * in = row_at<const char>(last, first, seq);
        float * out = row_at(node, seq) + first * SAVED;
        for (int c = 0; c < BAND; c++) {
            memcpy(out + c * SAVED, in + c * stride, SAVED * sizeof(float));
        }
    });
}

bool conv_supported(const ggml_tensor * node) {
    return is_window(node->src[0]) && has_float_rows(node->src[1]) && node->src[1]->ne[0] == TAPS &&
           has_float_rows(node);
}

void conv(const Params & params, const ggml_tensor * node) {
    const ggml_tensor *window = node->src[0], *filter = node->src[1];
    const int64_t tokens = node->ne[1];
    const size_t stride = window->nb[1], token_stride = node->nb[1] / sizeof(float);
    for_each_band(params, window, [&](int64_t seq, int64_t first) {
        u32v taps[BAND / LANES][TAPS];
        for (int c = 0; c < BAND; c += LANES) {
            load_columns(row_at(filter, first + c), filter->nb[1], taps[c / LANES]);
        }
        const char * in = row_at<const char>(window, first, seq);
        float * out = row_at(node, 0, seq) + first;
        for (int64_t t = 0; t < tokens; t++) {
            KEEPWARM_UNROLL
            for (int c = 0; c < BAND; c += LANES) {
                u32v x[TAPS];
                load_columns(in + c * stride + t * sizeof(float), stride, x);
                f32v sum = {};
                KEEPWARM_UNROLL
                for (int i = 0; i < TAPS; i++) {
                    sum = fma((f32v) x[i], (f32v) taps[c / LANES][i], sum);
                }
                store(out + t * token_stride + c, sum);
            }
        }
    });
}

}  // namespace keepwarm

#endif
