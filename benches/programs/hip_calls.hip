// Prints the thread's CPU nanoseconds for two clock reads, for a call that does next to nothing, for one that has an
// argument and a correlation, and for a launch.
#include <cstdio>
#include <ctime>
#include <hip/hip_runtime.h>

__global__ void nothing() {}

template <typename Work> static void measure(int count, Work work) {
    timespec start, end;
    work();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int index = 0; index < count; index++)
        work();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
}

int main() {
    int device;
    measure(1000000, [] { __asm__ volatile("rdtsc; rdtsc" ::: "rax", "rdx"); });
    measure(500000, [&] { (void)hipGetDevice(&device); });
    measure(500000, [] { (void)hipMemcpyAsync(nullptr, nullptr, 0, hipMemcpyDefault); });
    measure(20000, [] { (void)hipLaunchKernel((const void *)nothing, 1, 64, nullptr, 0, nullptr); });
    return hipDeviceSynchronize();
}
