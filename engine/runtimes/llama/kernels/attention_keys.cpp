// Finds the keys that a mask leaves visible, and reads K and V rows.
#include "attention.h"

#if KEEPWARM_SIMD

#define GGML_COMMON_DECL_CPP
#include "ggml-common.h"

namespace keepwarm {
namespace {

constexpr uint16_t HIDDEN = 0xfc00;  // minus infinity
constexpr int COLUMNS = 2 * LANES;

typedef uint16_t Columns __attribute__((vector_size(2 * COLUMNS)));

// Columns from `end` on read as hidden.
KEEPWARM_INLINE Columns load_mask(const uint16_t * row, int64_t first, int64_t end) {
    if (first + COLUMNS <= end) {
        return read<Columns>(row + first);
    }
    Columns tail = Columns{} + HIDDEN;
    memcpy(&tail, row + first, (end - first) * sizeof(uint16_t));
    return tail;
}

// A bit for each column that is not 0.
KEEPWARM_INLINE uint32_t nonzero(Columns x) {
#if KEEPWARM_AVX2
    const __m256i set = (__m256i) (x != 0);
    return _mm_movemask_epi8(
        _mm_packs_epi16(_mm256_castsi256_si128(set), _mm256_extracti128_si256(set, 1)));
#else
    return vaddvq_u16((Columns) (x != 0) & Columns{1, 2, 4, 8, 16, 32, 64, 128});
#endif
}

}  // namespace

Range visible_columns(const Attention & op, int64_t slice, int64_t token) {
    const uint16_t * row = op.mask_row(slice, token);
    if (!row) {
        return {0, op.columns};
    }
    const auto visible = [&](int64_t first) {
        return nonzero(load_mask(row, first, op.columns) ^ HIDDEN);
    };
    int64_t first = 0, last = (op.columns - 1) / COLUMNS * COLUMNS;
    while (last >= 0 && !visible(last)) {
        last -= COLUMNS;
    }
    if (last < 0) {
        return {0, 0};
    }
    while (!visible(first)) {
        first += COLUMNS;
    }
    return {first + __builtin_ctz(visible(first)), last + 32 - __builtin_clz(visible(last))};
}

KeyScan::KeyScan(const Attention & op, const AttentionTask & task) :
    op(op),
    task(task),
    mask(op.mask_row(task.slice, task.first_token)),
    cells(op.kv_rows ? row_at<const int32_t>(op.kv_rows, task.slice) : nullptr),
    k(row_at<const char>(op.k, 0, task.first_kv_head, task.slice / (op.q->ne[3] / op.k->ne[3]))),
    v(row_at<const char>(op.v, 0, task.first_kv_head, task.slice / (op.q->ne[3] / op.v->ne[3]))),
    next(task.columns.begin) {}

// Moves to the next group of columns that has a visible one.
bool KeyScan::advance() {
    const int64_t end = task.columns.end;
    for (; !visible && next < end; next += COLUMNS) {
        base = next;
        if (!mask) {
            visible = (1u << std::min<int64_t>(COLUMNS, end - base)) - 1;
            continue;
        }
        Columns any_visible = {}, any_bias = {};
        const auto note = [&](Columns entries) {
            any_visible |= entries ^ HIDDEN;
            any_bias |= entries;
        };
        const size_t stride = op.mask->nb[1] / sizeof(uint16_t);
        const uint16_t * const rows_end = mask + task.tokens * stride;
        if (base + COLUMNS <= end) {
            for (const uint16_t * row = mask; row < rows_end; row += stride) {
                __builtin_prefetch(row + base + 2 * TILE_KEYS, 0, 2);
                note(read<Columns>(row + base));
            }
        } else {
            for (const uint16_t * row = mask; row < rows_end; row += stride) {
                note(load_mask(row, base, end));
            }
        }
        visible = nonzero(any_visible);
        biased = nonzero(any_bias);
    }
    return visible;
}

void KeyScan::fill(KeyTile & tile, int limit) {
    const size_t k_stride = op.k->nb[1], v_stride = op.v->nb[1];
    int count = 0;
    uint32_t any_bias = 0;
    while (count < limit && advance()) {
        uint32_t left = visible;
        for (; left && count < limit; left &= left - 1) {
            const int64_t column = base + __builtin_ctz(left);
            const int64_t cell = cells ? cells[column] : column;
            if (cell >= 0) {
                tile.column[count] = column;
                tile.k[count] = k + cell * k_stride;
                tile.v[count++] = v + cell * v_stride;
            }
        }
        any_bias |= biased & (visible ^ left);
        visible = left;
    }
    tile.count = count;
    tile.plain = !any_bias;
    for (int i = count; i % 8 != 0; i++) {
        tile.column[i] = tile.column[count - 1];
        tile.k[i] = tile.k[count - 1];
        tile.v[i] = tile.v[count - 1];
    }
}

void row_to_floats(ggml_type type, const char * row, float * out, int size) {
    if (type == GGML_TYPE_F16) {
        for (int i = 0; i < size; i += LANES) {
            store(out + i, load((const uint16_t *) row + i));
        }
    } else if (type == GGML_TYPE_Q8_0) {
        for (int b = 0; b < size / QK8_0; b++) {
            const block_q8_0 & block = ((const block_q8_0 *) row)[b];
            const f32v scale = splat(from_half(block.d));
            KEEPWARM_UNROLL
            for (int i = 0; i < QK8_0; i += LANES) {
                store(out + b * QK8_0 + i, scale * load(block.qs + i));
            }
        }
    } else if (type == GGML_TYPE_F32) {
        memcpy(out, row, size * sizeof(float));
    } else {
        ggml_get_type_traits(type)->to_float(row, out, size);
    }
}

}  // namespace keepwarm

#endif
