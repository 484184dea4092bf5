// A chain through two kernels on one stream and the wait for them: setup, first_kernel, second_kernel, report.
#include "path_steps.h"
#include "simulated_gpu.h"
#include <hip/hip_runtime.h>

STEP(setup, 1) STEP(report, 1) STEP(hottest, 3)

__global__ void warm_up(uint64_t) {}
__global__ void first_kernel(uint64_t) {}
__global__ void second_kernel(uint64_t) {}

int main() {
    warm_up<<<1, 1>>>(lasting(0));
    CHECK(hipDeviceSynchronize());
    setup();
    first_kernel<<<1, 1>>>(lasting(2000ull * BEAT_US));
    second_kernel<<<1, 1>>>(lasting(2000ull * BEAT_US));
    hottest();
    CHECK(hipDeviceSynchronize());
    report();
}
