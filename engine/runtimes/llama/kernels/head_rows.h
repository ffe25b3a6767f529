// Single rows of the exact head, read from the model's file.
//
// Through mmap, each row would fault in its neighbours' pages too, and soon the whole head;
// and ggml may have repacked its own copy. A read takes as long as multiplying dozens of rows, but
// the same common tokens fill most shortlists, so recently read rows are cached.
#pragma once

#include <unistd.h>

#include <cstring>
#include <memory>
#include <vector>

#include "keepwarm_head.h"

namespace keepwarm::head {

class ExactRows {
public:
    explicit ExactRows(const keepwarm_head & head) :
        file(head.file),
        offset(head.offset),
        size(head.weights->nb[1]),
        kept(new char[SLOTS * size]) {}

    // Copies this thread's share of the tokens' rows to their places in `out`. Shares go by slot,
    // so no two threads touch the same one.
    bool gather(const std::vector<int32_t> & tokens, int thread, int threads, char * out) {
        for (size_t i = 0; i < tokens.size(); i++) {
            const int slot = tokens[i] % SLOTS;
            if (slot % threads != thread) {
                continue;
            }
            char * row = &kept[slot * size];
            if (owners[slot] != tokens[i]) {
                owners[slot] = NOBODY;
                if (pread(file, row, size, offset + int64_t(tokens[i]) * size) != size) {
                    return false;
                }
                owners[slot] = tokens[i];
            }
            memcpy(out + i * size, row, size);
        }
        return true;
    }

private:
    static constexpr int SLOTS = 8192, NOBODY = -1;

    int file;
    int64_t offset;
    ssize_t size;  // of a row
    std::unique_ptr<char[]> kept;
    std::vector<int32_t> owners = std::vector<int32_t>(SLOTS, NOBODY);
};

}  // namespace keepwarm::head
