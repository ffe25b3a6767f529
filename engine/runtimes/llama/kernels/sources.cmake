# Included by the patched ggml-cpu/CMakeLists.txt, once for each CPU variant.
file(GLOB_RECURSE KEEPWARM_KERNEL_SOURCES CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.cpp")
target_sources(${GGML_CPU_NAME} PRIVATE ${KEEPWARM_KERNEL_SOURCES})
target_include_directories(${GGML_CPU_NAME} PRIVATE "${CMAKE_CURRENT_LIST_DIR}")
