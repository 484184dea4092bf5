// Stands in for CUPTI, with the real headers' layouts. It keeps buffers as CUPTI 12.8 and 13.0 did on an H100: a record
// is pending until a flush finds its work ended, and a buffer comes back only when none is, or by force.
#include "replay.h"
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 Kernel;
typedef CUpti_ActivityMemcpy6 Copy;
#else
typedef CUpti_ActivityKernel9 Kernel;
typedef CUpti_ActivityMemcpy5 Copy;
#endif
typedef CUpti_ActivityMemset4 Fill;
typedef CUpti_ActivityMemcpyPtoP4 PeerCopy;

static const uint32_t PENDING = 1u << 31;

static CUpti_CallbackFunc callback;
// How far the client's clock was ahead of ours when it was set. The real CUPTI does not look at it again either.
uint64_t clock_offset;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static bool callbacks[CUPTI_CB_DOMAIN_SIZE + 1][2048], kinds[CUPTI_ACTIVITY_KIND_COUNT];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t capacity, used, count;
static struct { Kernel *record; uint64_t start, end; } works[1 << 15];

static size_t size_of(uint32_t kind) {
    return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(Kernel)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(Copy)
           : kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(Fill)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY2         ? sizeof(PeerCopy)
                                                         : 0;
}

static void set_clock(CUpti_TimestampCallbackFunc timestamp) {
    uint64_t time = now(), offset = timestamp() - time;
    // The client's clock is another than ours unless the two agree to within a second.
    clock_offset = offset < 1000000000 ? 0 : offset;
}

static void flush(bool is_forced) {
    uint64_t time = now(), offset = clock_offset;
    bool is_complete = true;
    for (size_t index = 0; index < count; index++) {
        bool has_ended = works[index].end <= time;
        if (has_ended) works[index].record->start = works[index].start + offset, works[index].record->end = works[index].end + offset;
        if (has_ended || is_forced) works[index].record->kind &= ~PENDING;
        is_complete &= has_ended || is_forced;
    }
    if (buffer && is_complete) {
        complete(NULL, 0, buffer, capacity, used);
        buffer = NULL, used = count = 0;
    }
}

static void add(const void *record, uint64_t start, uint64_t duration) {
    uint32_t kind = ((const CUpti_Activity *)record)->kind;
    size_t most_records;
    if (!kinds[kind]) return;
    pthread_mutex_lock(&lock);
    while (buffer && used + size_of(kind) > capacity) flush(false);
    if (!buffer) request(&buffer, &capacity, &most_records);
    works[count].record = (Kernel *)(buffer + used), works[count].start = start, works[count].end = start + duration;
    memcpy(works[count].record, record, size_of(kind));
    works[count++].record->kind |= PENDING;
    used += size_of(kind);
    pthread_mutex_unlock(&lock);
}

static void submit(const struct Line *line, uint32_t correlation, uint64_t start) {
    uint64_t duration;
    uint32_t device, stream;
    int length;
    sscanf(line->rest, "%lu %u %u %n", &duration, &device, &stream, &length);
    const char *rest = line->rest + length;
#define PLACE .deviceId = device, .contextId = 1, .streamId = stream, .correlationId = correlation
    if (!strcmp(line->kind, "kernel")) {
        Kernel it = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, PLACE, .name = strrchr(rest, ' ') + 1};
        sscanf(rest, "%d %d %d %d %d %d %d %d %u %hu", &it.gridX, &it.gridY, &it.gridZ, &it.blockX, &it.blockY, &it.blockZ,
               &it.staticSharedMemory, &it.dynamicSharedMemory, &it.localMemoryPerThread, &it.registersPerThread);
        add(&it, start, duration);
    } else if (!strcmp(line->kind, "copy")) {
        Copy it = {CUPTI_ACTIVITY_KIND_MEMCPY, PLACE};
        sscanf(rest, "%lu %hhu", &it.bytes, &it.copyKind);
        add(&it, start, duration);
    } else if (!strcmp(line->kind, "peer")) {
        add(&(PeerCopy){CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, PLACE, .bytes = atol(rest)}, start, duration);
    } else {
        add(&(Fill){CUPTI_ACTIVITY_KIND_MEMSET, PLACE, .bytes = atol(rest)}, start, duration);
    }
}

static void call(const struct Line *line, uint32_t correlation) {
    unsigned domain, id;
    char name[64];
    uint64_t words[3] = {0};
    sscanf(line->rest, "%u %u %*s %63s %lu %lu", &domain, &id, name, &words[1], &words[2]);
    CUpti_CallbackData data = {.callbackSite = strcmp(line->kind, "enter") ? CUPTI_API_EXIT : CUPTI_API_ENTER,
                               .functionName = name, .functionParams = words, .functionReturnValue = &words[1],
                               .correlationId = correlation};
    if (callbacks[domain][id]) callback(NULL, domain, id, &data);
}

static void started(void) {
    if (callbacks[CUPTI_CB_DOMAIN_RESOURCE][CUPTI_CBID_RESOURCE_CU_INIT_FINISHED])
        callback(NULL, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, &(CUpti_ResourceData){0});
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *user) {
    if (callback || getenv("DEBUGGER")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    if (getenv("UNSUPPORTED")) return CUPTI_ERROR_NOT_SUPPORTED;
    callback = function;
    listener.started = started, listener.call = call, listener.submit = submit;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    callback = NULL;
    memset(callbacks, 0, sizeof callbacks);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    char start[32];
    int length = snprintf(start, sizeof start, "%d %u ", domain, id);
    const struct Line *line;
    for (int index = 0; (line = captured(index)); index++)
        if (is_call(line) && !strncmp(line->rest, start, length)) {
            *name = strndup(line->rest + length, strcspn(line->rest + length, " "));
            return CUPTI_SUCCESS;
        }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    pthread_mutex_lock(&lock);
    flush(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    listener.flushes++;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t bytes, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : records;
    if (next >= records + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (!size_of(((CUpti_Activity *)next)->kind)) return CUPTI_ERROR_INVALID_KIND;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

#define SUCCEEDS(statement) { statement; return CUPTI_SUCCESS; }
CUptiResult cuptiGetVersion(uint32_t *version) SUCCEEDS(*version = getenv("VERSION") ? atoi(getenv("VERSION")) : CUPTI_API_VERSION)
CUptiResult cuptiGetResultString(CUptiResult result, const char **text) SUCCEEDS(*text = "CUPTI_ERROR_NOT_SUPPORTED")
CUptiResult cuptiEnableCallback(uint32_t is_on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain, CUpti_CallbackId id)
    SUCCEEDS(callbacks[domain][id] = is_on)
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) SUCCEEDS(kinds[kind] = true)
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) SUCCEEDS(kinds[kind] = false)
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc function) SUCCEEDS(set_clock(function))
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend, CUpti_BuffersCallbackCompleteFunc take_back)
    SUCCEEDS(request = lend; complete = take_back)
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped)
    SUCCEEDS(static bool is_told; *dropped = getenv("DROPPED") && !is_told ? atoi(getenv("DROPPED")) : 0; is_told = true)
