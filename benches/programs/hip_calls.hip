// Prints the nanoseconds for two clock reads, for a call that does next to nothing, for one that has an argument and a
// correlation, and for a launch. With the argument `calls` or `work`, it is its own tracer, which asks HIP for that
// much and does nothing with it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <hip/hip_runtime.h>
#include <string>
#include <unistd.h>
#include <vector>

extern "C" void hipRegisterTracerCallback(int (*)(uint32_t, uint32_t, void *));

__global__ void nothing() {}

static bool wants_work;

static int empty_tracer(uint32_t domain, uint32_t, void *data) {
    const uint32_t calls = 3;
    using Phase = void (*)(uint32_t, void *);
    struct Call {
        uint64_t correlation, rest[191];
        Phase enter, exit;
    };
    if (domain != calls)
        return !wants_work;
    auto call = static_cast<Call *>(data);
    call->correlation = 1;
    call->enter = call->exit = [](uint32_t, void *) {};
    return 0;
}

// The median over batches. Between them the simulated GPU and the recorder catch up, lest they take the thread's core.
template <typename Work> static void measure(int batch, Work work) {
    std::vector<double> times(200);
    for (auto &time : times) {
        (void)hipDeviceSynchronize();
        usleep(1000);
        const auto start = std::chrono::steady_clock::now();
        for (int index = 0; index < batch; index++)
            work();
        time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / batch;
    }
    std::sort(times.begin(), times.end());
    printf("%f\n", times[times.size() / 2]);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        wants_work = argv[1] == std::string("work");
        hipRegisterTracerCallback(empty_tracer);
    }
    int device;
    measure(1000, [] { __asm__ volatile("rdtsc; rdtsc" ::: "rax", "rdx"); });
    measure(1000, [&] { (void)hipGetDevice(&device); });
    measure(1000, [] { (void)hipMemcpyAsync(nullptr, nullptr, 0, hipMemcpyDefault); });
    measure(200, [] { (void)hipLaunchKernel((const void *)nothing, 1, 64, nullptr, 0, nullptr); });
    return hipDeviceSynchronize();
}
