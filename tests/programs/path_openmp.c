// A chain through two parallel regions and a task: setup, late, produced, final, report.
#include "path_steps.h"
#include <omp.h>

STEP(setup, 1) STEP(late, 3) STEP(produced, 1) STEP(final, 3) STEP(report, 1) STEP(hottest, 2)

int main(void) {
    setup();
#pragma omp parallel num_threads(3)
    omp_get_thread_num() == 1 ? late() : hottest();
    produced();
#pragma omp parallel num_threads(3)
    if (omp_get_thread_num() == 0) {
#pragma omp task
        final();
        hottest();
#pragma omp taskwait
    }
    report();
    return 0;
}
