// The declarations of rocprofiler-sdk that its mock needs, for SDK_VERSION 400 (0.4.0) or 10000 (1.0.0). With
// -DREAL_HEADERS the mock is built on the SDK's own instead, which is how these are checked.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef REAL_HEADERS
#include <rocprofiler-sdk/registration.h>
#include <rocprofiler-sdk/rocprofiler.h>
#else
enum {
    ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API = 5,
    ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT = 10,
    ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH = 12,
    ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY = 13,
    ROCPROFILER_CALLBACK_TRACING_LAST,
    ROCPROFILER_CALLBACK_PHASE_NONE = 0,
    ROCPROFILER_CALLBACK_PHASE_ENTER = 1,
    ROCPROFILER_CALLBACK_PHASE_EXIT = 2,
    ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2,
    ROCPROFILER_KERNEL_DISPATCH_ENQUEUE = 1,
    ROCPROFILER_KERNEL_DISPATCH_COMPLETE = 2,
    ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST = 3,
    ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE,
    ROCPROFILER_AGENT_INFO_VERSION_0 = 1,
    ROCPROFILER_AGENT_TYPE_CPU = 1,
    ROCPROFILER_AGENT_TYPE_GPU = 2,
    // These two are only ever looked up by name.
    ROCPROFILER_HIP_RUNTIME_API_ID_hipLaunchKernel = 100 + SDK_VERSION / 100,
    ROCPROFILER_HIP_RUNTIME_API_ID_hipMemcpyAsync,
};

typedef uint32_t rocprofiler_status_t, rocprofiler_agent_version_t, rocprofiler_callback_tracing_kind_t;
typedef int32_t rocprofiler_tracing_operation_t;
typedef struct {
    uint64_t handle;
} rocprofiler_context_id_t, rocprofiler_agent_id_t, rocprofiler_queue_id_t;
typedef struct {
    uint64_t value;
} rocprofiler_user_data_t;
typedef struct {
    uint32_t x, y, z;
} rocprofiler_dim3_t;

typedef struct {
    uint64_t context_id, thread_id;
    struct {
        uint64_t internal, external;
#if SDK_VERSION >= 10000
        uint64_t ancestor;
#endif
    } correlation_id;
    uint32_t kind, operation, phase;
    void *payload;
} rocprofiler_callback_tracing_record_t;

typedef struct {
    uint64_t size;
    union {
        struct {
            const void *function_address;
            rocprofiler_dim3_t numBlocks, dimBlocks;
            void **args;
            size_t sharedMemBytes;
            void *stream;
        } hipLaunchKernel;
        struct {
            void *dst, *src;
            size_t sizeBytes;
            int kind;
            void *stream;
        } hipMemcpyAsync;
    } args;
} rocprofiler_callback_tracing_hip_api_data_t;

typedef struct {
    uint64_t size, kernel_id, code_object_id;
    const char *kernel_name;
    uint64_t kernel_object;
} rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;

typedef struct {
    uint64_t size, start_timestamp, end_timestamp;
    struct {
        uint64_t size;
        rocprofiler_agent_id_t agent_id;
        rocprofiler_queue_id_t queue_id;
        uint64_t kernel_id, dispatch_id;
        uint32_t private_segment_size, group_segment_size;
        rocprofiler_dim3_t workgroup_size, grid_size;
    } dispatch_info;
} rocprofiler_callback_tracing_kernel_dispatch_data_t;

typedef struct {
    uint64_t size, start_timestamp, end_timestamp;
    rocprofiler_agent_id_t dst_agent_id, src_agent_id;
    uint64_t bytes;
} rocprofiler_callback_tracing_memory_copy_data_t;

typedef struct {
    uint64_t size;
    rocprofiler_agent_id_t id;
    uint32_t type, others[65], node_id, logical_node_id;
} rocprofiler_agent_v0_t;

typedef struct {
    size_t size;
    int (*initialize)(void *finalize, void *tool_data);
    void (*finalize)(void *tool_data);
    void *tool_data;
} rocprofiler_tool_configure_result_t;

typedef rocprofiler_tool_configure_result_t *(*rocprofiler_configure_func_t)(uint32_t, const char *, uint32_t, void *);
typedef void (*rocprofiler_callback_tracing_cb_t)(rocprofiler_callback_tracing_record_t, rocprofiler_user_data_t *,
                                                  void *);
typedef rocprofiler_status_t (*rocprofiler_query_available_agents_cb_t)(rocprofiler_agent_version_t, const void **,
                                                                        size_t, void *);
#endif
