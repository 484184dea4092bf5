// Calls each of 1,000 functions very often, and a while later each ten more times.
#include "keep.h"
#include <unistd.h>

static volatile long sink;

#define TEN(M, n) M(n##0) M(n##1) M(n##2) M(n##3) M(n##4) M(n##5) M(n##6) M(n##7) M(n##8) M(n##9)
#define HUNDRED(M, n) TEN(M, n##0) TEN(M, n##1) TEN(M, n##2) TEN(M, n##3) TEN(M, n##4) \
                      TEN(M, n##5) TEN(M, n##6) TEN(M, n##7) TEN(M, n##8) TEN(M, n##9)
#define ALL(M) HUNDRED(M, 10) HUNDRED(M, 11) HUNDRED(M, 12) HUNDRED(M, 13) HUNDRED(M, 14) \
               HUNDRED(M, 15) HUNDRED(M, 16) HUNDRED(M, 17) HUNDRED(M, 18) HUNDRED(M, 19)
#define DEFINE(n) KEEP void f##n(void) { sink += n; }
#define CALL(n) f##n();

ALL(DEFINE)

KEEP void late(void) {
    for (int count = 0; count < 10; count++) {
        ALL(CALL)
    }
}

int main(void) {
    for (int count = 0; count < 2500; count++) {
        ALL(CALL)
    }
    sleep(2);
    late();
    return 0;
}
