// A call tree of 1,000 functions, up to 60 deep, whose shape follows a random number generator.
#include "measure.h"

static unsigned long state = 88172645463325252ul;
static long left;
static long (*const functions[1000])(int);

static inline __attribute__((always_inline)) unsigned long next(void) {
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

// Each makes up to three calls, and fewer the deeper it is.
#define DEFINE(n)                                                                     \
    __attribute__((noipa)) static long f##n(int depth) {                              \
        CLOCKED;                                                                      \
        long sum = 1##n;                                                              \
        unsigned long dice = next();                                                  \
        int calls = depth < 60 ? dice % (depth < 20 ? 4 : 3) : 0;                     \
        for (; calls > 0 && left > 0; calls--) {                                      \
            left--;                                                                   \
            sum += functions[(1##n * 7 + (dice >>= 8) % 16) % 1000](depth + 1);       \
        }                                                                             \
        return sum;                                                                   \
    }
#define NAME(n) f##n,
#define TEN(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) each(n##8) each(n##9)
#define HUNDRED(each, n) TEN(each, n##0) TEN(each, n##1) TEN(each, n##2) TEN(each, n##3) TEN(each, n##4) \
                         TEN(each, n##5) TEN(each, n##6) TEN(each, n##7) TEN(each, n##8) TEN(each, n##9)
#define ALL(each) HUNDRED(each, 0) HUNDRED(each, 1) HUNDRED(each, 2) HUNDRED(each, 3) HUNDRED(each, 4) \
                  HUNDRED(each, 5) HUNDRED(each, 6) HUNDRED(each, 7) HUNDRED(each, 8) HUNDRED(each, 9)

ALL(DEFINE)
static long (*const functions[1000])(int) = {ALL(NAME)};

static long work(long calls) {
    long sum = 0;
    for (left = calls; left > 0;) {
        left--;
        sum += functions[next() % 1000](0);
    }
    return sum;
}

int main(int argc, char **argv) { return measure(argc, argv, work); }
