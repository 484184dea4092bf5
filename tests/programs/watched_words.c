// Writes to one word, for a breakpoint to count.
#include "keep.h"

volatile int watched;

KEEP static void often(void) {
    for (int count = 0; count < 30000; count++) watched = count;
}

KEEP static void rarely(void) {
    for (int count = 0; count < 10000; count++) watched = count;
}

int main(void) {
    often();
    rarely();
    return 0;
}
