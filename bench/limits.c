// The two loops that limits.py times on every thread at once.
#include <stddef.h>
#include <stdint.h>

#if defined(__aarch64__)
#include <arm_neon.h>
#define WIDTH 16
#define REGISTER "+w"
#else
#include <immintrin.h>
#define REGISTER "+v"
#ifdef __AVX512BW__
#define WIDTH 64
#define X86(name) _mm512_##name
typedef __m512i native;
#else
#define WIDTH 32
#define X86(name) _mm256_##name
typedef __m256i native;
#endif
#endif

typedef int32_t vector __attribute__((vector_size(WIDTH), aligned(1)));

enum { CHAINS = 12, STREAMS = 8 };

// The fewest instructions that multiply bytes and add up the products.
static inline vector multiply_add(vector sum, vector a, vector b) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
#define PRODUCTS (2 * WIDTH)
    return vmmlaq_s32(sum, (int8x16_t) a, (int8x16_t) b);
#elif defined(__aarch64__)
#define PRODUCTS WIDTH
    return vdotq_s32(sum, (int8x16_t) a, (int8x16_t) b);
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define PRODUCTS WIDTH
    return (vector) X86(dpbusd_epi32)((native) sum, (native) a, (native) b);
#else
#define PRODUCTS WIDTH
    return (vector) X86(add_epi16)((native) sum, X86(maddubs_epi16)((native) a, (native) b));
#endif
}

// Returns the products that it has made.
int64_t multiply(int64_t rounds) {
    vector a = {1}, b = {2}, sums[CHAINS] = {0};
    for (int64_t round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++) {
            sums[i] = multiply_add(sums[i], a, b);
            __asm__ volatile("" : REGISTER(sums[i]), REGISTER(a));
        }
    }
    return rounds * CHAINS * PRODUCTS;
}

// Reads the bytes in several streams, which is faster than in one, and returns how many.
int64_t read_all(const char * bytes, int64_t size) {
    const int64_t stream = size / STREAMS - 4096 - 192;  // not a multiple of a cache's size
    for (int64_t at = 0; at < stream; at += 64) {
        for (int i = 0; i < STREAMS; i++) {
            __builtin_prefetch(bytes + i * stream + at + 512);
            (void) *(const volatile char *) (bytes + i * stream + at);
        }
    }
    return STREAMS * stream;
}
