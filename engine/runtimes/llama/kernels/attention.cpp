// Flash attention: cuts the work into tasks, and turns their partial results into the output.
#include "attention.h"
#include "keepwarm_kernels.h"

#if KEEPWARM_SIMD

#include <cmath>
#include <vector>

namespace keepwarm {

Attention::Attention(const ggml_tensor * node) :
    q(node->src[0]),
    k(node->src[1]),
    v(node->src[2]),
    mask(node->src[3]),
    sinks(node->src[4]),
    kv_rows(node->src[5]),
    columns(kv_rows ? kv_rows->ne[0] : k->ne[1]),
    dk(k->ne[0]),
    dv(v->ne[0]),
    group(q->ne[2] / k->ne[2]),
    scale(ggml_get_op_params_f32(node, 0)),
    softcap(ggml_get_op_params_f32(node, 2)) {
    scale *= softcap != 0 ? 1 / softcap : LOG2_E;
}

namespace {

// With fewer tasks than this, the keys are split as well.
constexpr int TASKS_PER_THREAD = 3;
constexpr int MAX_SPLITS = 64;
constexpr int MIN_SPLIT_KEYS = 16;

// Cuts the batch into runs of tokens that see much the same keys. A token that cannot see the last
// key of the one before it belongs to another sequence, and sharing a task with it would only add
// masked work.
std::vector<AttentionTask> token_runs(const Attention & op) {
    const int64_t tokens = op.q->ne[1];
    const int64_t longest = ceil_div(tokens, ceil_div(tokens, MAX_ROWS / op.group));
    std::vector<AttentionTask> runs;
    for (int64_t slice = 0; slice < op.q->ne[3]; slice++) {
        Range before = {};
        for (int64_t token = 0; token < tokens; token++) {
            const Range seen = visible_columns(op, slice, token);
            const uint16_t * mask = op.mask_row(slice, token);
            const bool follows =
                before.end > 0 && (!mask || from_half(mask[before.end - 1]) != -INFINITY);
            if (follows && runs.back().tokens < longest) {
                AttentionTask & run = runs.back();
                run.tokens++;
                run.columns = {std::min(run.columns.begin, seen.begin),
                               std::max(run.columns.end, seen.end)};
            } else {
                runs.push_back({slice, token, 1, seen});
            }
            before = seen;
        }
    }
    return runs;
}

// A narrow (decode) task is memory-bound, so it takes all the K/V heads it can: their rows are
// adjacent in the cache.
std::vector<AttentionTask> plan_tasks(const Attention & op) {
    std::vector<AttentionTask> tasks;
    for (AttentionTask task : token_runs(op)) {
        const int kv_heads = op.k->ne[2];
        const int step = task.narrow(op) ? MAX_ROWS / task.rows_per_head(op) : 1;
        for (; task.first_kv_head < kv_heads; task.first_kv_head += step) {
            task.kv_heads = std::min(step, kv_heads - task.first_kv_head);
            tasks.push_back(task);
        }
    }
    std::reverse(tasks.begin(), tasks.end());  // later tokens see more keys, so start with them
    return tasks;
}

// Into how many ranges to cut each task's keys: few enough for the partial results to fit in
// Layout.
int64_t count_splits(const std::vector<AttentionTask> & tasks, int threads) {
    const int64_t count = tasks.size();
    if (threads == 1 || count >= TASKS_PER_THREAD * threads) {
        return 1;
    }
    int64_t widest = 0;
    for (const AttentionTask & task : tasks) {
        widest = std::max(widest, task.columns.end - task.columns.begin);
    }
    const int64_t wanted = ceil_div(TASKS_PER_THREAD * threads, count);
    const int64_t splits =
        std::clamp<int64_t>(widest / (4 * TILE_KEYS), std::min<int64_t>(wanted, threads), wanted);
    const int64_t even = splits * count % threads == 0 ? splits : splits + 1;
    return std::clamp<int64_t>(widest / MIN_SPLIT_KEYS, 1, std::min<int64_t>(even, MAX_SPLITS));
}

// The work area holds each thread's scratch, then the partial results: one for each thread, or when
// the keys are split, one for each task.
struct Layout {
    int64_t rows, scratch_floats, partial_floats, threads;

