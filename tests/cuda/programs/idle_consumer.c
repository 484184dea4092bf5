// The floor: for CUDA_INJECTION64_PATH, has CUPTI record the GPU's work and throws the records away.
// With WITH_CALLBACKS defined, it also has an empty function called around each launch.
#include <cupti.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20 };

static void lend(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = malloc(*bytes = BUFFER_BYTES);
    *most_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used) { free(buffer); }

static void ignore(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {}

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    if (cuptiSubscribe(&subscriber, ignore, NULL) || cuptiActivityRegisterCallbacks(lend, take_back) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL))
        abort();
#ifdef WITH_CALLBACKS
    if (cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000))
        abort();
#endif
    return 1;
}
