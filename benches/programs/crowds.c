// crowds WHAT N: N threads that work at once, N idle ones until it is killed, N processes in turn, N calls, or the
// libraries lib/1.so to lib/N.so, loaded one by one.
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t together;

__attribute__((noipa)) static void step(int rounds) {
    for (volatile int i = 0; i < rounds; i++) {}
}

static void *work(void *is_idle) {
    pthread_barrier_wait(&together);
    while (is_idle) pause();
    for (int i = 0; i < 10; i++) step(100000);
    return NULL;
}

static int run_threads(int count, void *is_idle) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&together, NULL, count + 1);
    for (int i = 0; i < count; i++)
        if (!threads || pthread_create(&threads[i], NULL, work, is_idle)) exit(1);
    pthread_barrier_wait(&together);
    printf("%d\n", getpid());
    fflush(stdout);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    free(threads);
    return 0;
}

int main(int argc, char **argv, char **environment) {
    if (argc < 3) return 0;
    int count = atoi(argv[2]);
    if (!strcmp(argv[1], "threads") || !strcmp(argv[1], "idle")) return run_threads(count, argv[1][0] == 'i' ? argv : NULL);
    for (int i = 1; i <= count; i++) {
        char path[32];
        pid_t child;
        if (argv[1][0] == 'c') {
            step(1);
        } else if (argv[1][0] == 'p') {
            if (posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], NULL}, environment) || wait(NULL) < 0) return 1;
        } else {
            snprintf(path, sizeof path, "lib/%d.so", i);
            if (!dlopen(path, RTLD_NOW)) return 1;
        }
    }
    return 0;
}
