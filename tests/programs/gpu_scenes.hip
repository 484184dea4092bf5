// What HIP programs do to tracers. The first argument chooses the scene.
#include "simulated_gpu.h"
#include <csignal>
#include <hip/hip_runtime.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

extern "C" {
void hipRegisterTracerCallback(int (*)(uint32_t, uint32_t, void *));
hipError_t hipGetFuncBySymbol(hipFunction_t *, const void *);
__attribute__((weak)) int roctxProfilerPause(uint64_t thread);
__attribute__((weak)) int roctxProfilerResume(uint64_t thread);
}

template <int N> __global__ void numbered(uint64_t duration) {}

// It has 1,024 bytes of LDS, 400 or more of scratch, and needs the registers that it names.
__global__ void demanding(uint64_t duration, int *result) {
    __shared__ int shared[256];
    volatile int own[100];
    own[duration % 100] = shared[threadIdx.x] = 1;
    __syncthreads();
    *result = own[threadIdx.x] + shared[threadIdx.y];
#ifdef __HIP_DEVICE_COMPILE__
    asm volatile("" ::: "v39", "a7", "s52");
#endif
}

template <int N> static void launch(hipStream_t stream = nullptr) {
    numbered<N><<<N + 1, 64, 0, stream>>>(lasting(1000 * (N + 1)));
}

template <int N> static void launch_many() {
    hipStream_t stream;
    CHECK(hipSetDevice(N % 2));
    CHECK(hipStreamCreate(&stream));
    for (int count = 0; count < 25000; count++)
        launch<N>(stream);
    CHECK(hipStreamSynchronize(stream));
}

