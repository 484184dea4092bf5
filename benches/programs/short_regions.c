// short_regions STEPS WORK: each step is an OpenMP region with a barrier and a reduction.
#include "loop_times.h"
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const long steps = atol(argv[1]), work = atol(argv[2]);
    double total = 0, times[TIMES] = {0};
    add_times(times, -1);
    for (long step = 0; step < steps; step++) {
#pragma omp parallel reduction(+ : total)
        {
            double value = relax(step, work);
#pragma omp barrier
            total += value;
        }
    }
    add_times(times, 1);
    print_times(times);
    return total < 0;
}
