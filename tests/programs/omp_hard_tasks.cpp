// Tasks whose data or whose course are out of the ordinary. Each function prints what its tasks added up.
#include "keep.h"
#include <initializer_list>
#include <cstdio>
#include <omp.h>

static long total;

KEEP void add(long amount) { __atomic_fetch_add(&total, amount, __ATOMIC_RELAXED); }

struct Copied {
    long value = 0;
    Copied() = default;
    Copied(const Copied &other) : value(other.value + 1) {}
};

struct alignas(256) Aligned {
    long value;
};

KEEP void copies() {
    Copied copied;
    Aligned aligned{10};
    long large[1000] = {};
    large[999] = 100;
    for (int i = 0; i < 4; i++) {
#pragma omp task firstprivate(copied, large) if (i % 2)
        add((copied.value > 0) + large[999]);
#pragma omp task firstprivate(aligned) if (i % 2)
        add(aligned.value);
    }
#pragma omp taskwait
}

KEEP void untied() {
    for (int i = 0; i < 50; i++) {
#pragma omp task untied
        {
            add(1);
#pragma omp taskyield
            add(1);
#pragma omp taskyield
            add(1);
        }
    }
#pragma omp taskwait
}

KEEP void detached() {
    static omp_event_handle_t events[2];
    Copied copied;
    omp_event_handle_t early, late, with_copy;
#pragma omp task detach(early)
    omp_fulfill_event(early);
#pragma omp task detach(late)
    add(1);
    events[0] = late;
#pragma omp task detach(with_copy) firstprivate(copied)
    add(copied.value > 0);
    events[1] = with_copy;
    for (omp_event_handle_t event : events) omp_fulfill_event(event);
#pragma omp taskwait
}

KEEP void loops() {
    long sum = 0;
    Copied copied;
#pragma omp taskloop num_tasks(5) reduction(+ : sum)
    for (int i = 1; i <= 100; i++) sum += i;
#pragma omp taskloop num_tasks(4) firstprivate(copied)
    for (unsigned long long i = 1; i <= 100; i++) add(copied.value > 0 ? i : 0);
    add(sum);
}

KEEP void reductions() {
    long sum = 0;
#pragma omp parallel num_threads(2) reduction(task, + : sum)
    {
#pragma omp task in_reduction(+ : sum)
        sum += 7;
    }
    add(sum);
}

int main() {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(3)
#pragma omp single
    for (auto part : {copies, untied, detached, loops, reductions}) {
        total = 0;
        part();
        std::printf("%ld ", total);
    }
}
