# Cross-compiling for Android, CMake leaves out every RUNPATH. Android has honoured them since API 24,
# and our libraries find each other by theirs.
if(ANDROID)
    foreach(language C CXX)
        set(CMAKE_SHARED_LIBRARY_RUNTIME_${language}_FLAG "-Wl,-rpath,")
        set(CMAKE_EXECUTABLE_RUNTIME_${language}_FLAG "-Wl,-rpath,")
    endforeach()
endif()

if(ANDROID AND CMAKE_CROSSCOMPILING)
    set(GGML_VULKAN_SHADERS_GEN_TOOLCHAIN ${CMAKE_CURRENT_LIST_DIR}/host.cmake
        CACHE FILEPATH "For the program that generates the shaders")
endif()
