// Functions, regions and a thread whose names look like syntax.
#define _GNU_SOURCE
#include <omnitrace/user.h>
#include <pthread.h>

__attribute__((noipa)) static void inner(const char *name) {
    omnitrace_user_push_region(name);
    for (volatile int i = 0; i < 3000000; i++) {
    }
    omnitrace_user_pop_region(name);
}

static void *outer(void *unused) {
    const char *names[] = {"=1+1", "a \"b\", c\nd\\", "</svg><script>document.title = 1</script>", "bad \xff\xfe bytes"};
    pthread_setname_np(pthread_self(), "\"worker\"\xff");
    for (int i = 0; i < 12; i++) inner(names[i % 4]);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, outer, NULL);
    return pthread_join(thread, NULL);
}
