// A checksum for every row, in one call. A call for each would pass the GIL back and forth.
#define XXH_INLINE_ALL
#include "xxhash.h"

// Writes 8 bytes to `out` for each of `count` items of `size` bytes. Item i is seeded with seed + i.
void checksums(const char * items, uint64_t size, uint64_t count, uint64_t seed, XXH64_canonical_t * out) {
    for (uint64_t i = 0; i < count; i++) {
        XXH64_canonicalFromHash(out + i, XXH3_64bits_withSeed(items + i * size, size, seed + i));
    }
}
