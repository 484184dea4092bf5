// Does the steps that its arguments name, on the stand-in for CUDA's driver.
#include "replay.h"
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic uint32_t replays;

__attribute__((noinline)) void *compute(void *count) {
    for (long index = 0; index < (long)count; index++) replay(1000 * replays++);
    return NULL;
}

static void ignore(void) {}

int main(int count, char **steps) {
    for (char **step = steps + 1; *step; step++) {
#define IS(name) !strcmp(*step, name)
        if (IS("start")) {
            cuInit(0);
            if (dlerror()) puts("dlerror");
        } else if (IS("replay")) {
            compute((void *)1);
        } else if (IS("threads")) {
            pthread_t threads[4];
            for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, compute, (void *)150);
            for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
        } else if (IS("hang")) {
            listener.submit(&(struct Line){"kernel", .rest = "1000000000000 0 99 1 1 1 1 1 1 0 0 0 8 endless"}, 0, now());
        } else if (IS("peer")) {
            // The capture is of one GPU. The next argument is the correlation of its call.
            listener.submit(&(struct Line){"peer", .rest = "1 1 5 4096"}, atoi(*++step), now());
        } else if (IS("flush")) {
            // The tracer has dealt with one flush when it makes the next.
            for (int before = listener.flushes; listener.flushes < before + 2;) usleep(10000);
        } else if (IS("load")) {
            dlopen(*++step, RTLD_NOW | RTLD_LOCAL);
        } else if (IS("profile")) {
            int (*subscribe)(void **, void (*)(void), void *) = dlsym(dlopen(*++step, RTLD_NOW), "cuptiSubscribe");
            printf("subscribed %d\n", subscribe(&(void *){0}, ignore, NULL));
        } else if (IS("clock")) {
            const uint64_t *offset = dlsym(dlopen(*++step, RTLD_NOW), "clock_offset");
            printf("records are timed by %s\n", *offset ? "the wall clock" : "the uptime");
        } else if (IS("which")) {
            printf("%s\n", dlopen(*++step, RTLD_NOW | RTLD_NOLOAD) ? "loaded" : "absent");
        } else if (IS("fork")) {
            if (fork() == 0) exit(0);
            wait(NULL);
        } else if (IS("setuid")) {
            printf("setuid %d\n", setuid(getuid()));
        } else if (IS("_exit")) {
            _exit(0);
        } else if (IS("kill")) {
            raise(SIGKILL);
        } else {
            return 2;
        }
    }
}
