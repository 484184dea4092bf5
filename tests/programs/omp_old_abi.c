// What GCC before 4.9 made of two nested parallel regions.
#include "keep.h"
#include <stdio.h>

void GOMP_parallel_start(void (*function)(void *), void *data, unsigned threads);
void GOMP_parallel_end(void);

KEEP void inner(void *count) { __atomic_fetch_add((int *)count, 1, __ATOMIC_RELAXED); }

KEEP void outer(void *count) {
    GOMP_parallel_start(inner, count, 2);
    inner(count);
    GOMP_parallel_end();
}

int main(void) {
    int count = 0;
    GOMP_parallel_start(outer, &count, 3);
    outer(&count);
    GOMP_parallel_end();
    printf("%d\n", count);
}
