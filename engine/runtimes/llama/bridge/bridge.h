// The C functions that engine/runtimes/llama/native.py calls. Structured values cross as JSON text.
#pragma once

#include <exception>
#include <string>

#define KW_API extern "C" __attribute__((visibility("default")))

// Why the last call on this thread failed, with any errors that llama.cpp logged on it.
std::string & last_error();

// Keeps `text` alive until this thread's next call.
const char * hand_over(std::string text);

// Limits the processor time that this thread's grammars, schemas and templates may take.
class effort {
  public:
    effort(double seconds, const char * complaint);
    ~effort();
    effort(const effort &) = delete;

    double spent() const;  // but for the first moments, which are not timed
    void   spend(size_t units);

  private:
    const double seconds;
    const char * complaint;
    effort *     outer;
    size_t       unchecked = 0;
    double       began     = 0;
};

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
