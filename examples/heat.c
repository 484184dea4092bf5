// Heat spreading over a plate, on three threads. The argument is the number of rounds.
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))

enum { WORKERS = 3, SIZE = 1500, SWEEPS = 12 };

typedef double Row[SIZE];
typedef struct {
    Row *now, *next;
    int first, last;
} Band;

static pthread_barrier_t swept;

KEEP void relax_row(Row *to, Row *from, int y) {
    for (int x = 1; x < SIZE - 1; x++)
        to[y][x] = (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 4;
}

KEEP void relax_band(const Band *band, Row *to, Row *from) {
    for (int y = band->first; y < band->last; y++) relax_row(to, from, y);
}

KEEP void radiate(const Band *band, Row *plate) {
    for (int y = band->first; y < band->last; y++)
        for (int x = 1; x < SIZE - 1; x++) plate[y][x] -= 1e-9 * pow(plate[y][x], 3.9);
}

KEEP int wait_for_neighbours(void) { return pthread_barrier_wait(&swept) == PTHREAD_BARRIER_SERIAL_THREAD; }

KEEP void *work(void *argument) {
    const Band *band = argument;
    pthread_setname_np(pthread_self(), "worker");
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        Row *from = sweep % 2 ? band->next : band->now, *to = sweep % 2 ? band->now : band->next;
        relax_band(band, to, from);
        if (sweep % 3 == 0) radiate(band, to);
        wait_for_neighbours();
    }
    return NULL;
}

KEEP Row *new_plate(void) {
    Row *plate = calloc(SIZE, sizeof *plate);
    if (!plate) abort();
    for (int y = 0; y < SIZE; y++)
        for (int x = 0; x < SIZE; x++) plate[y][x] = 50 + 50 * sin(x / 40.0) * cos(y / 40.0);
    return plate;
}

KEEP double mean_temperature(Row *plate) {
    double sum = 0;
    for (int y = 0; y < SIZE; y++)
        for (int x = 0; x < SIZE; x++) sum += plate[y][x];
    return sum / (SIZE * SIZE);
}

KEEP double simulate(void) {
    Row *now = new_plate(), *next = new_plate();
    pthread_t threads[WORKERS];
    Band bands[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        bands[i] = (Band){now, next, 1 + i * (SIZE - 2) / WORKERS, 1 + (i + 1) * (SIZE - 2) / WORKERS};
        if (pthread_create(&threads[i], NULL, work, &bands[i])) abort();
    }
    for (int i = 0; i < WORKERS; i++) pthread_join(threads[i], NULL);
    double mean = mean_temperature(now);
    free(now);
    free(next);
    return mean;
}

int main(int argc, char **argv) {
    pthread_barrier_init(&swept, NULL, WORKERS);
    for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) printf("mean temperature %.3f\n", simulate());
    return 0;
}
