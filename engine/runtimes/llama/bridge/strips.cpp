#include "strips.h"

#include <cstring>
#include <string>

#include <sys/mman.h>
#include <unistd.h>

ggml_backend_dev_t device_of(const ggml_tensor * tensor) {
    return ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer));
}

copy_queue * copy_queue::open(const std::set<ggml_backend_dev_t> & devices) {
    copy_queue queue;
    for (const auto device : devices) {
        if (!device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) {
            continue;
        }
        // Other backends do not promise that a second thread may wait for a stream.
        const bool is_cuda = std::string(ggml_backend_reg_name(ggml_backend_dev_backend_reg(device))) == "CUDA";
        if (!is_cuda || !ggml_backend_dev_host_buffer_type(device) ||
            !(queue.events[device] = ggml_backend_event_new(device)) ||
            !(queue.streams[device] = ggml_backend_dev_init(device, nullptr))) {
            return nullptr;
        }
    }
    queue.finish();  // creates the streams, which threads would otherwise race to do
    return queue.streams.empty() ? nullptr : new copy_queue(queue);
}

void copy_queue::follow(ggml_backend_sched_t steps) const {
    for (int i = 0; i < ggml_backend_sched_get_n_backends(steps); i++) {
        const auto backend = ggml_backend_sched_get_backend(steps, i);
        if (const auto found = events.find(ggml_backend_get_device(backend)); found != events.end()) {
            ggml_backend_event_record(found->second, backend);
            ggml_backend_event_wait(streams.at(found->first), found->second);
        }
    }
}

ggml_backend_t copy_queue::stream_for(const ggml_tensor * tensor) const {
    const auto found = streams.find(device_of(tensor));
    return found == streams.end() || ggml_backend_buffer_is_host(tensor->buffer) ? nullptr : found->second;
}

void * copy_queue::pinned_buffer(size_t size) const {
    const auto buffer = ggml_backend_buft_alloc_buffer(ggml_backend_dev_host_buffer_type(streams.begin()->first), size);
    return buffer ? ggml_backend_buffer_get_base(buffer) : nullptr;
}

void copy_queue::finish() const {
    for (const auto & [device, stream] : streams) {
        ggml_backend_synchronize(stream);
    }
}

// How many cells from `first` on are evenly spaced, as they are when sequences decode together.
size_t strip::run_length(size_t first) const {
    size_t end = first + 1;
    while (end < count && cells[end] - cells[end - 1] == cells[first + 1] - cells[first]) {
        end++;
    }
    return end - first;
}

// One strided copy for each run of cells. False if the runs are too short for that to pay.
template <typename Copy> bool strip::enqueue(const copy_queue * queue, Copy copy_2d) const {
    constexpr size_t shortest_mean_run = 8;
    constexpr size_t cost_of_a_copy    = 32 << 10;  // in staged bytes

    const auto stream = queue ? queue->stream_for(tensor) : nullptr;
    if (!stream) {
        return false;
    }
    size_t runs = 0;
    for (size_t first = 0; first < count; first += run_length(first)) {
        runs++;
    }
    if (runs > 2 + count / shortest_mean_run && runs * cost_of_a_copy > staged_size()) {
        queue->finish();  // a staged copy must follow the last step and the queued copies
        return false;
    }
    for (size_t first = 0, length; first < count; first += length) {
        length = run_length(first);
        copy_2d(stream, tensor, rows + first * stride, offset(first), size, length,
                length > 1 ? offset(first + 1) - offset(first) : size, stride);
    }
    return true;
}

void strip::to_rows(const copy_queue * queue) const {
    if (enqueue(queue, ggml_backend_tensor_get_2d_async)) {
        return;
    }
    std::vector<char> staged(staged_size());
    if (!staged.empty()) {
        ggml_backend_tensor_get(tensor, staged.data(), offset(), staged.size());
    }
    for (size_t i = 0; i < count; i++) {
        std::memcpy(rows + i * stride, piece(staged, i), size);
    }
}

// Untouched pages come much cheaper in one call than in a fault each.
static void populate([[maybe_unused]] char * first, [[maybe_unused]] size_t size) {
#ifdef MADV_POPULATE_WRITE
    if (const size_t page = sysconf(_SC_PAGESIZE); size >= 4 * page) {
        const size_t head = uintptr_t(first) % page;
        madvise(first - head, head + size, MADV_POPULATE_WRITE);
    }
#endif
}

void strip::to_tensor(const copy_queue * queue) const {
    if (enqueue(queue, ggml_backend_tensor_set_2d_async)) {
        return;
    }
    std::vector<char> staged(staged_size());
    if (staged.size() > count * size) {  // other sequences' cells lie between ours
        ggml_backend_tensor_get(tensor, staged.data(), offset(), staged.size());
    } else if (staged.empty()) {
        populate(piece(staged, 0), offset(count - 1) + size - offset());
    }
    for (size_t i = 0; i < count; i++) {
        std::memcpy(piece(staged, i), rows + i * stride, size);
    }
    if (!staged.empty()) {
        ggml_backend_tensor_set(tensor, staged.data(), offset(), staged.size());
    }
}

// A transfer costs far more than its bytes, so a device's cells cross in one, gaps and all.
size_t strip::staged_size() const {
    return ggml_backend_buffer_is_host(tensor->buffer) ? 0 : (cells[count - 1] - cells[0] + 1) * size;
}

char * strip::piece(std::vector<char> & staged, size_t i) const {
    char * first = staged.empty() ? static_cast<char *>(tensor->data) + offset() : staged.data();
    return first + (cells[i] - cells[0]) * size;
}
