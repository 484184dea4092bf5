// Functions without probes catch an exception and a `longjmp`, which come from under 64 KiB of their own stack.
#include "keep.h"
#include <csetjmp>

static volatile int steps;
static std::jmp_buf recovery;

KEEP void throws() { throw 1; }
KEEP void jumps() { std::longjmp(recovery, 1); }
KEEP void after() { steps = 1; }

KEEP void unprobed_large_frame(void (*callee)()) {
    volatile char large[65536];
    large[steps] = 1;
    callee();
    steps = large[0];
}

KEEP void unprobed_catcher() {
    try {
        unprobed_large_frame(throws);
    } catch (int) {
        after();
    }
    if (!setjmp(recovery)) unprobed_large_frame(jumps);
    after();
    steps = 0;
}

int main() {
    unprobed_catcher();
    return steps;
}
