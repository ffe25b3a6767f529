// What the two attention kernels share.
//
// A task is a few tokens of one sequence, some K/V heads, and a range of mask columns. Its rows are
// the queries of those tokens for all the heads that share those K/V heads, so each K and V row is
// read once for all of them. Scores are kept in base 2.
#pragma once

#include "kernels.h"

#if KEEPWARM_SIMD

#include <cfloat>

namespace keepwarm {

constexpr int MAX_ROWS = 192;
constexpr int MAX_NARROW_ROWS = 16;
constexpr int TILE_KEYS = 64;

// The running maximum before any key is seen. It is finite so that subtracting it never makes a
// NaN.
constexpr float NO_SCORE = -FLT_MAX / 2;

struct Attention {
    const ggml_tensor *q, *k, *v, *mask, *sinks, *kv_rows;
    int64_t columns;
    int dk, dv;
    int group;    // query heads for each K/V head
    float scale;  // of the queries
    float softcap;

    explicit Attention(const ggml_tensor * node);

    const uint16_t * mask_row(int64_t slice, int64_t token) const {
        return mask ? row_at<const uint16_t>(mask, token, 0, slice % mask->ne[3]) : nullptr;
    }

    // Turns a scaled dot product into a score.
    KEEPWARM_INLINE f32v capped(f32v x) const {
        return softcap * LOG2_E * (times_sigmoid(splat(2), x + x) - 1.0f);
    }
};

// Rows are ordered by K/V head, then token, then query head.
struct AttentionTask {
    int64_t slice, first_token;
    int tokens;
    Range columns;
    int first_kv_head = 0, kv_heads = 1;

    int rows_per_head(const Attention & op) const { return tokens * op.group; }
    int rows(const Attention & op) const { return kv_heads * rows_per_head(op); }
    bool narrow(const Attention & op) const { return rows_per_head(op) <= MAX_NARROW_ROWS; }
    int64_t token(const Attention & op, int row) const {
        return first_token + row / op.group % tokens;
    }
    int64_t head(const Attention & op, int row) const {
        return (first_kv_head + row / rows_per_head(op)) * op.group + row % op.group;
    }
    const float * query(const Attention & op, int row) const {
        return row_at(op.q, token(op, row), head(op, row), slice);
    }
};

// A softmax over some of the keys, not yet divided by its sum.
struct Partial {
    float * peak;    // [rows] the highest score
    float * total;   // [rows] the sum of 2^(score - peak)
    float * values;  // [rows][dv] the sum of 2^(score - peak) * V
};

// Keys that at least one token of a task may see, with the rows of its first K/V head. The last key
// is repeated up to a multiple of 8.
struct KeyTile {
    int count;
    bool plain;  // the mask is 0 for every token and key
    int32_t column[TILE_KEYS];
    const char * k[TILE_KEYS];
    const char * v[TILE_KEYS];
};

// Gathers a task's visible keys. Cells of other sequences, of the future or outside the window are
// never read.
class KeyScan {
  public:
    KeyScan(const Attention & op, const AttentionTask & task);
    void fill(KeyTile & tile, int limit = TILE_KEYS);  // with count 0 at the end

  private:
    bool advance();

    const Attention & op;
    const AttentionTask & task;
    const uint16_t * mask;
    const int32_t * cells;
    const char * k;
    const char * v;
    int64_t base = 0, next;            // the first column of this group of columns, and of the next
    uint32_t visible = 0, biased = 0;  // a bit for each column of the group
};

// From a token's first visible column to just past its last.
Range visible_columns(const Attention & op, int64_t slice, int64_t token);

// Converts a K or V row of any type.
void row_to_floats(ggml_type type, const char * row, float * out, int size);

// For up to MAX_NARROW_ROWS rows a K/V head: decode.
size_t narrow_scratch_floats(const Attention & op);
void attend_narrow(const Attention & op, const AttentionTask & task, float * scratch,
                   const Partial & out);

// For up to MAX_ROWS rows of one K/V head: prefill.
size_t wide_scratch_floats(const Attention & op);
void attend_wide(const Attention & op, const AttentionTask & task, float * scratch,
                 const Partial & out);

}  // namespace keepwarm

#endif
