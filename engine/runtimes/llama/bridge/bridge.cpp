#include "bridge.h"

#include "llama.h"
#include "log.h"
#include "mtmd-helper.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

std::string & last_error() {
    thread_local std::string error;
    return error;
}

const char * hand_over(std::string text) {
    thread_local std::string kept;
    kept = std::move(text);
    return kept.c_str();
}

KW_API const char * kw_take_error() {
    return hand_over(std::exchange(last_error(), {}));
}

// llama.cpp's log quotes prompts and replies, so it is printed only on request.
KW_API void kw_capture_log(bool verbose) {
    if (!verbose) {
        common_log_set_verbosity_thold(-1);
    }
    const auto log = [](ggml_log_level level, const char * text, void * print) {
        constexpr size_t most_kept = 2000;
        if (level == GGML_LOG_LEVEL_ERROR && last_error().size() < most_kept) {
            last_error() += text;
        }
        if (print) {
            std::fputs(text, static_cast<std::FILE *>(print));
        }
    };
    llama_log_set(log, verbose ? stderr : nullptr);
    mtmd_helper_log_set(log, verbose ? stderr : nullptr);
}
