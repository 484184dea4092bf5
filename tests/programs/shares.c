// Spends 70, 20 and 10 percent of its CPU time in three functions, for as many milliseconds as the argument says.
#include "keep.h"
#include <stdlib.h>
#include <time.h>

static inline __attribute__((always_inline)) void spin(long steps) {
    for (; steps > 0; steps--) __asm__ volatile("imul %%eax, %%eax; imul %%eax, %%eax" ::: "eax");
}

KEEP void seventy(long unit) { spin(7 * unit); }
KEEP void twenty(long unit) { spin(2 * unit); }
KEEP void ten(long unit) { spin(unit); }

int main(int argc, char **argv) {
    long milliseconds = argc > 1 ? atol(argv[1]) : 1000;
    // Reading the CPU clock often would have the scheduler switch threads there, and hide this one from its tick.
    for (long round = 0; round % 64 || clock() < milliseconds * (CLOCKS_PER_SEC / 1000); round++) {
        // Rounds of one length could keep step with the sampler.
        long unit = 20000 + rand() % 40000;
        seventy(unit);
        twenty(unit);
        ten(unit);
    }
    return 0;
}