    Layout(const Attention & op, int threads) :
        rows(std::min<int64_t>(MAX_ROWS, op.q->ne[1] * op.q->ne[2])),
        scratch_floats(round_up(std::max(narrow_scratch_floats(op),
                                         rows > MAX_NARROW_ROWS ? wide_scratch_floats(op) : 0),
                                16)),
        partial_floats(round_up(rows * (op.dv + 2), 16)),
        threads(threads) {}

    size_t bytes() const {
        return sizeof(float) * threads * (scratch_floats + 3 * TASKS_PER_THREAD * partial_floats);
    }

    Partial partial(float * area, int64_t index) const {
        float * p = area + threads * scratch_floats + index * partial_floats;
        return {p + partial_floats - 2 * rows, p + partial_floats - rows, p};
    }
};

void write_row(const Attention & op, const AttentionTask & task, int row, const Partial * parts,
               int count, const ggml_tensor * node) {
    const int64_t head = task.head(op, row);
    const float sink = op.sinks ? ((const float *) op.sinks->data)[head] * LOG2_E : -INFINITY;
    float peak = sink;
    for (int i = 0; i < count; i++) {
        peak = std::max(peak, parts[i].peak[row]);
    }
    float weights[MAX_SPLITS], total = op.sinks ? exp2f(sink - peak) : 0;
    for (int i = 0; i < count; i++) {
        weights[i] = exp2f(parts[i].peak[row] - peak);
        total += weights[i] * parts[i].total[row];
    }
    const float norm = total == 0 ? 0 : 1 / total;
    float * out = row_at(node, head, task.token(op, row), task.slice);
    for (int d = 0; d < op.dv; d += LANES) {
        f32v sum = {};
        for (int i = 0; i < count; i++) {
            sum = fma(splat(weights[i]), load(parts[i].values + row * op.dv + d), sum);
        }
        store(out + d, sum * norm);
    }
}

bool readable(const ggml_tensor * kv) {
    const bool converts = kv->type == GGML_TYPE_F32 || ggml_get_type_traits(kv->type)->to_float;
    return converts && kv->nb[0] == ggml_type_size(kv->type) && kv->ne[0] % 16 == 0;
}

}  // namespace

bool attention_supported(const ggml_tensor * node) {
    const Attention op(node);
    const bool alibi = ggml_get_op_params_f32(node, 1) != 0;
    const bool shared_mask = !op.mask || (op.mask->type == GGML_TYPE_F16 && op.mask->ne[2] == 1);
    return has_float_rows(op.q) && has_float_rows(node) && readable(op.k) && readable(op.v) &&
           op.k->ne[2] == op.v->ne[2] && op.group <= MAX_ROWS && op.columns > 0 && shared_mask &&
           !alibi;
}

size_t attention_work_size(const ggml_tensor * node, int n_threads) {
    return Layout(Attention(node), n_threads).bytes();
}

void attention(const Params & params, const ggml_tensor * node) {
    const Attention op(node);
    // The split decides the rounding, so it must not follow the count of threads that are at work.
    const int threads = ggml_threadpool_size(params.threadpool);
    const Layout layout(op, threads);
    float * const area = (float *) work_area(params);

    // Every thread works out the same plan, which is cheaper than sharing it.
    const std::vector<AttentionTask> plan = plan_tasks(op);
    const int64_t tasks = plan.size(), splits = count_splits(plan, threads);

    for_each_task(params, tasks * splits, [&](int64_t i) {
        AttentionTask task = plan[i % tasks];
        const auto [begin, end] = task.columns;
        const int64_t split = i / tasks;
        task.columns = {begin + (end - begin) * split / splits,
                        begin + (end - begin) * (split + 1) / splits};
        const Partial part = layout.partial(area, splits == 1 ? params.ith : i);
        const auto kernel = task.narrow(op) ? attend_narrow : attend_wide;
        kernel(op, task, area + params.ith * layout.scratch_floats, part);
        for (int row = 0; splits == 1 && row < task.rows(op); row++) {
            write_row(op, task, row, &part, 1, node);
        }
    });
    if (splits == 1) {
        return;
    }

    ggml_barrier(params.threadpool);
    for (int64_t i = 0; i < tasks; i++) {
        const AttentionTask & task = plan[i];
        Partial parts[MAX_SPLITS];
        for (int64_t split = 0; split < splits; split++) {
            parts[split] = layout.partial(area, split * tasks + i);
        }
        const Range mine = share_of(params, task.rows(op));
        for (int64_t row = mine.begin; row < mine.end; row++) {
            write_row(op, task, row, parts, splits, node);
        }
    }
}

}  // namespace keepwarm

#endif
