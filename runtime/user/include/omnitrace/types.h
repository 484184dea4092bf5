/* The results of the functions in user.h, and the table that they call through. */
#ifndef OMNITRACE_TYPES_H_
#define OMNITRACE_TYPES_H_

#include "categories.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum OMNITRACE_USER_ERROR {
    OMNITRACE_USER_SUCCESS,
    /* The program is not being traced. */
    OMNITRACE_USER_ERROR_NO_BINDING,
    OMNITRACE_USER_ERROR_BAD_VALUE,
    OMNITRACE_USER_ERROR_INVALID_CATEGORY,
    OMNITRACE_USER_ERROR_INTERNAL,
    OMNITRACE_USER_ERROR_LAST
} omnitrace_user_error_t;

typedef enum OMNITRACE_USER_CONFIGURE_MODE {
    /* Take the callbacks that are not null. */
    OMNITRACE_USER_UNION_CONFIG,
    /* Take them all. */
    OMNITRACE_USER_REPLACE_CONFIG,
    /* Clear those that differ. */
    OMNITRACE_USER_INTERSECT_CONFIG,
    OMNITRACE_USER_CONFIGURE_MODE_LAST
} omnitrace_user_configure_mode_t;

/* A callback returns 0 if all went well. */
typedef int (*omnitrace_trace_func_t)(void);
typedef int (*omnitrace_region_func_t)(const char *name);
typedef int (*omnitrace_annotated_region_func_t)(const char *name, omnitrace_annotation_t *annotations, size_t count);

typedef struct omnitrace_user_callbacks {
    omnitrace_trace_func_t start_trace, stop_trace, start_thread_trace, stop_thread_trace;
    omnitrace_region_func_t push_region, pop_region, progress;
    omnitrace_annotated_region_func_t push_annotated_region, pop_annotated_region, annotated_progress;
} omnitrace_user_callbacks_t;

#define OMNITRACE_USER_CALLBACKS_INIT {NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL}

#ifdef __cplusplus
}
#endif

#endif
