// What programs for the simulated GPU share.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Passed to a kernel within its first 32 bytes of arguments, this makes it take that long, in steps of 10 ns. Give one
// to every kernel: where its arguments are shorter, an earlier kernel's may show through.
static inline uint64_t lasting(uint64_t nanoseconds) { return 0xD05EC5ull << 40 | nanoseconds; }

// For the calls of HIP, HSA and RCCL, which all return 0 on success.
#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        int status_ = (int)(call);                                                                                     \
        if (status_ != 0) {                                                                                            \
            fprintf(stderr, "%s:%d: %s returned %d\n", __FILE__, __LINE__, #call, status_);                            \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)
