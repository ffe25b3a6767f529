// Copies between rows in host memory and the cells of one KV tensor, wherever that tensor lies.
#pragma once

#include "ggml-backend.h"

#include <cstdint>
#include <map>
#include <set>
#include <vector>

ggml_backend_dev_t device_of(const ggml_tensor * tensor);

// A second stream on each GPU, so that rows are copied while the next step computes.
class copy_queue {
  public:
    static copy_queue * open(const std::set<ggml_backend_dev_t> & devices);

    ggml_backend_t stream_for(const ggml_tensor * tensor) const;
    void *         pinned_buffer(size_t size) const;
    void           follow(ggml_backend_sched_t steps) const;  // later copies wait for its work so far
    void           finish() const;

  private:
    std::map<ggml_backend_dev_t, ggml_backend_event_t> events;
    std::map<ggml_backend_dev_t, ggml_backend_t> streams;
};

// Whether two cells, one after the other in a sequence, are near enough to be copied together.
inline bool in_one_strip(uint32_t cell, uint32_t next) {
    constexpr uint32_t widest_gap = 64;
    return cell < next && next - cell <= widest_gap;
}

// One tensor's part of some rows. Its pieces lie at ascending `cells` there, and `stride` apart here.
struct strip {
    ggml_tensor *    tensor;
    size_t           origin, size;  // where cell 0's piece would be, and the bytes in a piece
    const uint32_t * cells;
    size_t           count;
    char *           rows;
    size_t           stride;

    void to_rows(const copy_queue * queue) const;
    void to_tensor(const copy_queue * queue) const;

  private:
    template <typename Copy> bool enqueue(const copy_queue * queue, Copy copy_2d) const;

    size_t run_length(size_t first) const;
    size_t offset(size_t i = 0) const { return origin + cells[i] * size; }
    size_t staged_size() const;
    char * piece(std::vector<char> & staged, size_t i) const;
};
