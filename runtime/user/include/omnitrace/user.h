/* Names regions of a program for its trace. Link with -lomnitrace-user.
 *
 * Each function returns an omnitrace_user_error_t, and does nothing in a program that is not being traced. */
#ifndef OMNITRACE_USER_H_
#define OMNITRACE_USER_H_

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A region ends on the thread that began it, by its name. The text is copied. */
int omnitrace_user_push_region(const char *name);
int omnitrace_user_pop_region(const char *name);
/* A moment. */
int omnitrace_user_progress(const char *name);

int omnitrace_user_push_annotated_region(const char *name, omnitrace_annotation_t *annotations, size_t count);
int omnitrace_user_pop_annotated_region(const char *name, omnitrace_annotation_t *annotations, size_t count);
int omnitrace_user_annotated_progress(const char *name, omnitrace_annotation_t *annotations, size_t count);

/* Whether instrumented functions are recorded, on this thread and on those that start later. Regions always are. */
int omnitrace_user_start_trace(void);
int omnitrace_user_stop_trace(void);
/* The same for this thread alone. */
int omnitrace_user_start_thread_trace(void);
int omnitrace_user_stop_thread_trace(void);

/* Changes what the functions above call. `former` may be null. */
int omnitrace_user_configure(omnitrace_user_configure_mode_t mode, omnitrace_user_callbacks_t callbacks,
                             omnitrace_user_callbacks_t *former);
int omnitrace_user_get_callbacks(omnitrace_user_callbacks_t *current);

const char *omnitrace_user_error_string(int result);

#ifdef __cplusplus
}
#endif

#endif
