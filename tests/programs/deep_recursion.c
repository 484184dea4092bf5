// Keeps some 40 kB of its stack changing, which makes each sample dear to store and to unwind.
#include "keep.h"
#include "spin.h"
#include <string.h>

KEEP static void descend(int depth, int filler) {
    volatile char room[1000];
    memset((char *)room, filler + depth, sizeof room);
    depth ? descend(depth - 1, filler) : spin(1);
    room[0]++;
}

int main(void) {
    for (int round = 0; round < 2000; round++) descend(40, round);
}
