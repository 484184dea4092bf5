// An all-reduce of 1,024 floats through RCCL. Its header needs a newer HIP than the compiler's.
#include "simulated_gpu.h"
#include <hip/hip_runtime.h>

extern "C" {
int ncclCommInitAll(void **communicators, int count, const int *devices);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *communicator, hipStream_t);
int ncclCommDestroy(void *communicator);
}

int main() {
    const int device = 0, float32 = 7, sum = 0;
    void *communicator, *from, *to;
    CHECK(hipMalloc(&from, 4096));
    CHECK(hipMalloc(&to, 4096));
    CHECK(ncclCommInitAll(&communicator, 1, &device));
    CHECK(ncclAllReduce(from, to, 1024, float32, sum, communicator, nullptr));
    CHECK(hipDeviceSynchronize());
    CHECK(ncclCommDestroy(communicator));
    puts("reduced");
}
