// Teams that shrink and grow, with serial code between the regions and after the last. The first argument is how many
// regions the third thread sleeps through.
#include "keep.h"
#include <stdlib.h>
#include <unistd.h>

KEEP void work(void) { __asm__ volatile(""); }

KEEP void region(int threads) {
#pragma omp parallel num_threads(threads)
    work();
    work();
}

int main(int count, char **words) {
    for (int round = 0; round < 3; round++) {
        region(3);
        usleep(round * 20000);
    }
    for (int round = count > 1 ? atoi(words[1]) : 0; round > 0; round--) region(2);
    region(3);
    usleep(20000);
}
