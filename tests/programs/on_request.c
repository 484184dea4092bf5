// Prints its pid. Then, for each number that it reads, calls `step` that often and prints the calls so far.
#include "keep.h"
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile long steps;

KEEP void step(void) { steps++; }

int main(void) {
    // For the tests that attach, where Yama allows that only to ancestors.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (long count; scanf("%ld", &count) == 1;) {
        while (count--) step();
        printf("%ld\n", steps);
    }
    return 0;
}
