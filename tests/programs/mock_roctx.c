// Stands in for librocprofiler-sdk-roctx, which is not packaged. Without a tool, that one too only counts.
#include <stdint.h>

static _Thread_local int depth;
static _Atomic uint64_t last_range;

void roctxMarkA(const char *message) {}
int roctxRangePushA(const char *message) { return depth++; }
int roctxRangePop(void) { return depth > 0 ? --depth : -1; }
uint64_t roctxRangeStartA(const char *message) { return ++last_range; }
void roctxRangeStop(uint64_t range) {}
int roctxProfilerPause(uint64_t thread) { return 0; }
int roctxProfilerResume(uint64_t thread) { return 0; }
