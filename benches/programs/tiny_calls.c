// Calls of two tiny functions, 15 million unless an argument says otherwise. Prints what measure.h says.
#include "measure.h"

__attribute__((noipa)) static long triple(long x) {
    CLOCKED;
    return 3 * x + 1;
}

__attribute__((noipa)) static long pair(long x) {
    CLOCKED;
    return triple(x) + triple(x + 1);
}

static long work(long calls) {
    long sum = 0;
    for (long i = 0; i < calls / 3; i++) sum += pair(i);
    return sum;
}

int main(int argc, char **argv) { return measure(argc, argv, work); }
