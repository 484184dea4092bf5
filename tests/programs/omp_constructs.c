// Every kind of OpenMP construct that both runtimes report alike, a known number of times, on three threads.
#include "keep.h"
#include <omp.h>
#include <stdio.h>

static long total;

KEEP void add(long amount) { __atomic_fetch_add(&total, amount, __ATOMIC_RELAXED); }

KEEP void loops(void) {
#pragma omp parallel num_threads(3)
    {
#pragma omp for schedule(dynamic)
        for (int i = 0; i < 30; i++) add(1);
#pragma omp for schedule(guided) nowait
        for (unsigned long long i = 0; i < 30; i++) add(1);
#pragma omp barrier
#pragma omp for schedule(dynamic) ordered
        for (int i = 0; i < 6; i++) {
#pragma omp ordered
            add(1);
        }
        add(0);
    }
    add(0);
}

KEEP void combined(void) {
#pragma omp parallel for schedule(dynamic) num_threads(3)
    for (int i = 0; i < 30; i++) add(1);
    add(0);
}

KEEP void sections(void) {
#pragma omp parallel sections num_threads(3)
    {
#pragma omp section
        add(1);
#pragma omp section
        add(1);
    }
    add(0);
}

KEEP void tasks(void) {
#pragma omp parallel num_threads(3)
    {
#pragma omp single
        {
            for (int i = 0; i < 20; i++) {
#pragma omp task if (i % 4)
                add(i);
            }
#pragma omp taskwait
#pragma omp taskgroup
            {
#pragma omp task
                add(1);
            }
        }
        add(0);
    }
    add(0);
}

KEEP void locks(void) {
    omp_lock_t lock;
    omp_nest_lock_t nested;
    omp_init_lock(&lock);
    omp_init_nest_lock(&nested);
#pragma omp parallel num_threads(3)
    {
#pragma omp critical
        add(1);
#pragma omp critical(other)
        add(1);
        omp_set_lock(&lock);
        add(omp_test_lock(&lock));
        omp_unset_lock(&lock);
        omp_set_nest_lock(&nested);
        omp_set_nest_lock(&nested);
        omp_unset_nest_lock(&nested);
        omp_unset_nest_lock(&nested);
        add(0);
    }
    add(0);
}

int main(void) {
    for (int round = 0; round < 5; round++) combined();
    loops();
    sections();
    tasks();
    locks();
    printf("%ld\n", total);
}
