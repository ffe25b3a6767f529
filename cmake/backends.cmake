# The backends other than the CPU. Each is a library of its own, which is loaded only when it is wanted.
# One is built if its toolchain is here. -DGGML_<NAME>=ON requires it, and =OFF leaves it out.
option(GGML_RPC "Spread a model over other machines" ON)
option(GGML_RPC_RDMA "Needs libibverbs wherever the build runs" OFF)

string(REGEX MATCH "^(aarch64|arm64)" IS_ARM "${CMAKE_SYSTEM_PROCESSOR}")
if(NOT IS_ARM)  # with these kernels, the backend refuses Intel's GPUs
    set(GGML_OPENCL_USE_ADRENO_KERNELS OFF)
endif()

function(has_VULKAN result)
    find_package(Vulkan QUIET)
    find_package(SPIRV-Headers CONFIG QUIET)
    # Older headers, such as Debian 12's, lack VK_EXT_layer_settings.
    if(Vulkan_VERSION VERSION_GREATER_EQUAL 1.3.272 AND Vulkan_GLSLC_EXECUTABLE AND SPIRV-Headers_FOUND)
        set(${result} ON PARENT_SCOPE)
    endif()
endfunction()

function(has_OPENCL result)
    find_package(OpenCL 3.0 QUIET)
    set(${result} ${OpenCL_FOUND} PARENT_SCOPE)
endfunction()

# Only if there is a GPU: without one, CUDA compiles for every architecture, which takes hours.
function(has_CUDA result)
    execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    if(status EQUAL 0)
        find_package(CUDAToolkit QUIET)
        set(${result} ${CUDAToolkit_FOUND} PARENT_SCOPE)
    endif()
endfunction()

# The SDK's own set-up script exports these.
foreach(folder HEXAGON_SDK_ROOT HEXAGON_TOOLS_ROOT)
    if(NOT DEFINED ${folder})
        set(${folder} "$ENV{${folder}}")
    endif()
endforeach()

# Its compilers run on an x86 computer, and build for a Snapdragon.
function(has_HEXAGON result)
    if(IS_DIRECTORY "${HEXAGON_SDK_ROOT}" AND CMAKE_CROSSCOMPILING AND IS_ARM)
        set(${result} ON PARENT_SCOPE)
    endif()
endfunction()

foreach(backend CUDA HEXAGON OPENCL VULKAN)
    # A cross-build would find this machine's libraries. Hexagon's SDK is always a cross toolchain.
    if(NOT DEFINED GGML_${backend} AND (NOT CMAKE_CROSSCOMPILING OR backend STREQUAL HEXAGON))
        set(GGML_${backend} OFF)
        cmake_language(CALL has_${backend} GGML_${backend})
        message(STATUS "keepwarm: toolchain for ${backend} found: ${GGML_${backend}}")
    endif()
endforeach()

if(GGML_HEXAGON AND NOT PREBUILT_LIB_DIR)  # the SDK needs it; these are llama.cpp's presets' values
    if(ANDROID)
        set(PREBUILT_LIB_DIR android_aarch64)
    else()
        set(PREBUILT_LIB_DIR linux_aarch64)
    endif()
endif()
