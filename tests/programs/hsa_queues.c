// Dispatches through HSA itself: bursts that overrun a small queue, and kernels that the program times. It does that in as
// many lives of HSA as its argument says, and then dies.
#include "hsa_kernel.h"
#include <signal.h>

static void dispatch(hsa_queue_t *queue, uint64_t kernel, uint64_t *arguments, hsa_signal_t signal) {
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) {
    }
    hsa_kernel_dispatch_packet_t *packet = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
    *packet = (hsa_kernel_dispatch_packet_t){.header = HSA_PACKET_TYPE_INVALID,
                                             .setup = 1,
                                             .workgroup_size_x = 128,
                                             .grid_size_x = 1024,
                                             .kernel_object = kernel,
                                             .kernarg_address = arguments,
                                             .completion_signal = signal};
    __atomic_store_n(&packet->header, HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static void dispatch_and_wait(hsa_queue_t *queue, uint64_t kernel, uint64_t *arguments, hsa_signal_t signal) {
    hsa_signal_store_relaxed(signal, 1);
    dispatch(queue, kernel, arguments, signal);
    CHECK(hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED));
}

int main(int argc, char **argv) {
    uint64_t brief[4] = {lasting(2000)}, long_one[4] = {lasting(3000000)};
    for (int lives = atoi(argv[1]); lives > 0; lives--) {
        uint64_t kernel = load_kernel();
        hsa_signal_t signal;
        CHECK(hsa_signal_create(1, 0, NULL, &signal));
        for (int is_timed = 0; is_timed < 2; is_timed++) {
            hsa_queue_t *queue;
            CHECK(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue));
            CHECK(hsa_amd_profiling_set_profiler_enabled(queue, is_timed));
            for (int count = 0; count < 500; count++)
                dispatch(queue, kernel, brief, (hsa_signal_t){0});
            dispatch_and_wait(queue, kernel, long_one, signal);
            if (is_timed) {
                hsa_amd_profiling_dispatch_time_t time;
                CHECK(hsa_amd_profiling_get_dispatch_time(gpu, signal, &time));
                printf("%.1f ms\n", (time.end - time.start) / 1e6);
                fflush(stdout);
                if (lives == 1)
                    raise(SIGKILL);
            }
            CHECK(hsa_queue_destroy(queue));
        }
        CHECK(hsa_signal_destroy(signal));
        CHECK(hsa_shut_down());
    }
}
