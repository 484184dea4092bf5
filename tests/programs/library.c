// Defines the function NAME, which needs its constructor NAME_starts to have run.
#include "keep.h"

#define JOIN(a, b) a##b
#define STARTS(name) JOIN(name, _starts)

static volatile int factor;

#ifdef __cplusplus
extern "C" {
#endif
KEEP __attribute__((constructor)) void STARTS(NAME)(void) { factor = 3; }
KEEP int NAME(int value) { return factor * value; }
#ifdef __cplusplus
}
#endif
