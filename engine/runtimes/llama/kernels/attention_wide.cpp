// Attention for many rows, as in prefill. Each lane is a row, so K and V need no transposing and
// the softmax needs no sum across lanes. A tile of keys is converted once, and every strip of rows
// then passes over it.
#include "attention.h"

#if KEEPWARM_SIMD

#include "attention_products.h"

namespace keepwarm {
namespace {

constexpr int STRIP_VECTORS = 3, STRIP_ROWS = STRIP_VECTORS * LANES;
constexpr int AT_ONCE = 4;
static_assert(MAX_ROWS % STRIP_ROWS == 0);

typedef f32v Line[STRIP_VECTORS];  // one number for each row of a strip

struct Strip {
    Line & peak;
    Line & total;
    Line & q_unit;
    Line * q;       // [dk / PER_WORD]
    Line * values;  // [dv]

    static int lines(const Attention & op) { return 3 + op.dk / PER_WORD + op.dv; }
    Strip(const Attention & op, Line * first) :
        peak(first[0]),
        total(first[1]),
        q_unit(first[2]),
        q(first + 3),
        values(q + op.dk / PER_WORD) {}
};

// The K and V rows of a tile, packed.
struct PackedTile {
    float * k;        // [key][dk]
    float * v;        // [key / PER_WORD][dv]
    float * k_units;  // [key]
    float * v_units;  // [dv]

    static size_t floats(const Attention & op) { return TILE_KEYS * (op.dk + op.dv + 1) + op.dv; }
    PackedTile(const Attention & op, float * at) :
        k(at),
        v(k + TILE_KEYS * op.dk),
        k_units(v + TILE_KEYS * op.dv),
        v_units(k_units + TILE_KEYS) {}

    void fill(const Attention & op, const KeyTile & tile) const {
        const int keys = round_up(tile.count, AT_ONCE);
        for (int i = 0; i < keys; i++) {
            row_to_floats(op.k->type, tile.k[i], k + i * op.dk, op.dk);
            row_to_floats(op.v->type, tile.v[i], v + i * op.dv, op.dv);
        }
        for (int i = 0; i < keys; i++) {
            k_units[i] = pack_row(k + i * op.dk, op.dk);
        }
        for (int d = 0; d < op.dv; d += LANES) {
            store(v_units + d, pack_values(v + d, op.dv, keys));
        }
    }
};

// Calls use(i, j, the sum over n of a[i * across + n * along] * b[n][j]).
template <int Vectors, class Use>
KEEPWARM_INLINE void multiply(const float * a, size_t across, size_t along, const Line * b,
                              int count, Use use) {
    Sum sum[AT_ONCE][Vectors] = {};
    for (const Line * end = b + count; b < end; b++, a += along) {
        f32v line[Vectors];
        KEEPWARM_UNROLL
        for (int j = 0; j < Vectors; j++) {
            line[j] = (*b)[j];
            if (j < 2) {  // AVX2 has no register for a third
                keep_in_register(line[j]);
            }
        }
        KEEPWARM_UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const f32v x = splat(a[i * across]);
            KEEPWARM_UNROLL
            for (int j = 0; j < Vectors; j++) {
                sum[i][j] = multiply_add(x, line[j], sum[i][j]);
            }
        }
    }
    KEEPWARM_UNROLL
    for (int i = 0; i < AT_ONCE * Vectors; i++) {
        use(i / Vectors, i % Vectors, as_float(sum[i / Vectors][i % Vectors]));
    }
}

void add_mask(const Attention & op, const AttentionTask & task, const KeyTile & tile, int first_row,
              Line * scores) {
    const int end = std::min(STRIP_ROWS, task.rows(op) - first_row);
    for (int row = 0; row < end;) {
        const int64_t token = task.token(op, first_row + row);
        const uint16_t * mask = op.mask_row(task.slice, token);
        const int token_end =
            std::min<int>(end, (token - task.first_token + 1) * op.group - first_row);
        for (int key = 0; key < tile.count; key++) {
            if (const uint16_t entry = mask[tile.column[key]]) {
                const float bias = LOG2_E * from_half(entry);
                KEEPWARM_UNROLL_BY(1)
                for (int r = row; r < token_end; r++) {
                    ((float *) scores[key])[r] += bias;
                }
            }
        }
        row = token_end;
    }
}

template <int Vectors>
void attend_strip(const Attention & op, const AttentionTask & task, const KeyTile & tile,
                  const PackedTile packed, int first_row, const Strip strip) {
    const int dk = op.dk, dv = op.dv, keys = round_up(tile.count, AT_ONCE);
    Line scores[TILE_KEYS];
    for (int key = 0; key < keys; key += AT_ONCE) {
        const auto set_score = [&](int i, int j, f32v sum) {
            scores[key + i][j] = sum * strip.q_unit[j] * packed.k_units[key + i];
        };
        multiply<Vectors>(packed.k + key * dk, dk, 1, strip.q, dk / PER_WORD, set_score);
    }
    for (int i = 0; op.softcap != 0 && i < tile.count * Vectors; i++) {
        scores[i / Vectors][i % Vectors] = op.capped(scores[i / Vectors][i % Vectors]);
    }
    if (!tile.plain) {
        add_mask(op, task, tile, first_row, scores);
    }
    for (int key = tile.count; key < keys; key++) {
        std::fill_n(scores[key], Vectors, splat(-INFINITY));
    }

    Line peak, total = {}, keep, weight_unit;
    std::copy_n(strip.peak, Vectors, peak);
    for (int key = 0; key < keys; key++) {
        KEEPWARM_UNROLL
        for (int j = 0; j < Vectors; j++) {
            peak[j] = max(peak[j], scores[key][j]);
        }
    }
    for (int key = 0; key < keys; key++) {
        KEEPWARM_UNROLL
        for (int j = 0; j < Vectors; j++) {
            total[j] += scores[key][j] = exp2(scores[key][j] - peak[j]);
        }
    }
    KEEPWARM_UNROLL
    for (int j = 0; j < Vectors; j++) {
        weight_unit[j] = pack_weights(&scores[0][0] + j, STRIP_VECTORS, keys, total[j]);
        keep[j] = exp2(strip.peak[j] - peak[j]);
        strip.peak[j] = peak[j];
        strip.total[j] = fma(keep[j], strip.total[j], total[j]);
    }

    for (int d = 0; d < dv; d += AT_ONCE) {
        const auto add_value = [&](int i, int j, f32v sum) {
            f32v & value = strip.values[d + i][j];
            value = fma(sum * weight_unit[j], splat(packed.v_units[d + i]), keep[j] * value);
        };
        multiply<Vectors>(packed.v + d, 1, dv, scores, keys / PER_WORD, add_value);
    }
}

float & lane(Line & line, int row) { return ((float *) line)[row % STRIP_ROWS]; }

}  // namespace

