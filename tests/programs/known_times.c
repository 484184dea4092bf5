// Calls whose least durations are known. `main` naps through `early` for 2, 4 and 60 ms, and through `late` for as
// many milliseconds as the argument says, times one more than its rank. Then two threads nap once and twice.
#include "keep.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int calls;

KEEP void nap(long milliseconds) {
    usleep(milliseconds * 1000);
    calls++;
}

// The system call keeps a nap's first probe well apart from the one before, whose cost is then not taken from the nap.
#define nap(milliseconds) (getppid(), nap(milliseconds))

KEEP void early(void) {
    nap(2), nap(4), nap(60);
    calls++;
}

KEEP void late(long milliseconds) {
    nap(milliseconds);
    calls++;
}

KEEP void *worker(void *naps) {
    for (long left = (long)naps; left > 0; left--) nap(1);
    return NULL;
}

int main(int argc, char **argv) {
    const char *rank = getenv("PMI_RANK");
    early();
    late((argc > 1 ? atol(argv[1]) : 1) * (1 + (rank ? atol(rank) : 0)));
    for (long naps = 1; naps <= 2; naps++) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, (void *)naps);
        pthread_join(thread, NULL);
    }
    return 0;
}