static void do_some_of_everything() {
    const size_t bytes = 4 << 20;
    std::vector<char> pageable(bytes);
    void *on_device, *pinned;
    hipStream_t stream;
    hipEvent_t event;
    CHECK(hipMalloc(&on_device, 2 * bytes));
    CHECK(hipHostMalloc(&pinned, bytes));
    CHECK(hipStreamCreate(&stream));
    CHECK(hipEventCreate(&event));
    demanding<<<dim3(5, 3, 2), dim3(32, 4, 2), 512, stream>>>(lasting(2500000), (int *)on_device);
    hipStream_t waiting;
    CHECK(hipStreamCreate(&waiting));
    // HIP needs no barrier for an event that is over, so the stream is held up until then.
    static volatile bool may_go_on;
    const auto hold_up = [](hipStream_t, hipError_t, void *) {
        while (!may_go_on)
            usleep(1000);
    };
    CHECK(hipStreamAddCallback(stream, hold_up, nullptr, 0));
    CHECK(hipEventRecord(event, stream));
    CHECK(hipStreamWaitEvent(waiting, event, 0));
    may_go_on = true;
    CHECK(hipMemcpy(on_device, pageable.data(), bytes, hipMemcpyHostToDevice));
    CHECK(hipMemcpyAsync(pinned, on_device, bytes / 2, hipMemcpyDeviceToHost, stream));
    CHECK(hipMemcpyHtoDAsync((char *)on_device + 4096, pinned, bytes / 4, stream));
    CHECK(hipMemcpyDtoD((char *)on_device + bytes, on_device, bytes / 8));
    CHECK(hipMemcpy2D(on_device, 4096, pinned, 2048, 1024, 100, hipMemcpyHostToDevice));
    CHECK(hipMemsetD32Async(on_device, 7, 1000, stream));

    hipFunction_t function;
    uint64_t duration = lasting(9000);
    void *arguments[] = {&duration};
    CHECK(hipGetFuncBySymbol(&function, (const void *)numbered<8>));
    CHECK(hipModuleLaunchKernel(function, 9, 1, 1, 64, 1, 1, 128, stream, arguments, nullptr));

    hipGraph_t graph;
    hipGraphExec_t runnable;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    launch<4>(stream), launch<5>(stream), launch<6>(stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    for (int replay = 0; replay < 2; replay++)
        CHECK(hipGraphLaunch(runnable, stream));
}

template <int N> static void launch_and_wait() {
    launch<N>();
    CHECK(hipDeviceSynchronize());
}

// The kernel's record comes only after very many other calls.
static void poll_behind_a_kernel() {
    hipEvent_t event;
    static volatile bool may_go_on;
    const auto hold_up = [](hipStream_t, hipError_t, void *) {
        while (!may_go_on)
            usleep(1000);
    };
    CHECK(hipEventCreate(&event));
    CHECK(hipStreamAddCallback(nullptr, hold_up, nullptr, 0));
    launch<0>();
    CHECK(hipEventRecord(event, nullptr));
    for (int count = 0; count < 400000; count++) {
        (void)hipEventQuery(event);
        CHECK(hipFree(nullptr));
    }
    may_go_on = true;
}

static void move_in_a_graph() {
    char *memory;
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t runnable;
    CHECK(hipMalloc(&memory, 8192));
    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(hipMemsetAsync(memory, 1, 4096, stream));
    CHECK(hipMemcpyAsync(memory + 4096, memory, 4096, hipMemcpyDeviceToDevice, stream));
    launch<0>(stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    CHECK(hipGraphLaunch(runnable, stream));
}

// Each branch launches the same kernel, which takes 100 µs for each of its workgroups.
static void branch_in_a_graph() {
    hipStream_t streams[2];
    hipEvent_t forked, joined;
    hipGraph_t graph;
    hipGraphExec_t runnable;
    CHECK(hipStreamCreate(&streams[0]));
    CHECK(hipStreamCreate(&streams[1]));
    CHECK(hipEventCreate(&forked));
    CHECK(hipEventCreate(&joined));
    CHECK(hipStreamBeginCapture(streams[0], hipStreamCaptureModeGlobal));
    launch<1>(streams[0]);
    CHECK(hipEventRecord(forked, streams[0]));
    CHECK(hipStreamWaitEvent(streams[1], forked, 0));
    numbered<0><<<50, 1, 0, streams[0]>>>(lasting(5000000));
    numbered<0><<<1, 1, 0, streams[1]>>>(lasting(100000));
    CHECK(hipEventRecord(joined, streams[1]));
    CHECK(hipStreamWaitEvent(streams[0], joined, 0));
    CHECK(hipStreamEndCapture(streams[0], &graph));
    CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
    for (int count = 0; count < 5; count++)
        CHECK(hipGraphLaunch(runnable, streams[0]));
}

int main(int argc, char **argv) {
    const std::string scene = argc > 1 ? argv[1] : "";
    if (scene == "many") {
        std::thread threads[] = {std::thread(launch_many<0>), std::thread(launch_many<1>), std::thread(launch_many<2>),
                                 std::thread(launch_many<3>)};
        for (auto &thread : threads)
            thread.join();
    } else if (scene == "everything") {
        do_some_of_everything();
    } else if (scene == "workers") {
        for (int device = 0; device < 2; device++)
            if (fork() == 0) {
                CHECK(hipSetDevice(device));
                device == 0 ? launch_and_wait<0>() : launch_and_wait<1>();
                _exit(0);
            }
        for (int status; wait(&status) > 0;)
            CHECK(status);
        return 0;
    } else if (scene == "killed") {
        for (int count = 0; count < 50; count++)
            launch<0>();
        // HIP reports the work before it calls back.
        static volatile bool is_done;
        CHECK(hipStreamAddCallback(nullptr, [](hipStream_t, hipError_t, void *) { is_done = true; }, nullptr, 0));
        while (!is_done)
            usleep(1000);
        numbered<1><<<1, 64>>>(lasting(600000000000));
        raise(SIGKILL);
    } else if (scene == "rival") {
        launch_and_wait<0>();
        hipRegisterTracerCallback([](uint32_t, uint32_t, void *) { return -1; });
        launch_and_wait<1>();
        hipRegisterTracerCallback(nullptr);
        launch<2>();
    } else if (scene == "rival-first") {
        hipRegisterTracerCallback([](uint32_t, uint32_t, void *) { return -1; });
        launch_and_wait<1>();
        hipRegisterTracerCallback(nullptr);
        launch<2>();
    } else if (scene == "polls") {
        poll_behind_a_kernel();
    } else if (scene == "graph") {
        move_in_a_graph();
    } else if (scene == "branches") {
        branch_in_a_graph();
    } else if (scene == "pauses") {
        launch<0>();
        roctxProfilerPause(0);
        launch<1>();
        roctxProfilerResume(0);
        roctxProfilerPause(gettid());
        launch<2>();
        std::thread(launch<3>, nullptr).join();
        roctxProfilerResume(gettid());
        launch<4>();
    } else {
        launch<0>();
    }
    CHECK(hipDeviceSynchronize());
    return 0;
}
