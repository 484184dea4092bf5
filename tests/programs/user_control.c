// Calls a function of its own in each state that start_trace and stop_trace can bring about.
#include <omnitrace/user.h>
#include <pthread.h>

#define DEFINE(name) \
    __attribute__((noipa)) static void *name(void *unused) { \
        omnitrace_user_progress(#name); \
        return unused; \
    }
DEFINE(before_start)
DEFINE(started)
DEFINE(thread_while_started)
DEFINE(thread_stopped)
DEFINE(other_thread)
DEFINE(stopped)
DEFINE(thread_while_stopped)

static void in_thread(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

int main(void) {
    before_start(NULL);
    omnitrace_user_start_trace();
    started(NULL);
    in_thread(thread_while_started);
    omnitrace_user_stop_thread_trace();
    thread_stopped(NULL);
    in_thread(other_thread);
    omnitrace_user_start_thread_trace();
    started(NULL);
    omnitrace_user_stop_trace();
    stopped(NULL);
    in_thread(thread_while_stopped);
    return 0;
}
