// Keeps more values alive than 16 registers hold, with operands and immediates of every size.
#include <stdio.h>

long table[64], scale;
short narrow;

#define EACH(M) M(0) M(1) M(2) M(3) M(4) M(5) M(6) M(7) M(8) M(9) M(10) M(11) M(12) M(13) M(14) M(15) M(16) M(17) \
    M(18) M(19) M(20) M(21) M(22) M(23) M(24) M(25) M(26) M(27)
#define LOAD(n) long v##n = ((volatile long *)table)[n];
#define MIX(n) \
    v##n = (v##n * (n * 40 + 3) ^ last >> n % 7) + (last > scale ? n * 99999 : (short)(narrow & 0x1234)); \
    last = v##n - table[v##n & 63];
#define STORE(n) ((volatile long *)table)[n] = v##n + last;

long mix(long last) {
    EACH(LOAD) EACH(MIX) EACH(STORE)
    return last;
}

int main(int argc, char **argv) {
    for (int round = 0; round < argc; round++) printf("%ld\n", mix(round));
    return 0;
}
