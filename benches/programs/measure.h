// Times `work` and prints the calls, the thread's CPU nanoseconds and the wall nanoseconds.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// With -DFLOOR, a function that starts with CLOCKED reads the clock on its way in and out, and does nothing with it.
#ifdef FLOOR
static inline __attribute__((always_inline)) void read_clock(const int *unused) {
    (void)unused;
    __asm__ volatile("rdtsc" ::: "rax", "rdx");
}
#define CLOCKED __attribute__((cleanup(read_clock))) const int clocked = (read_clock(0), 0)
#else
#define CLOCKED (void)0
#endif

static inline __attribute__((always_inline)) long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline __attribute__((always_inline)) int measure(int argc, char **argv, long (*work)(long)) {
    long calls = argc > 1 ? atol(argv[1]) : 15000000;
    long cpu = nanoseconds(CLOCK_THREAD_CPUTIME_ID), wall = nanoseconds(CLOCK_MONOTONIC);
    long result = work(calls);
    cpu = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - cpu;
    wall = nanoseconds(CLOCK_MONOTONIC) - wall;
    printf("%ld %ld %ld\n", calls, cpu, wall);
    return result == 42;
}
