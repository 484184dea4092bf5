// Functions that take a whole number of beats. They sleep, so that a busy machine does not change their order.
#include <unistd.h>

#define BEAT_US 150000
#define STEP(name, beats) \
    __attribute__((noinline)) static void name(void) { \
        usleep(beats * BEAT_US); \
        __asm__ volatile(""); \
    }
