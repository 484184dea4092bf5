// A chain of tasks that depend on each other: produced, late, final, report. Each also frees a shorter sibling, so the
// next need not run on the same thread.
#include "path_steps.h"

STEP(produced, 2) STEP(late, 2) STEP(final, 2) STEP(report, 1) STEP(hottest, 1)

int main(void) {
    int first = 0, second = 0;
#pragma omp parallel num_threads(4)
#pragma omp single
    {
#pragma omp task depend(out : first)
        produced();
#pragma omp task depend(in : first)
        hottest();
#pragma omp task depend(in : first) depend(out : second)
        late();
#pragma omp task depend(in : first)
        hottest();
#pragma omp task depend(in : second)
        hottest();
#pragma omp task depend(in : second)
        final();
#pragma omp task depend(in : second)
        hottest();
    }
    report();
    return first + second;
}
