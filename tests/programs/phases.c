// Runs a phase for each line of its input, named by the line's first letter, and answers when that is over.
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static long tiny(long x) { return 3 * x + 1; }

#define PHASE(name) \
    __attribute__((noipa)) static long name(long calls) { \
        long sum = 0; \
        for (long i = 0; i < calls; i++) sum += tiny(i); \
        return sum; \
    }
PHASE(phase_a)
PHASE(phase_b)

__attribute__((noipa)) static void serve(void) {
    char line[64];
    while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin)) (line[0] == 'a' ? phase_a : phase_b)(atol(line + 1));
}

int main(void) {
    serve();
    puts("over");
    return 0;
}
