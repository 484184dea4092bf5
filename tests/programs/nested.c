// `outer` runs three times, or as often as the argument says, and calls `inner` twice. Then `recurse` goes five deep.
// Prints CLOCK_BOOTTIME from before, inside and after that recursion.
#include "keep.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile int calls;

static inline __attribute__((always_inline)) long now(void) {
    struct timespec time;
    usleep(1000);
    clock_gettime(CLOCK_BOOTTIME, &time);
    usleep(1000);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

KEEP void inner(void) { calls++; }

KEEP void outer(void) {
    inner();
    inner();
    calls++;
}

KEEP long recurse(int depth) {
    long time = depth > 1 ? recurse(depth - 1) : now();
    calls++;
    return time;
}

int main(int argc, char **argv) {
    for (int round = argc > 1 ? atoi(argv[1]) : 3; round > 0; round--) outer();
    long before = now(), inside = recurse(5), after = now();
    printf("%ld %ld %ld\n", before, inside, after);
    return 0;
}
