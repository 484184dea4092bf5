// Stands in for librocprofiler-sdk, which is not packaged. It starts its tool as the SDK does, and then plays the
// callbacks of a launch and a copy through HIP, and of dispatches straight through HSA.
#define _GNU_SOURCE
#include "mock_rocprofiler.h"
#include <dlfcn.h>
#include <time.h>

#define KIND(name) ROCPROFILER_CALLBACK_TRACING_##name
#define PHASE(name) ROCPROFILER_CALLBACK_PHASE_##name
#define CALL(name) ROCPROFILER_HIP_RUNTIME_API_ID_##name

enum { CPU = 70, LAST_GPU = 72, KERNEL = 9, FAILS = 1 };

static rocprofiler_callback_tracing_cb_t callbacks[KIND(LAST)];
static int is_initialising, is_started;

rocprofiler_status_t rocprofiler_create_context(rocprofiler_context_id_t *context) {
    context->handle = 41;
    return !is_initialising;
}

rocprofiler_status_t rocprofiler_start_context(rocprofiler_context_id_t context) {
    is_started = context.handle == 41;
    return !is_started;
}

rocprofiler_status_t rocprofiler_configure_callback_tracing_service(rocprofiler_context_id_t context,
                                                                    rocprofiler_callback_tracing_kind_t kind,
#if SDK_VERSION >= 10000
                                                                    const
#endif
                                                                    rocprofiler_tracing_operation_t *operations,
                                                                    size_t count,
                                                                    rocprofiler_callback_tracing_cb_t callback,
                                                                    void *data) {
    if (!is_initialising || context.handle != 41 || count != 0 || callbacks[kind])
        return 1;
    callbacks[kind] = callback;
    return 0;
}

rocprofiler_status_t rocprofiler_query_callback_tracing_kind_operation_name(rocprofiler_callback_tracing_kind_t kind,
                                                                            rocprofiler_tracing_operation_t operation,
                                                                            const char **name, uint64_t *length) {
    *name = operation == CALL(hipLaunchKernel) ? "hipLaunchKernel" : "hipMemcpyAsync";
    return 0;
}

rocprofiler_status_t rocprofiler_query_available_agents(rocprofiler_agent_version_t version,
                                                        rocprofiler_query_available_agents_cb_t callback, size_t size,
                                                        void *data) {
    // The host has further GPUs, which this process may not use.
    const rocprofiler_agent_v0_t agents[] = {
        {.id = {CPU}, .type = ROCPROFILER_AGENT_TYPE_CPU},
        {.id = {71}, .type = ROCPROFILER_AGENT_TYPE_GPU, .node_id = 2, .logical_node_id = 1},
        {.id = {LAST_GPU}, .type = ROCPROFILER_AGENT_TYPE_GPU, .node_id = 5, .logical_node_id = 2}};
    const void *list[] = {&agents[0], &agents[1], &agents[2]};
    return version != ROCPROFILER_AGENT_INFO_VERSION_0 || size > sizeof *agents || callback(version, list, 3, data);
}

// What rocprofiler-register calls. The SDK starts once, with the tools that it finds then.
int rocprofiler_set_api_table(void) {
    static int has_started;
    if (has_started++)
        return 1;
    rocprofiler_configure_func_t configure = dlsym(RTLD_DEFAULT, "rocprofiler_configure");
    rocprofiler_tool_configure_result_t *tool = configure(SDK_VERSION, "mock", 0, NULL);
    is_initialising = 1;
    if (tool && tool->size == sizeof *tool)
        tool->initialize(NULL, tool->tool_data);
    is_initialising = 0;
    return 0;
}

// Another tool's way in, which fails once the SDK has started.
int rocprofiler_force_configure(void) { return rocprofiler_set_api_table(); }

static void emit(int kind, int operation, int phase, uint64_t correlation, void *payload) {
    static rocprofiler_user_data_t kept[KIND(LAST)];
    const rocprofiler_callback_tracing_record_t record = {
        .correlation_id.internal = correlation, .kind = kind, .operation = operation, .phase = phase, .payload = payload};
    if (is_started && callbacks[kind])
        callbacks[kind](record, &kept[kind], NULL);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void dispatch(uint64_t correlation, uint64_t duration) {
    rocprofiler_callback_tracing_kernel_dispatch_data_t data = {.dispatch_info = {.agent_id = {LAST_GPU},
                                                                                  .queue_id = {3},
                                                                                  .kernel_id = KERNEL,
                                                                                  .private_segment_size = 48,
                                                                                  .group_segment_size = 512,
                                                                                  .workgroup_size = {64, 2, 1},
                                                                                  .grid_size = {320, 6, 1}}};
    emit(KIND(KERNEL_DISPATCH), ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, PHASE(ENTER), correlation, &data);
    emit(KIND(KERNEL_DISPATCH), ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, PHASE(EXIT), correlation, &data);
    data.start_timestamp = now();
    while (now() < (data.end_timestamp = data.start_timestamp + duration)) {
    }
    if (duration == FAILS)
        data.start_timestamp = 0;
    emit(KIND(KERNEL_DISPATCH), ROCPROFILER_KERNEL_DISPATCH_COMPLETE, PHASE(NONE), correlation, &data);
}

void mock_play(uint64_t kernel_object) {
    rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t symbol = {
        .kernel_id = KERNEL, .kernel_name = "idle.kd", .kernel_object = kernel_object};
    emit(KIND(CODE_OBJECT), ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, PHASE(ENTER), 0, &symbol);

    rocprofiler_callback_tracing_hip_api_data_t call = {
        .args.hipLaunchKernel = {.numBlocks = {5, 3, 1}, .sharedMemBytes = 256, .stream = (void *)0x57}};
    emit(KIND(HIP_RUNTIME_API), CALL(hipLaunchKernel), PHASE(ENTER), 1, &call);
    dispatch(1, 70000);
    emit(KIND(HIP_RUNTIME_API), CALL(hipLaunchKernel), PHASE(EXIT), 1, &call);

    call = (rocprofiler_callback_tracing_hip_api_data_t){.args.hipMemcpyAsync = {.sizeBytes = 4096, .kind = 2, .stream = (void *)0x57}};
    rocprofiler_callback_tracing_memory_copy_data_t copy = {.dst_agent_id = {CPU}, .src_agent_id = {LAST_GPU}, .bytes = 4096};
    emit(KIND(HIP_RUNTIME_API), CALL(hipMemcpyAsync), PHASE(ENTER), 2, &call);
    // The SDK names a copy of rows so, whatever its direction.
    emit(KIND(MEMORY_COPY), ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE, PHASE(ENTER), 2, &copy);
    emit(KIND(HIP_RUNTIME_API), CALL(hipMemcpyAsync), PHASE(EXIT), 2, &call);
    copy.start_timestamp = now();
    copy.end_timestamp = copy.start_timestamp + 500;
    emit(KIND(MEMORY_COPY), ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE, PHASE(EXIT), 2, &copy);

    dispatch(3, FAILS);
}

void mock_play_last_kernel(void) { dispatch(4, 20000); }
