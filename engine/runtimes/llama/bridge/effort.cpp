// A few lines of grammar, schema or template can ask for hours of work.
#include "bridge.h"

#include <ctime>
#include <stdexcept>

extern void (*llama_spend_effort)(size_t units);

namespace {

#ifdef __ANDROID__
constexpr double patience = 4;
#else
constexpr double patience = 1;
#endif

thread_local effort *     innermost = nullptr;
thread_local const bool * cancelled = nullptr;

double thread_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (now.tv_sec + now.tv_nsec * 1e-9) / patience;
}

[[maybe_unused]] const bool is_hooked = (llama_spend_effort = [](size_t units) {
    if (innermost) {
        innermost->spend(units);
    }
});

}  // namespace

effort::effort(double seconds, const char * complaint) : seconds(seconds), complaint(complaint), outer(innermost) {
    innermost = this;
}

effort::~effort() {
    innermost = outer;
}

double effort::spent() const {
    return began ? thread_seconds() - began : 0;
}

void effort::spend(size_t units) {
    constexpr size_t between_checks = 1 << 12;
    // llama.cpp remembers what its short probes of a template found, so those must not be cut off.
    constexpr double always_allowed = 0.1;

    if ((unchecked += units) < between_checks) {
        return;
    }
    unchecked = 0;
    began     = began ? began : thread_seconds();
    const bool is_unwanted = cancelled && __atomic_load_n(cancelled, __ATOMIC_RELAXED);
    if (spent() > (is_unwanted ? always_allowed : seconds)) {
        unchecked = between_checks;  // for a caller that catches this and goes on
        throw std::runtime_error(complaint);
    }
}

// This thread's efforts end once another thread sets `flag`, which may be null.
KW_API void kw_watch_cancel_flag(const bool * flag) {
    cancelled = flag;
}