size_t wide_scratch_floats(const Attention & op) {
    return PackedTile::floats(op) + MAX_ROWS * Strip::lines(op);
}

void attend_wide(const Attention & op, const AttentionTask & task, float * scratch,
                 const Partial & out) {
    const int rows = task.rows(op), dk = op.dk, dv = op.dv;
    const PackedTile packed(op, scratch);
    Line * const strips = (Line *) (scratch + PackedTile::floats(op));
    const auto strip_of = [&](int row) {
        return Strip(op, strips + row / STRIP_ROWS * Strip::lines(op));
    };

    memset(strips, 0, ceil_div(rows, STRIP_ROWS) * Strip::lines(op) * sizeof(Line));
    for (int r = 0; r < rows; r++) {
        const Strip strip = strip_of(r);
        float * const query = packed.k;  // free until the first tile
        memcpy(query, task.query(op, r), dk * sizeof(float));
        lane(strip.q_unit, r) = pack_row(query, dk) * op.scale;
        lane(strip.peak, r) = NO_SCORE;
        for (int d = 0; d < dk / PER_WORD; d++) {
            lane(strip.q[d], r) = query[d];
        }
    }

    const size_t k_bytes = ggml_row_size(op.k->type, dk), v_bytes = ggml_row_size(op.v->type, dv);
    KeyScan scan(op, task);
    KeyTile tiles[2];
    scan.fill(tiles[0]);
    for (int turn = 0; tiles[turn].count > 0; turn ^= 1) {
        KeyTile &tile = tiles[turn], &next = tiles[turn ^ 1];
        scan.fill(next);
        packed.fill(op, tile);
        for (int r = 0, fetched = 0; r < rows; r += STRIP_ROWS) {
            for (; fetched < next.count && fetched * rows < (r + STRIP_ROWS) * next.count;
                 fetched++) {
                prefetch(next.k[fetched], k_bytes);
                prefetch(next.v[fetched], v_bytes);
            }
            const auto kernel = rows - r > 2 * LANES ? attend_strip<3>
                                : rows - r > LANES   ? attend_strip<2>
                                                     : attend_strip<1>;
            kernel(op, task, tile, packed, r, strip_of(r));
        }
    }

    for (int r = 0; r < rows; r++) {
        const Strip strip = strip_of(r);
        out.peak[r] = lane(strip.peak, r);
        out.total[r] = lane(strip.total, r);
        for (int d = 0; d < dv; d++) {
            out.values[r * dv + d] = lane(strip.values[d], r);
        }
    }
}

}  // namespace keepwarm

#endif
