// One kind of OpenMP construct, chosen by the second argument, again and again on one thread.
// Prints what measure.h says.
#include "measure.h"
#include <omp.h>

static volatile long sink;

static long regions(long count) {
    for (long i = 0; i < count; i++) {
#pragma omp parallel num_threads(1)
        sink++;
    }
    return 0;
}

static long barriers(long count) {
#pragma omp parallel num_threads(1)
    for (long i = 0; i < count; i++) {
#pragma omp barrier
    }
    return 0;
}

static long tasks(long count) {
#pragma omp parallel num_threads(1)
    for (long i = 0; i < count; i++) {
#pragma omp task
        sink += i;
    }
    return 0;
}

static long criticals(long count) {
#pragma omp parallel num_threads(1)
    for (long i = 0; i < count; i++) {
#pragma omp critical
        sink++;
    }
    return 0;
}

static long locks(long count) {
    omp_lock_t lock;
    omp_init_lock(&lock);
    for (long i = 0; i < count; i++) {
        omp_set_lock(&lock);
        omp_unset_lock(&lock);
    }
    return 0;
}

int main(int argc, char **argv) {
    long (*const kinds[])(long) = {regions, barriers, tasks, criticals, locks};
    return measure(argc, argv, kinds[argc > 2 ? atoi(argv[2]) : 0]);
}
