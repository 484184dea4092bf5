// The outline of a solver on two GPUs, with something of everything that a trace can show.
#include "simulated_gpu.h"
#include <cmath>
#include <hip/hip_runtime.h>
#include <vector>

extern "C" {
int roctxRangePushA(const char *);
int roctxRangePop();
}

constexpr size_t CELLS = 1 << 19;

__global__ void diffuse(uint64_t duration, double *cells) {}
__global__ void reduce_residual(uint64_t duration, double *cells) {}

struct Part {
    int device;
    hipStream_t stream;
    double *on_device, *on_host;
};

__attribute__((noinline)) void update_boundary(Part &part, int step) {
    for (size_t cell = 0; cell < CELLS; cell++)
        part.on_host[cell] = std::sin(step + cell * 0.001);
}

__attribute__((noinline)) void start_step(Part &part) {
    CHECK(hipSetDevice(part.device));
    CHECK(hipMemcpyAsync(part.on_device, part.on_host, CELLS * sizeof(double), hipMemcpyHostToDevice, part.stream));
    diffuse<<<CELLS / 256, 256, 0, part.stream>>>(lasting(9000000), part.on_device);
    reduce_residual<<<64, 256, 0, part.stream>>>(lasting(3000000), part.on_device);
}

__attribute__((noinline)) void finish_step(Part &part) { CHECK(hipStreamSynchronize(part.stream)); }

int main() {
    Part parts[] = {{0}, {1}};
    for (Part &part : parts) {
        CHECK(hipSetDevice(part.device));
        CHECK(hipStreamCreate(&part.stream));
        CHECK(hipMalloc(&part.on_device, CELLS * sizeof(double)));
        CHECK(hipHostMalloc(&part.on_host, CELLS * sizeof(double)));
    }
    for (int step = 0; step < 20; step++) {
        roctxRangePushA("time step");
        for (Part &part : parts) {
            update_boundary(part, step);
            start_step(part);
        }
        for (Part &part : parts)
            finish_step(part);
        roctxRangePop();
    }
}
