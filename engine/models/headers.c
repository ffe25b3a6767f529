// What reading a GGUF header needs beside Python. Of llama.cpp it loads only ggml's base library.
#include "ggml.h"

#include <stdint.h>
#include <string.h>

// Gives its name, or null past the last type. One that ggml has dropped has blocks of no elements.
const char * tensor_type(int type, int64_t * block, int64_t * block_size) {
    if (type >= GGML_TYPE_COUNT) {
        return NULL;
    }
    *block      = ggml_blck_size(type);
    *block_size = ggml_type_size(type);
    return ggml_type_name(type);
}

// A vocabulary is some 300,000 length-prefixed strings: 30 ms to step over in Python, and under one here.
// Steps over up to `*left` strings whose lengths lie in `data`, and counts them off. Gives the offset
// of the next one, which may be past the end.
uint64_t skip_strings(const char * data, uint64_t size, uint64_t * left) {
    uint64_t offset = 0, length;
    for (; *left && offset + sizeof length <= size; --*left) {
        memcpy(&length, data + offset, sizeof length);
        offset += sizeof length + (length < UINT32_MAX ? length : UINT32_MAX);  // no overflow
    }
    return offset;
}
