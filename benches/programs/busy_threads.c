// busy_threads STEPS WORK: each of OMP_NUM_THREADS threads calls `relax` once a step, 4 KB down its stack.
#include "loop_times.h"
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

static long steps, work;
static int is_crowded;

__attribute__((noipa)) static void *sweep(void *unused) {
    volatile double frame[512] = {1};
    double value = frame[0];
    for (long step = 0; step < steps; step++) {
        value = relax(value, work);
        // On a wide node every thread has news whenever the recorder looks, and so it should here.
        if (is_crowded && step % 128 == 0) sched_yield();
    }
    frame[0] = value;
    return unused;
}

int main(int argc, char **argv) {
    const char *wanted = getenv("OMP_NUM_THREADS");
    if (argc < 3 || !wanted) return 2;
    const int count = atoi(wanted);
    steps = atol(argv[1]), work = atol(argv[2]), is_crowded = count > sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[count];
    double times[TIMES] = {0};
    add_times(times, -1);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, sweep, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    add_times(times, 1);
    print_times(times);
    return 0;
}
