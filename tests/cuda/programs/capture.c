// For CUDA_INJECTION64_PATH: writes all that CUPTI tells of a program to the file $CAPTURE, for tests/cuda/replay.
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *file;
static uint64_t origin;

static void on_call(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    const CUpti_CallbackData *call = data;
    const uint64_t *words = call->functionParams;
    const char *name;
    uint64_t time;
    // The runtime starts with a hundred of these.
    if (!strcmp(call->functionName, "cuDeviceGetAttribute") && call->correlationId > 8) return;
    cuptiGetTimestamp(&time);
    cuptiGetCallbackName(domain, id, &name);
    fprintf(file, "%s %lu %u %d %u %s %s ", call->callbackSite == CUPTI_API_ENTER ? "enter" : "exit", time - origin,
            call->correlationId, domain, id, name, call->functionName);
    if (call->callbackSite == CUPTI_API_EXIT)
        fprintf(file, "%d 0\n", *(int *)call->functionReturnValue);
    else if (strstr(name, "Mem") || strstr(name, "Malloc"))
        fprintf(file, "%lu %lu\n", words[1], strstr(name, "lloc") ? 0 : words[2]);
    else
        fprintf(file, "0 0\n");
}

static void lend(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = malloc(*bytes = 1 << 20);
    *most_records = 0;
}

#define PRINT_START(word, record)                                                                                \
    fprintf(file, word " %lu %u %lu %u %u", (record)->start - origin, (record)->correlationId,                    \
            (record)->end - (record)->start, (record)->deviceId, (record)->streamId)

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used) {
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        const CUpti_ActivityKernel9 *kernel = (void *)record;
        const CUpti_ActivityMemcpy5 *copy = (void *)record;
        const CUpti_ActivityMemset4 *fill = (void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            PRINT_START("kernel", kernel);
            fprintf(file, " %d %d %d %d %d %d %d %d %u %u %s\n", kernel->gridX, kernel->gridY, kernel->gridZ,
                    kernel->blockX, kernel->blockY, kernel->blockZ, kernel->staticSharedMemory,
                    kernel->dynamicSharedMemory, kernel->localMemoryPerThread, kernel->registersPerThread, kernel->name);
        } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
            PRINT_START("copy", copy);
            fprintf(file, " %lu %u\n", copy->bytes, copy->copyKind);
        } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
            PRINT_START("fill", fill);
            fprintf(file, " %lu\n", fill->bytes);
        }
    }
    free(buffer);
}

static void flush(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    if (!(file = fopen(getenv("CAPTURE"), "w")) || cuptiSubscribe(&subscriber, on_call, NULL) ||
        cuptiGetTimestamp(&origin) || cuptiActivityRegisterCallbacks(lend, take_back) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET) ||
        cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API) ||
        cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) || atexit(flush))
        abort();
    return 1;
}
