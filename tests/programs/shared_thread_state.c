// A task that `clone` makes without thread-local storage of its own calls functions at the same time as its parent.
#define _GNU_SOURCE
#include "keep.h"
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

static char stack[1 << 16];
static volatile long sums[2];

KEEP void before(void) { sums[0] = 0; }
KEEP void step(long which) { sums[which]++; }

KEEP int count(void *which) {
    for (int index = 0; index < 1000000; index++) step((long)which);
    return 0;
}

int main(void) {
    int status;
    before();
    clone(count, stack + sizeof stack, CLONE_VM | SIGCHLD, (void *)1);
    count(0);
    wait(&status);
    printf("%ld %ld %d\n", sums[0], sums[1], status);
    return 0;
}
