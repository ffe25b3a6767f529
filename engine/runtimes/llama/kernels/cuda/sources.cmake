# Included by the patched ggml-cuda/CMakeLists.txt.
target_sources(ggml-cuda PRIVATE "${CMAKE_CURRENT_LIST_DIR}/dispatch.cu")
target_include_directories(ggml-cuda PRIVATE "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(ggml-cuda PRIVATE KEEPWARM_CUDA)
