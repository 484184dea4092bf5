// Spends its time in one function, and there in one that is inlined. As a library it is called through `entry`.
#include "keep.h"
#include "spin.h"

#ifndef NAME
#define NAME hot_work
#endif

static inline __attribute__((always_inline)) void inner_step(void) { spin(30); }

KEEP static void NAME(void) { inner_step(); }

KEEP int entry(void) {
    for (int count = 0; count < 15; count++) NAME();
    return 0;
}

int main(void) { return entry() != 0; }
