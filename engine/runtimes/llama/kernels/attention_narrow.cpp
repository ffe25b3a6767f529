// Attention for a few rows, as in decode. Lanes run along the head, and F16 rows go from the cache
// straight into registers, so the time is close to that of reading them.
#include "attention.h"

#if KEEPWARM_SIMD

#include <cmath>

namespace keepwarm {
namespace {

constexpr int ROWS_AT_ONCE = 4;

// The K and V bytes of one tile, for all of a task's heads: this one and the next should both fit
// in L2.
constexpr int TILE_BYTES = 64 << 10;

// Prefetches the next tile, spread evenly over the work on this one. Its two halves of K and of V
// are fetched side by side, since a core reads four streams faster than one.
class Lookahead {
  public:
    // `span` is the bytes wanted from each row, and `work` the sum of all arguments to `advance`.
    Lookahead(const KeyTile & next, int span, int work) :
        next(next),
        half(round_up(next.count, 2) / 2),
        span(span),
        cost(std::max<int>(1, work / std::max<int>(1, half * ceil_div(span, CACHE_LINE)))) {}

    KEEPWARM_INLINE void advance(int work) {
        for (credit += work; credit > 0 && row < half; credit -= cost) {
            for (const char * p :
                 {next.k[row], next.v[row], next.k[row + half], next.v[row + half]}) {
                __builtin_prefetch(p + offset, 0, 2);
            }
            offset += CACHE_LINE;
            if (offset >= span) {
                offset = 0;
                row++;
            }
        }
    }

  private:
    const KeyTile & next;
    const int half, span, cost;
    int row = 0, offset = 0, credit = 0;
};

// One head's rows of K or V.
struct HeadRows {
    const char * const * rows;
    size_t offset;

    template <class T> KEEPWARM_INLINE const T * at(int key) const {
        return (const T *) (rows[key] + offset);
    }
};

// scores[r][key] = q[r] . k[key], for a multiple of LANES keys.
template <int Rows, class T>
void score(const float * q, size_t dk, HeadRows k, int keys, float * scores, Lookahead & ahead) {
    for (int first = 0; first < keys; first += LANES) {
        f32v unsummed[Rows][LANES];
        for (int i = 0; i < LANES; i += 2) {
            ahead.advance(2 * dk);
            const T *a = k.at<T>(first + i), *b = k.at<T>(first + i + 1);
            f32v sum[Rows][2] = {};
            for (size_t d = 0; d < dk; d += 2 * LANES) {
                KEEPWARM_UNROLL
                for (int half = 0; half < 2; half++) {
                    const size_t j = d + half * LANES;
                    const f32v ka = load(a + j), kb = load(b + j);
                    KEEPWARM_UNROLL
                    for (int r = 0; r < Rows; r++) {
                        f32v x = load(q + r * dk + j);
                        keep_in_register(x);
                        sum[r][0] = fma(x, ka, sum[r][0]);
                        sum[r][1] = fma(x, kb, sum[r][1]);
                    }
                }
            }
            KEEPWARM_UNROLL
            for (int r = 0; r < Rows; r++) {
                unsummed[r][i] = sum[r][0];
                unsummed[r][i + 1] = sum[r][1];
            }
        }
        KEEPWARM_UNROLL
        for (int r = 0; r < Rows; r++) {
            store(scores + r * TILE_KEYS + first, sums_of(unsummed[r]));
        }
    }
}

// values[r] = keep[r] * values[r] + the sum of weights[r][key] * v[key].
template <int Rows, class T>
void blend(const float * weights, const float * keep, HeadRows v, int keys, int dv, float * values,
           Lookahead & ahead) {
    for (int d = 0; d < dv; d += 2 * LANES) {
        f32v sum[Rows][2];
        KEEPWARM_UNROLL
        for (int r = 0; r < Rows; r++) {
            sum[r][0] = keep[r] * load(values + r * dv + d);
            sum[r][1] = keep[r] * load(values + r * dv + d + LANES);
        }
        for (int first = 0; first < keys; first += LANES) {
            ahead.advance(2 * LANES * LANES);
            KEEPWARM_UNROLL
            for (int i = 0; i < LANES; i++) {
                const T * row = v.at<T>(first + i) + d;
                const f32v a = load(row), b = load(row + LANES);
                KEEPWARM_UNROLL
                for (int r = 0; r < Rows; r++) {
                    const f32v weight = splat(weights[r * TILE_KEYS + first + i]);
                    sum[r][0] = fma(weight, a, sum[r][0]);
                    sum[r][1] = fma(weight, b, sum[r][1]);
                }
            }
        }
        KEEPWARM_UNROLL
        for (int r = 0; r < Rows; r++) {
            store(values + r * dv + d, sum[r][0]);
            store(values + r * dv + d + LANES, sum[r][1]);
        }
    }
}

template <class T>
constexpr decltype(&score<1, T>) SCORE[] = {score<1, T>, score<2, T>, score<3, T>, score<4, T>};
template <class T>
constexpr decltype(&blend<1, T>) BLEND[] = {blend<1, T>, blend<2, T>, blend<3, T>, blend<4, T>};

// Turns one row's scores into weights, and returns the factor for what was summed before.
float softmax_step(const Attention & op, const KeyTile & tile, const uint16_t * mask, int keys,
                   float * scores, float & peak, float & total) {
    for (int i = 0; op.softcap != 0 && i < keys; i += LANES) {
        store(scores + i, op.capped(load(scores + i)));
    }
    for (int i = 0; !tile.plain && i < tile.count; i++) {
        scores[i] += LOG2_E * from_half(mask[tile.column[i]]);
    }
    std::fill(scores + tile.count, scores + keys, -INFINITY);
    f32v highest = splat(peak), sum = {};
    for (int i = 0; i < keys; i += LANES) {
        highest = max(highest, load(scores + i));
    }
    const float new_peak = max_of(highest), keep = exp2(splat(peak - new_peak))[0];
    for (int i = 0; i < keys; i += LANES) {
        const f32v weight = exp2(load(scores + i) - new_peak);
        store(scores + i, weight);
        sum += weight;
    }
    peak = new_peak;
    total = keep * total + sum_of(sum);
    return keep;
}

// Rows of other types than F16 are read from float copies.
class HeadReader {
  public:
    explicit HeadReader(float * copies) : copies(copies) {}

