// Sixteen threads run through 200 small functions, a few at a time, so that probes are taken out again and again
// from under them. Prints a checksum.
#include "keep.h"
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 16, FUNCTIONS = 200, AT_A_TIME = 4 };

KEEP static unsigned mix(unsigned x) { return x * 2654435761u >> 3; }

// Their shapes differ, for doors of every kind and at every alignment.
#define DEFINE(n)                                                       \
    KEEP static unsigned f##n(unsigned x) {                             \
        if (n % 3 == 0 && x % 4 == 0) return x + n;                     \
        if (n % 5 == 0) return mix(x ^ n);                              \
        for (unsigned i = 0; i < n % 4 * (x & 1); i++) x = x * n + i;   \
        return n % 7 == 0 ? mix(x) + 1 : x - n;                         \
    }
#define NAME(n) f##n,
#define TEN(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) each(n##8) each(n##9)
#define FIFTY(each, a, b, c, d, e) TEN(each, a) TEN(each, b) TEN(each, c) TEN(each, d) TEN(each, e)
#define ALL(each) FIFTY(each, 10, 11, 12, 13, 14) FIFTY(each, 15, 16, 17, 18, 19) FIFTY(each, 20, 21, 22, 23, 24) FIFTY(each, 25, 26, 27, 28, 29)

ALL(DEFINE)
static unsigned (*const functions[FUNCTIONS])(unsigned) = {ALL(NAME)};
static pthread_barrier_t together;

KEEP static void *run(void *result) {
    unsigned x = 1;
    for (int first = 0; first < FUNCTIONS; first += AT_A_TIME) {
        pthread_barrier_wait(&together);
        for (int i = 0; i < 60000; i++) x = functions[first + i % AT_A_TIME](x) + i;
    }
    *(unsigned *)result = x;
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    unsigned results[THREADS], sum = 0;
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, run, &results[i])) return 2;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        sum += results[i];
    }
    printf("%u\n", sum);
    return 0;
}
