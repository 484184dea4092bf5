// Target regions that move 4,000 bytes at a time, and a league of teams on the host.
#include <stdio.h>

static int values[1000];

int main(void) {
    int *shared = values;
#pragma omp target enter data map(to : shared[0 : 1000])
    for (int round = 0; round < 3; round++) {
#pragma omp target map(alloc : shared[0 : 1000])
        shared[999]++;
    }
#pragma omp target update from(shared[0 : 1000])
#pragma omp target exit data map(from : shared[0 : 1000])
#pragma omp teams num_teams(2)
    __atomic_fetch_add(&values[0], 1, __ATOMIC_RELAXED);
    printf("%d\n", values[999]);
}
