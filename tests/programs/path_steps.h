// Functions that take a whole number of beats. They sleep, so that a busy machine does not change their order.
#include "keep.h"
#include <unistd.h>

#define BEAT_US 150000
#define STEP(name, beats) \
    KEEP static void name(void) { \
        usleep(beats * BEAT_US); \
        __asm__ volatile(""); \
    }
