// Stands in for libcuda.so.1: starts the injected tool, and plays a capture's lines to the stand-in for CUPTI.
#include "replay.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Listener listener;

CUresult cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    int (*inject)(void) = path ? dlsym(dlopen(path, RTLD_NOW), "InitializeInjection") : NULL;
    dlerror();
    if (inject) inject();
    if (listener.started) listener.started();
    return CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int *version) {
    *version = getenv("DRIVER_VERSION") ? atoi(getenv("DRIVER_VERSION")) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 2;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID   ? 1
             : attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID    ? 0xab + device
             : attribute == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID ? 3
                                                              : -1;
    return CUDA_SUCCESS;
}

static struct Line *lines;
static int line_count;

const struct Line *captured(int index) {
    if (!lines) {
        FILE *file = fopen(getenv("CAPTURE"), "r");
        struct Line *line = lines = calloc(1000, sizeof *lines);
        while (fscanf(file, "%7s %lu %u %255[^\n]", line->kind, &line->time, &line->correlation, line->rest) == 4) line++;
        line_count = line - lines;
        fclose(file);
    }
    return index < line_count ? &lines[index] : NULL;
}

// Calls come no sooner after each other than they did, so their work still ends before whatever waited for it.
void play(struct Player *player) {
    const struct Line *call = captured(player->index++), *next = captured(player->index), *work;
    if (!is_call(call)) return;
    // Only the driver's start and the pause in the capture take longer.
    if (call->time - player->previous > 50000000) player->shift = 0;
    while (now() < call->time + player->shift) {}
    uint32_t correlation = call->correlation + player->correlation_offset;
    listener.call(call, correlation);
    player->shift = now() - (player->previous = call->time);
    bool is_innermost = !strcmp(call->kind, "enter") && !strcmp(next->kind, "exit");
    for (int index = 0; is_innermost && (work = captured(index)); index++)
        if (!is_call(work) && work->correlation == call->correlation)
            listener.submit(work, correlation, work->time + player->shift);
}

void replay(uint32_t correlation_offset) {
    typeof(cudaLaunchKernel) *launch = getenv("RUNTIME") ? dlsym(dlopen(getenv("RUNTIME"), RTLD_NOW), "cudaLaunchKernel") : NULL;
    struct Player player = {.correlation_offset = correlation_offset};
    for (const struct Line *line; listener.call && (line = captured(player.index));) {
        if (!launch || !strstr(line->rest, " cudaLaunchKernel "))
            play(&player);
        else if (launch(NULL, (dim3){1, 2, 3}, (dim3){4, 5, 6}, (void **)&player, 7, (void *)8))
            abort();
    }
    if (launch && launch(NULL, (dim3){0}, (dim3){0}, NULL, 0, NULL) != cudaErrorInvalidConfiguration) abort();
}