    HeadRows read(const ggml_tensor * kv, const char * const * rows, int head, int keys) {
        if (kv->type == GGML_TYPE_F16) {
            return {rows, head * kv->nb[2]};
        }
        for (int i = 0; i < keys; i++) {
            float * copy = copies + i * kv->ne[0];
            row_to_floats(kv->type, rows[i] + head * kv->nb[2], copy, kv->ne[0]);
            copied_rows[i] = (const char *) copy;
        }
        return {copied_rows, 0};
    }

  private:
    float * copies;
    const char * copied_rows[TILE_KEYS];
};

}  // namespace

size_t narrow_scratch_floats(const Attention & op) {
    return MAX_ROWS * op.dk + TILE_KEYS * (MAX_NARROW_ROWS + std::max(op.dk, op.dv));
}

void attend_narrow(const Attention & op, const AttentionTask & task, float * scratch,
                   const Partial & out) {
    const int rows = task.rows_per_head(op), all_rows = task.rows(op);
    float * const scores = scratch;
    float * const q = scores + rows * TILE_KEYS;
    HeadReader reader(q + all_rows * op.dk);
    const auto * score_for = op.k->type == GGML_TYPE_F16 ? SCORE<uint16_t> : SCORE<float>;
    const auto * blend_for = op.v->type == GGML_TYPE_F16 ? BLEND<uint16_t> : BLEND<float>;
    const int span = task.kv_heads *
                     std::max(ggml_row_size(op.k->type, op.dk), ggml_row_size(op.v->type, op.dv));
    const int tile_keys = std::clamp(TILE_BYTES / (2 * span) / 16 * 16, 16, TILE_KEYS);

    for (int r = 0; r < all_rows; r++) {
        const float * query = task.query(op, r);
        for (int d = 0; d < op.dk; d += LANES) {
            store(q + r * op.dk + d, load(query + d) * op.scale);
        }
    }
    std::fill_n(out.peak, all_rows, NO_SCORE);
    std::fill_n(out.total, all_rows, 0.0f);
    std::fill_n(out.values, all_rows * op.dv, 0.0f);

    KeyScan scan(op, task);
    KeyTile tiles[2];
    scan.fill(tiles[0], tile_keys);
    for (int turn = 0; tiles[turn].count > 0; turn ^= 1) {
        const KeyTile & tile = tiles[turn];
        const int keys = round_up(tile.count, LANES);
        scan.fill(tiles[turn ^ 1], tile_keys);
        Lookahead ahead(tiles[turn ^ 1], span,
                        task.kv_heads * ceil_div(rows, ROWS_AT_ONCE) * keys * (op.dk + op.dv));

        for (int head = 0; head < task.kv_heads; head++) {
            const int first = head * rows;
            const HeadRows k = reader.read(op.k, tile.k, head, keys);
            for (int r = 0; r < rows; r += ROWS_AT_ONCE) {
                score_for[std::min(rows - r, ROWS_AT_ONCE) - 1](
                    q + (first + r) * op.dk, op.dk, k, keys, scores + r * TILE_KEYS, ahead);
            }
            float keep[MAX_NARROW_ROWS];
            for (int r = 0; r < rows; r++) {
                const uint16_t * mask =
                    tile.plain ? nullptr : op.mask_row(task.slice, task.token(op, r));
                keep[r] = softmax_step(op, tile, mask, keys, scores + r * TILE_KEYS,
                                       out.peak[first + r], out.total[first + r]);
            }
            const HeadRows v = reader.read(op.v, tile.v, head, keys);
            for (int r = 0; r < rows; r += ROWS_AT_ONCE) {
                blend_for[std::min(rows - r, ROWS_AT_ONCE) - 1](
                    scores + r * TILE_KEYS, keep + r, v, keys, op.dv,
                    out.values + (first + r) * op.dv, ahead);
            }
        }
    }
}

}  // namespace keepwarm

#endif
