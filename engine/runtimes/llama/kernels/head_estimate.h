// The approximate head's cheap pass: an estimate of every token's logit, up to a shared constant.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "head_codes.h"
#include "keepwarm_head.h"
#include "simd-mappings.h"

namespace keepwarm::head {

constexpr int DIRECTIONS = 16;
constexpr float CODE_MIDDLE = 1.5f;

// Follows a panel's codes. Half-precision floats, a column for each row.
struct Factors {
    uint16_t scale[PANEL_ROWS];
    uint16_t along[DIRECTIONS][PANEL_ROWS];
};

// A hidden state, but for its 8-bit inputs.
struct Query {
    float along[DIRECTIONS];
    float scale;   // of the inputs
    float middle;  // their dot product with the middle of the codes' range
};

inline void hadamard(float * x) {
    for (int span = 1; span < BLOCK; span *= 2) {
        for (int first = 0; first < BLOCK; first += 2 * span) {
            for (int i = first; i < first + span; i++) {
                const float a = x[i], b = x[i + span];
                x[i] = a + b;
                x[i + span] = a - b;
            }
        }
    }
}

inline Query make_query(const keepwarm_head & head, const float * state, int8_t * inputs) {
    const int width = head.weights->ne[0];
    std::vector<float> rest(width);
    std::transform(state, state + width, head.balance, rest.begin(), std::multiplies());

    Query query;
    for (int k = 0; k < DIRECTIONS; k++) {
        const float * direction = head.directions + k * width;
        const float along = std::inner_product(rest.begin(), rest.end(), direction, 0.0f);
        for (int i = 0; i < width; i++) {
            rest[i] -= along * direction[i];
        }
        query.along[k] = along;
    }
    for (int block = 0; block < width; block += BLOCK) {
        hadamard(&rest[block]);
    }

    float peak = 1e-30f;
    for (const float x : rest) {
        peak = std::max(peak, std::abs(x));
    }
    for (int i = 0; i < width; i++) {
        inputs[i] = (int8_t) std::lrint(rest[i] * (127 / peak));
    }
    query.scale = peak / 127 / std::sqrt(float(BLOCK));
    query.middle = CODE_MIDDLE * std::accumulate(inputs, inputs + width, 0);
    return query;
}

// Writes the estimates of a panel's rows.
#if KEEPWARM_SIMD
KEEPWARM_INLINE void combine(const Factors & factors, const Query & query, const Dots & dots,
                             float * out) {
    for (int r = 0; r < PANEL_ROWS; r += LANES) {
        const f32v rest = (to_float(read<i32v>(dots + r)) - query.middle) * query.scale;
        f32v sums[4] = {rest * load(factors.scale + r)};
        KEEPWARM_UNROLL
        for (int k = 0; k < DIRECTIONS; k++) {
            sums[k % 4] = fma(load(factors.along[k] + r), splat(query.along[k]), sums[k % 4]);
        }
        store(out + r, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
}
#else
inline void combine(const Factors & factors, const Query & query, const Dots & dots, float * out) {
    for (int r = 0; r < PANEL_ROWS; r++) {
        out[r] = (dots[r] - query.middle) * query.scale * GGML_CPU_FP16_TO_FP32(factors.scale[r]);
        for (int k = 0; k < DIRECTIONS; k++) {
            out[r] += GGML_CPU_FP16_TO_FP32(factors.along[k][r]) * query.along[k];
        }
    }
}
#endif

// Writes out[token * the vocabulary + row] for the rows of the panels from `begin` to `end`.
template <int Tokens>
void estimate(const keepwarm_head & head, int64_t begin, int64_t end, const Query * queries,
              const int8_t * inputs, float * out) {
    const int64_t width = head.weights->ne[0], vocabulary = head.weights->ne[1];
    const size_t code_bytes = width / CHUNK_COLUMNS * CHUNK_BYTES;
    for (int64_t panel = begin; panel < end; panel++) {
        const uint8_t * codes = head.panels + panel * (code_bytes + sizeof(Factors));
        const Factors & factors = *(const Factors *) (codes + code_bytes);
        const int64_t row = panel * PANEL_ROWS;
        for (size_t line = 0; line < sizeof(Factors); line += 64) {
            __builtin_prefetch(codes + code_bytes + LOOKAHEAD + line);
        }
        Dots products[Tokens];
        dots<Tokens>(codes, inputs, width, products);
        for (int t = 0; t < Tokens; t++) {
            if (row + PANEL_ROWS <= vocabulary) {
                combine(factors, queries[t], products[t], out + t * vocabulary + row);
            } else {
                float padded[PANEL_ROWS];
                combine(factors, queries[t], products[t], padded);
                std::copy_n(padded, vocabulary - row, out + t * vocabulary + row);
            }
        }
    }
}

}  // namespace keepwarm::head
