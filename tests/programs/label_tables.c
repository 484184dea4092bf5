// Switches and computed gotos whose cases fall into each other, so that only their tables show where they start.
// OFFSET is the type of the tables of label differences.
#include "keep.h"
#include <stdio.h>

KEEP unsigned tail_bytes(const unsigned char *p, int n, unsigned h) {
    switch (n & 7) {
    case 7: h ^= p[6] << 6;
    case 6: h += p[5] << 5;
    case 5: h ^= p[4] << 4;
    case 4: h += p[3] << 3;
    case 3: h ^= p[2] << 2;
    case 2: h += p[1];
    case 1: h ^= p[0];
    case 0: h++;
    }
    return h;
}

KEEP unsigned falling(int n, unsigned h) {
    for (; n > 9; n -= 9) h = h * h + n;
    switch (n) {
    case 0: h *= 3;
    case 1: h ^= 77;
    case 2: h *= 5;
    case 3: h ^= 9;
    case 4: h *= h;
    case 5: h = ~h;
    case 6: return h + h;
    default: __builtin_unreachable();
    }
}

KEEP unsigned by_offset(int n, unsigned h) {
    // cppcheck-suppress syntaxError ; it does not know labels as values
    static const OFFSET offsets[] = {&&a - &&a, &&b - &&a, &&c - &&a, &&d - &&a, &&e - &&a};
    goto *(&&a + offsets[n]);
a:  h *= 3;
b:  h ^= 77;
c:  h *= h;
d:  h = ~h;
e:  return h + h;
}

int main(int count, char **words) {
    for (int i = 0; i < 7; i++)
        printf("%u %u %u\n", tail_bytes((void *)"abcdefgh", i, count), falling(i, count + 4), by_offset(i % 5, count + i));
    return 0;
}
