// 200 phases of 10,000 brief calls each.
#include "keep.h"

static volatile long calls;

KEEP void brief(void) { calls++; }

KEEP void phase(void) {
    for (int i = 0; i < 10000; i++) brief();
    calls++;
}

int main(void) {
    for (int i = 0; i < 200; i++) phase();
    return 0;
}
