// Works in short steps until its own CPU time reaches the given milliseconds.
#include <stdlib.h>
#include <time.h>

__attribute__((noipa)) static long step(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    for (volatile int i = 0; i < 200000; i++) {}
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
    while (argc > 1 && step() < atol(argv[1])) {}
    return 0;
}
