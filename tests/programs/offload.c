// One kernel of 2 ms on each device, launched by OpenMP straight through HSA.
#include "simulated_gpu.h"

int omp_get_num_devices(void);

int main(void) {
    static uint64_t results[1 << 20];
    for (int device = 0; device < omp_get_num_devices(); device++) {
        uint64_t duration = lasting(2000000);
#pragma omp target device(device) firstprivate(duration) map(tofrom : results)
        results[0] = duration;
        // Had the region fallen back to the host, it would have run.
        printf("%d %s\n", device, results[0] ? "on the host" : "offloaded");
    }
}
