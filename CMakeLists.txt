cmake_minimum_required(VERSION 3.21)
project(keepwarm C CXX)

set(LLAMA_DIR ${PROJECT_SOURCE_DIR}/vendor/llama.cpp)
set(NATIVE_DIR keepwarm/engine/runtimes/llama/_native)

# Unpacked from a ZIP file, the package's two links are text files.
foreach(folder engine server)
    if(NOT IS_DIRECTORY ${PROJECT_SOURCE_DIR}/src/keepwarm/${folder})
        file(CREATE_LINK ../../${folder} ${PROJECT_SOURCE_DIR}/src/keepwarm/${folder} SYMBOLIC)
    endif()
endforeach()

# The source: the pinned archive, patched.
find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB PATCHES CONFIGURE_DEPENDS patches/*.patch)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PATCHES} ${LLAMA_DIR}/pin.toml)
execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/vendor/fetch.py
                COMMAND_ERROR_IS_FATAL ANY)

execute_process(
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/vendor/jobs.py
    OUTPUT_VARIABLE JOBS OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
message(STATUS "keepwarm: compiling with ${JOBS} jobs")
set_property(GLOBAL PROPERTY JOB_POOLS compile=${JOBS})
set(CMAKE_JOB_POOL_COMPILE compile)

find_program(CCACHE ccache)
if(CCACHE)
    # With paths made relative, another checkout hits the same cache.
    foreach(language C CXX CUDA)
        set(CMAKE_${language}_COMPILER_LAUNCHER
            ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
    endforeach()
endif()

set(BUILD_SHARED_LIBS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)  # a wheel cannot hold links
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # what is set here wins over llama.cpp's options
set(GGML_BACKEND_DL ON)
set(GGML_CCACHE OFF)
set(GGML_OPENMP OFF)
set(LLAMA_ALL_WARNINGS OFF)
set(LLAMA_BUILD_MTMD ON)
set(MTMD_VIDEO OFF CACHE BOOL "It would run ffmpeg")
include(cmake/android.cmake)
# Native by default: most people build for the machine in front of them, and KEEPWARM_PORTABLE
# compiles the CPU backend once more for each variant.
include(cmake/cpu.cmake)
include(cmake/backends.cmake)
# llama.cpp would stamp itself with our commit, and so recompile after each one.
set(GIT_EXE "")
set(LLAMA_BUILD_NUMBER 0)
set(LLAMA_BUILD_COMMIT pinned)
set(KEEPWARM_KERNELS_DIR ${PROJECT_SOURCE_DIR}/engine/runtimes/llama/kernels)

unset(GGML_AVAILABLE_BACKENDS CACHE)  # ggml only adds to it, so one that is gone would stay
add_subdirectory(${LLAMA_DIR})
add_subdirectory(engine/runtimes/llama/bridge)
add_library(keepwarm-headers MODULE engine/models/headers.c)  # the registry loads no backend
target_link_libraries(keepwarm-headers PRIVATE ggml-base)

add_library(keepwarm-checksums MODULE engine/sessions/format/checksums.c)  # nor does the supervisor
target_include_directories(keepwarm-checksums PRIVATE ${LLAMA_DIR}/vendor/hash/xxhash)

install(TARGETS keepwarm keepwarm-headers keepwarm-checksums
        llama mtmd ggml ggml-base ${GGML_AVAILABLE_BACKENDS}
        LIBRARY DESTINATION ${NATIVE_DIR}/lib COMPONENT keepwarm
        PUBLIC_HEADER DESTINATION include COMPONENT unused
        PRIVATE_HEADER DESTINATION include COMPONENT unused)
if(GGML_RPC)  # beside the backends, which is where it looks for them
    add_subdirectory(${LLAMA_DIR}/tools/rpc rpc)
    install(TARGETS ggml-rpc-server RUNTIME DESTINATION ${NATIVE_DIR}/lib COMPONENT keepwarm)
endif()
if(GGML_HEXAGON)  # its half that runs on the NPU
    get_directory_property(NPU_LIBRARIES DIRECTORY ${LLAMA_DIR}/ggml/src/ggml-hexagon DEFINITION HTP_SKELS)
    install(FILES ${NPU_LIBRARIES} DESTINATION ${NATIVE_DIR}/lib COMPONENT keepwarm)
endif()
install(FILES ${LLAMA_DIR}/bindings/llama_cpp.py ${LLAMA_DIR}/bindings/_ctypes_extensions.py
        DESTINATION ${NATIVE_DIR} COMPONENT keepwarm)
list(TRANSFORM PATCHES REPLACE ".*/(.*)\\.patch$" "\\1\n" OUTPUT_VARIABLE PATCH_NAMES)
file(WRITE ${PROJECT_BINARY_DIR}/patches.txt ${PATCH_NAMES})
file(STRINGS ${LLAMA_DIR}/include/llama.h MIXES REGEX "^ +LLAMA_FTYPE_MOSTLY_(Q[2-5]_K|IQ|MXFP4)")
file(WRITE ${PROJECT_BINARY_DIR}/mixes.txt ${MIXES})
install(FILES ${PROJECT_BINARY_DIR}/patches.txt ${PROJECT_BINARY_DIR}/mixes.txt
        DESTINATION ${NATIVE_DIR} COMPONENT keepwarm)

set(LICENSES ${SKBUILD_METADATA_DIR}/licenses)
install(FILES ${LLAMA_DIR}/LICENSE ${LLAMA_DIR}/licenses/LICENSE-jsonhpp
        DESTINATION ${LICENSES}/llama.cpp COMPONENT keepwarm)
install(FILES ${LLAMA_DIR}/vendor/hash/xxhash/LICENSE DESTINATION ${LICENSES}/xxhash COMPONENT keepwarm)
install(FILES ${LLAMA_DIR}/bindings/LICENSE.md
        DESTINATION ${LICENSES}/llama-cpp-python COMPONENT keepwarm)
