# Only the parts of llama.cpp's `common` that the bridge calls: chat templates, parsers, sampling,
# drafters and fitting.
set(COMMON ${LLAMA_DIR}/common)
include(${COMMON}/parsers/sources.cmake)
file(GLOB COMMON_SOURCES ${COMMON}/chat*.cpp ${COMMON}/json*.cpp ${COMMON}/jinja/*.cpp)
foreach(name common fit log ngram-cache ngram-map ngram-mod peg-parser reasoning-budget sampling
        speculative trie unicode)
    list(APPEND COMMON_SOURCES ${COMMON}/${name}.cpp)
endforeach()

add_library(keepwarm SHARED
    bridge.cpp chat.cpp devices.cpp drafts.cpp effort.cpp fit.cpp projector.cpp
    rows.cpp sampler.cpp steps.cpp strips.cpp
    ${COMMON_SOURCES} ${LLAMA_CHAT_PARSERS_SOURCES})
target_include_directories(keepwarm PRIVATE ${COMMON})
set_source_files_properties(rows.cpp steps.cpp PROPERTIES INCLUDE_DIRECTORIES ${LLAMA_DIR}/src)
target_compile_features(keepwarm PRIVATE cxx_std_17)
target_link_libraries(keepwarm PRIVATE llama mtmd vendor::nlohmann ${CMAKE_DL_LIBS})

# Those files also refer to the parts that we leave out. The linker drops that code unused.
set_target_properties(keepwarm PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(keepwarm PRIVATE -O2 -ffunction-sections -fdata-sections)
target_link_options(keepwarm PRIVATE
    $<IF:$<PLATFORM_ID:Darwin>,-Wl$<COMMA>-dead_strip,-Wl$<COMMA>--gc-sections$<COMMA>--no-undefined>)

# Without llama.cpp itself, so that it loads in a moment.
add_library(keepwarm-cpu-check MODULE cpu_check.cpp cpu_timing.cpp)
target_compile_features(keepwarm-cpu-check PRIVATE cxx_std_17)
target_link_libraries(keepwarm-cpu-check PRIVATE ggml ${CMAKE_DL_LIBS})
install(TARGETS keepwarm-cpu-check LIBRARY DESTINATION ${NATIVE_DIR}/lib COMPONENT keepwarm)
