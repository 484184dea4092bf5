// Loads a library and calls it 10 times, under the difficulty that the argument names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *use_library(void *path) {
    usleep(50000);
    void (*function)(void) = dlsym(dlopen(path, RTLD_NOW), "loaded_late");
    for (int call = 0; call < 10; call++) function();
    exit(0);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    if (!strcmp(argv[1], "locked") && mlockall(MCL_CURRENT)) return 3;
    if (!strcmp(argv[1], "one-descriptor")) {
        int last = 0;
        for (int next; (next = dup(0)) >= 0;) last = next;
        close(last);
    }
    if (!strcmp(argv[1], "no-main-thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, use_library, argv[2]);
        pthread_exit(NULL);
    }
    use_library(argv[2]);
}
