// Puts the simulated driver through what the tests of tracing rely on. The first argument chooses the exercise.
#include "simulated_gpu.h"
#include <algorithm>
#include <hip/hip_runtime.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

__global__ void idle(uint64_t duration) {}

// Prints each device's PCI address, and the microseconds that a kernel took there.
static void time_kernels() {
    int devices = 0;
    CHECK(hipGetDeviceCount(&devices));
    for (int device = 0; device < devices; device++) {
        char address[32];
        hipEvent_t start, stop;
        float shortest = 1e9;
        CHECK(hipSetDevice(device));
        CHECK(hipDeviceGetPCIBusId(address, sizeof address, device));
        CHECK(hipEventCreate(&start));
        CHECK(hipEventCreate(&stop));
        // Behind a long kernel, the rest is queued before it starts, unless this thread is held up.
        for (int attempt = 0; attempt < 5; attempt++) {
            float milliseconds = 0;
            idle<<<1, 64>>>(lasting(20000000));
            CHECK(hipEventRecord(start));
            idle<<<4, 64>>>(lasting(3000000 + 4250000 * device));
            CHECK(hipEventRecord(stop));
            CHECK(hipEventSynchronize(stop));
            CHECK(hipEventElapsedTime(&milliseconds, start, stop));
            shortest = std::min(shortest, milliseconds);
        }
        printf("%s %.0f\n", address, shortest * 1000);
    }
}

static void move_data() {
    const size_t bytes = 16 << 20;
    std::vector<char> pageable(bytes, 7);
    void *on[2], *pinned;
    CHECK(hipHostMalloc(&pinned, bytes));
    for (int device = 0; device < 2; device++) {
        CHECK(hipSetDevice(device));
        CHECK(hipMalloc(&on[device], bytes));
        CHECK(hipMemset(on[device], 1, bytes));
        CHECK(hipMemcpy(on[device], pageable.data(), bytes, hipMemcpyHostToDevice));
        CHECK(hipMemcpyAsync(pinned, on[device], bytes, hipMemcpyDeviceToHost));
        CHECK(hipMemcpy(pageable.data(), on[device], 64, hipMemcpyDeviceToHost));
        CHECK(hipMemcpy2D(on[device], 4096, pinned, 2048, 1024, 1024, hipMemcpyHostToDevice));
    }
    CHECK(hipMemcpyPeer(on[0], 0, on[1], 1, bytes));
    CHECK(hipDeviceSynchronize());
    CHECK(hipFree(on[0]));
    CHECK(hipFree(on[1]));
    puts("moved");
}

static void replay_graph() {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t runnable;
    hipEvent_t start, stop;
    float milliseconds = 0;
    CHECK(hipStreamCreate(&stream));
    CHECK(hipEventCreate(&start));
    CHECK(hipEventCreate(&stop));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int node = 0; node < 3; node++)
        idle<<<1, 64, 0, stream>>>(lasting(5000000));
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    CHECK(hipEventRecord(start, stream));
    for (int replay = 0; replay < 2; replay++)
        CHECK(hipGraphLaunch(runnable, stream));
    CHECK(hipEventRecord(stop, stream));
    CHECK(hipEventSynchronize(stop));
    CHECK(hipEventElapsedTime(&milliseconds, start, stop));
    puts(milliseconds > 29.99 ? "replayed" : "ended early");
}

static void launch_from_threads() {
    std::vector<std::thread> threads;
    for (int index = 0; index < 4; index++)
        threads.emplace_back([index] {
            hipStream_t stream;
            CHECK(hipSetDevice(index % 2));
            CHECK(hipStreamCreate(&stream));
            for (int launch = 0; launch < 25000; launch++)
                idle<<<1, 64, 0, stream>>>(lasting(1000));
            CHECK(hipGetLastError());
            CHECK(hipStreamSynchronize(stream));
        });
    for (auto &thread : threads)
        thread.join();
    puts("launched");
}

int main(int argc, char **argv) {
    std::string exercise = argc > 1 ? argv[1] : "";
    if (exercise == "fork" && fork() != 0) {
        int status;
        wait(&status);
        CHECK(status);
    }
    time_kernels();
    if (exercise == "all") {
        move_data();
        replay_graph();
        launch_from_threads();
    }
}
