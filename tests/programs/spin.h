// spin burns so many milliseconds of the thread's CPU time, nearly all in its caller's own code.
#pragma once
#include <time.h>

static inline __attribute__((always_inline)) double cpu_milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static inline __attribute__((always_inline)) void spin(int milliseconds) {
    for (double end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
        for (volatile int i = 0; i < 50000; i = i + 1) {
        }
}
