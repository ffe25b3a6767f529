// The C functions that engine/runtimes/llama/native.py calls. Structured values cross as JSON text.
#pragma once

#include <exception>
#include <string>

#define KW_API extern "C" __attribute__((visibility("default")))

// Why the last call on this thread failed, with any errors that llama.cpp logged on it.
std::string & last_error();

// Keeps `text` alive until this thread's next call.
const char * hand_over(std::string text);

// No exception may cross into Python: a failure is a null or false result, and `last_error`.
template <typename Body> auto guarded(Body body) noexcept -> decltype(body()) {
    last_error().clear();
    try {
        return body();
    } catch (const std::exception & error) {
        last_error() += error.what();
        return {};
    }
}
