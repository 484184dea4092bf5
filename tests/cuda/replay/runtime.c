// Stands in for a shared CUDA runtime, whose launch plays the capture's lines for one.
#include "replay.h"
#include <cuda_runtime_api.h>

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **player, size_t shared, cudaStream_t stream) {
    if (grid.x != 1 || grid.z != 3 || block.x != 4 || block.z != 6 || shared != 7 || stream != (void *)8)
        return cudaErrorInvalidConfiguration;
    // Its own entry and exit, and the driver's.
    for (int line = 0; line < 4; line++) play((struct Player *)player);
    return cudaSuccess;
}
