// What the checks trace on a real GPU. The argument chooses a scene, which prints what it knows as "name value" lines.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call)                                              \
    if (int error = (call)) {                                    \
        fprintf(stderr, "%s failed with %d\n", #call, error);    \
        exit(1);                                                 \
    }

constexpr long MILLISECOND = 1000000;

__device__ void pause_for(long nanoseconds) {
    long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

__global__ void tiny() {}
__global__ void spin(long nanoseconds) { pause_for(nanoseconds); }
__global__ void timed(long nanoseconds) { pause_for(nanoseconds); }

template <int STEP> __global__ void add(int *values) {
    __shared__ int shared[64];
    shared[threadIdx.x] = STEP;
    __syncthreads();
    values[blockIdx.x * blockDim.x + threadIdx.x] += shared[63 - threadIdx.x];
}

__global__ void heat(float *sink) {
    float a = threadIdx.x, b = 1;
    for (int step = 0; step < 400000; step++) a = a * 0.999f + b, b = b * 0.998f + a * 1e-3f;
    if (a == 0) *sink = b;
}

static long now() {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static void launch_rounds(cudaStream_t (&streams)[4], int rounds) {
    for (int round = 0; round < rounds; round++) {
        for (int launch = 0; launch < 100; launch++) tiny<<<1, 1, 0, streams[launch % 4]>>>();
        CHECK(cudaDeviceSynchronize());
    }
}

static void time_with_events() {
    cudaEvent_t start, end;
    CHECK(cudaEventCreate(&start) || cudaEventCreate(&end));
    for (long nanoseconds = 1100000; nanoseconds < 100 * MILLISECOND; nanoseconds += nanoseconds / 4) {
        // The rest is queued while this runs, so the events do not count the time of the launch.
        spin<<<1, 1>>>(MILLISECOND);
        CHECK(cudaEventRecord(start));
        timed<<<1, 1>>>(nanoseconds);
        float milliseconds;
        CHECK(cudaEventRecord(end) || cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end));
        printf("event_ns %.0f\n", milliseconds * 1e6);
    }
}

// Keeps the GPU busy with 8 GiB in use, and asks nvidia-smi about it every two seconds.
static void hold_steady(int seconds) {
    float *memory;
    char address[32];
    CHECK(cudaMalloc(&memory, 8ul << 30) || cudaDeviceGetPCIBusId(address, sizeof address, 0));
    printf("pci %s\n", address);
    std::string query = "nvidia-smi --format=csv,noheader,nounits --query-gpu=power.draw,memory.used,temperature.gpu,"
                        "utilization.gpu,clocks.sm --id=" + std::string(address);
    for (long start = now(), asked = start; now() - start < seconds * 1000 * MILLISECOND;) {
        bool is_time = now() - asked > 2000 * MILLISECOND;
        for (int launch = 0; launch < (is_time ? 100 : 10); launch++) heat<<<1024, 256>>>(memory);
        if (is_time) {
            double watts, mebibytes, celsius, busy, megahertz;
            FILE *answer = popen(query.c_str(), "r");
            CHECK(fscanf(answer, "%lf, %lf, %lf, %lf, %lf", &watts, &mebibytes, &celsius, &busy, &megahertz) != 5);
            printf("smi_ns %ld\nwatts %f\nmebibytes %f\ncelsius %f\nbusy %f\nmegahertz %f\n", asked = now(), watts,
                   mebibytes, celsius, busy, megahertz);
            pclose(answer);
        }
        CHECK(cudaDeviceSynchronize());
    }
}

static void launches(int seconds) {
    cudaStream_t streams[4];
    for (auto &stream : streams) CHECK(cudaStreamCreate(&stream));
    // A kernel's first launch loads it, which would count in its events.
    timed<<<1, 1>>>(0);
    launch_rounds(streams, 500);
    hold_steady(seconds);
    launch_rounds(streams, 500);
    time_with_events();
}

static void variety() {
    int *values, *copy, host[256] = {};
    cudaStream_t stream;
    CHECK(cudaMalloc(&values, sizeof host) || cudaMalloc(&copy, sizeof host) || cudaStreamCreate(&stream));
    nvtxRangePushA("transfers");
    CHECK(cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice) || cudaMemset(copy, 0, 512));
    add<1><<<4, 64, 128>>>(values);
    nvtxRangePop();

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < 3; node++) add<10><<<4, 64, 0, stream>>>(values);
    // Long enough for a tracer to flush in the middle of the capture.
    usleep(300000);
    CHECK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&executable, graph));
    for (int launch = 0; launch < 2; launch++) CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));

    cudaFunction_t function;
    void *arguments[] = {&values};
    CHECK(cudaGetFuncBySymbol(&function, (void *)add<100>));
    CHECK(cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr));
    spin<<<dim3(2, 3, 4), dim3(8, 4, 2), 0, stream>>>(2 * MILLISECOND);
    CHECK(cudaMemcpyAsync(copy, values, 256, cudaMemcpyDeviceToDevice, stream) || cudaDeviceSynchronize());
    CHECK(cudaMemcpy(host, copy, 4, cudaMemcpyDeviceToHost));
    printf("sum %d\nerror %d\n", host[0], cudaSetDevice(1000));
    cudaGetLastError();
}

// Under a tracer, its CUPTI is loaded by now.
static void versions() {
    int runtime;
    CHECK(cudaFree(nullptr) || cudaRuntimeGetVersion(&runtime));
    printf("versions CUDA %d.%d", runtime / 1000, runtime % 1000 / 10);
    for (auto name : {"libcupti.so.12", "libcupti.so.13"})
        if (dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) printf(", %s", name);
    puts("");
}

static void die() {
    printf("death_ns %ld\n", now());
    fflush(stdout);
    raise(SIGKILL);
}

int main(int count, char **words) {
    std::string scene = count > 1 ? words[1] : "";
    if (scene == "launches" && count > 2) {
        launches(atoi(words[2]));
    } else if (scene == "variety") {
        variety();
    } else if (scene == "versions") {
        versions();
    } else if (scene == "killed") {
        CHECK(cudaFree(nullptr));
        // One kernel is always in flight.
        cudaEvent_t event;
        CHECK(cudaEventCreate(&event));
        for (long start = now(); now() - start < 2200 * MILLISECOND;) {
            CHECK(cudaEventRecord(event));
            spin<<<1, 1>>>(10 * MILLISECOND);
            CHECK(cudaEventSynchronize(event));
        }
        die();
    } else if (scene == "hung") {
        spin<<<1, 1>>>(0);
        for (int launch = 0; launch < 100; launch++) tiny<<<1, 1>>>();
        spin<<<1, 1>>>(2000 * MILLISECOND);
        sleep(1);
        die();
    } else if (scene == "worker") {
        if (fork() == 0) {
            for (int launch = 0; launch < 100; launch++) tiny<<<1, 1>>>();
            _exit(cudaDeviceSynchronize());
        }
        wait(nullptr);
        return 0;
    } else {
        return 2;
    }
    CHECK(cudaGetLastError());
}
