// LIKWID's markers, and Caliper's as its macros expand.
#define LIKWID_PERFMON
#include <likwid-marker.h>

extern "C" void cali_begin_region(const char *), cali_end_region(const char *), cali_begin_phase(const char *),
    cali_end_phase(const char *);
namespace cali {
struct Function {
    explicit Function(const char *name);
    ~Function();
};
} // namespace cali

static void solve() {
    cali::Function marked(__func__);
    cali_begin_region("sweep");
    LIKWID_MARKER_START("triad");
    LIKWID_MARKER_STOP("triad");
    cali_end_region("sweep");
}

int main() {
    LIKWID_MARKER_INIT;
    cali_begin_phase("run");
    for (int i = 0; i < 3; i++) solve();
    cali_end_phase("run");
    LIKWID_MARKER_CLOSE;
}
