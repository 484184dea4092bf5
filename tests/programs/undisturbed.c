// Threads that compute and check the result, allocate, sleep, wait in epoll and come and go, until the input ends.
// Prints its pid, and at the end how often anything was wrong.
#include "keep.h"
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static atomic_int disturbed, done;

KEEP long collatz_step(long n) { return n % 2 ? 3 * n + 1 : n / 2; }
KEEP double halve(double x) { return x / 2; }

KEEP void *compute(void *unused) {
    while (!done) {
        errno = EDOM;
        double x = 0x1p111;
        for (long n = 27; n != 1; n = collatz_step(n)) x = halve(x);
        disturbed += x != 1 || errno != EDOM;
    }
    return unused;
}

KEEP void *allocate(void *unused) {
    for (int size = 1; size < 300000; size += 997) {
        void *volatile block = malloc(size);
        free(block);
    }
    return unused;
}

KEEP void *churn(void *unused) {
    for (pthread_t thread; !done;) disturbed += pthread_create(&thread, NULL, allocate, NULL) || pthread_join(thread, NULL);
    return unused;
}

KEEP void *doze(void *unused) {
    while (!done) disturbed += nanosleep(&(struct timespec){0, 20000000}, NULL) != 0;
    return unused;
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    void *(*const jobs[])(void *) = {compute, compute, compute, churn, doze};
    pthread_t threads[5];
    for (int i = 0; i < 5; i++) pthread_create(&threads[i], NULL, jobs[i], NULL);
    printf("%d\n", getpid());
    fflush(stdout);
    int events = epoll_create1(0);
    epoll_ctl(events, EPOLL_CTL_ADD, 0, &(struct epoll_event){.events = EPOLLIN});
    disturbed += epoll_wait(events, &(struct epoll_event){0}, 1, -1) != 1;
    done = 1;
    for (int i = 0; i < 5; i++) pthread_join(threads[i], NULL);
    printf("disturbed %d\n", disturbed);
    return 0;
}
