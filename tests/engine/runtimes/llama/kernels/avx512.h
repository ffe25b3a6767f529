// Included ahead of the matrix kernel by avx512.sh, so that its 512-bit code runs on any AVX2 CPU.
#include <immintrin.h>

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define KEEPWARM_AVX512 1
