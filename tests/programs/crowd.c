// crowd ROUNDS THREADS: in each round that many threads are alive at once, and each calls `step` three times.
#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t together;

__attribute__((noipa)) static void step(void) { __asm__ volatile(""); }

static void *work(void *unused) {
    step();
    pthread_barrier_wait(&together);
    step();
    step();
    return unused;
}

int main(int argc, char **argv) {
    static pthread_t threads[2000];
    if (argc < 3) return 2;
    int count = atoi(argv[2]);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_barrier_init(&together, NULL, count);
    for (int round = atoi(argv[1]); round > 0; round--) {
        for (int i = 0; i < count; i++)
            if (pthread_create(&threads[i], &small, work, NULL)) return 1;
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
    return 0;
}
