# ggml alone, from the patched tree, with run_op: what arm.sh and avx512.sh build.
cmake_minimum_required(VERSION 3.21)
project(kernel_tests C CXX)

set(ROOT ${PROJECT_SOURCE_DIR}/../../../../..)
set(LLAMA_DIR ${ROOT}/vendor/llama.cpp CACHE PATH "")
set(KEEPWARM_KERNELS_DIR ${ROOT}/engine/runtimes/llama/kernels CACHE PATH "")
set(GGML_LLAMAFILE ON CACHE BOOL "")  # as in llama.cpp
add_subdirectory(${LLAMA_DIR}/ggml ggml)
set_source_files_properties(${KEEPWARM_KERNELS_DIR}/matmul/matmul.cpp TARGET_DIRECTORY ggml-cpu
                            PROPERTIES COMPILE_OPTIONS "${MATMUL_OPTIONS}")

add_executable(run_op run_op.cpp)
target_compile_features(run_op PRIVATE cxx_std_17)
target_link_libraries(run_op PRIVATE ggml)
