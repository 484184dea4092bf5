// Three rounds of four threads, which end in each of the ways there are, and use every kind of wait and lock.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { ROUNDS = 3, THREADS = 4, LOCKS = 10 };

static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spin;
static int count;

static void unlock(void *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

__attribute__((noipa)) static void *work(void *argument) {
    long number = (long)argument;
    for (int i = 0; i < LOCKS; i++) {
        pthread_rwlock_rdlock(&table);
        pthread_spin_lock(&spin);
        count++;
        pthread_spin_unlock(&spin);
        pthread_rwlock_unlock(&table);
    }
    pthread_barrier_wait(&barrier);
    if (number == 0) {
        pthread_mutex_lock(&mutex);
        pthread_cleanup_push(unlock, NULL);
        for (;;) pthread_cond_wait(&never, &mutex);
        pthread_cleanup_pop(1);
    }
    if (number == 1) pthread_exit(argument);
    return argument;
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    pthread_spin_init(&spin, 0);
    long sum = 0;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t threads[THREADS];
        for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
        pthread_barrier_wait(&barrier);
        pthread_cancel(threads[0]);
        for (int i = 0; i < THREADS; i++) {
            void *result;
            pthread_join(threads[i], &result);
            sum += (long)result;
        }
    }
    printf("%d %ld\n", count, sum);
}
