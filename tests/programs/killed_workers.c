// Kills a thousand children in the midst of their calls, and then needs a buffer for each of 32 threads at once.
#include "keep.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t together;
static volatile long steps;

KEEP void step(void) { steps++; }

KEEP void *meet(void *unused) {
    pthread_barrier_wait(&together);
    return unused;
}

int main(void) {
    for (int i = 0; i < 1000; i++) {
        pid_t worker = fork();
        while (worker == 0) step();
        if (worker < 0) return 1;
        usleep(300);
        kill(worker, SIGKILL);
        waitpid(worker, NULL, 0);
    }
    pthread_t threads[32];
    pthread_barrier_init(&together, NULL, 32);
    for (int i = 0; i < 32; i++) pthread_create(&threads[i], NULL, meet, NULL);
    for (int i = 0; i < 32; i++) pthread_join(threads[i], NULL);
    return 0;
}
