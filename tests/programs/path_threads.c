// A chain through a creation, a lock, a condition, a barrier and a join: setup, held, produced, late, final, report.
// `hottest` takes the most time of all and is not on it.
#include "path_steps.h"
#include <pthread.h>

STEP(setup, 1) STEP(held, 2) STEP(produced, 1) STEP(late, 2) STEP(final, 1) STEP(report, 1) STEP(hottest, 4)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t is_ready = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static int ready;

static void *producer(void *unused) {
    pthread_mutex_lock(&lock);
    produced();
    pthread_mutex_unlock(&lock);
    pthread_mutex_lock(&queue);
    ready = 1;
    pthread_mutex_unlock(&queue);
    pthread_cond_signal(&is_ready);
    return unused;
}

static void *consumer(void *unused) {
    pthread_mutex_lock(&queue);
    while (!ready) pthread_cond_wait(&is_ready, &queue);
    pthread_mutex_unlock(&queue);
    late();
    pthread_barrier_wait(&barrier);
    return unused;
}

static void *finisher(void *unused) {
    hottest();
    pthread_barrier_wait(&barrier);
    final();
    return unused;
}

int main(void) {
    void *(*functions[])(void *) = {producer, consumer, finisher};
    pthread_t threads[3];
    pthread_barrier_init(&barrier, NULL, 2);
    setup();
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, functions[i], NULL);
    held();
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    report();
    return 0;
}
