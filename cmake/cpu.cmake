# The CPU backend: one library for this processor, or one for each generation, chosen at run time.
option(KEEPWARM_PORTABLE "Build for machines other than this one too" OFF)

if(KEEPWARM_PORTABLE)
    set(GGML_NATIVE OFF)
    set(GGML_CPU_ALL_VARIANTS ON)

    # A name, then the instruction sets. Other architectures get llama.cpp's own list.
    set(GGML_CPU_VARIANTS_x86
        "x64"
        "sse42       SSE42"
        "haswell     SSE42 AVX F16C FMA AVX2 BMI2"
        "alderlake   SSE42 AVX F16C FMA AVX2 BMI2 AVX_VNNI"
        "cascadelake SSE42 AVX F16C FMA AVX2 BMI2 AVX512 AVX512_VNNI"
        "sapphirerapids SSE42 AVX F16C FMA AVX2 BMI2 AVX512 AVX512_VBMI AVX512_VNNI AVX512_BF16 AMX_TILE AMX_INT8")
    set(GGML_CPU_VARIANTS_ARM
        "armv8"
        "dotprod DOTPROD FP16_VECTOR_ARITHMETIC"
        "i8mm    DOTPROD FP16_VECTOR_ARITHMETIC MATMUL_INT8")
endif()
