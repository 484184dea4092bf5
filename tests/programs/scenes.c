// Each argument names something for a sampler to see. It exits with 1 if a wait was interrupted.
#define _GNU_SOURCE
#include "keep.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))
// Keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("")

INLINED long microseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

#define FOR_CPU_TIME(ms) \
    for (long end = microseconds(CLOCK_THREAD_CPUTIME_ID) + 1000 * (ms); microseconds(CLOCK_THREAD_CPUTIME_ID) < end;)

INLINED void inlined_spin(void) { for (int step = 0; step < 3000000; step++) __asm__ volatile("imul %%eax, %%eax" ::: "eax"); }
KEEP void burn(long ms) { FOR_CPU_TIME(ms) inlined_spin(); }

KEEP void rest(long ms) { if (poll(NULL, 0, ms) != 0) exit(1); }
KEEP void work(long ms) { burn(ms); STAY; }

// How long the thread has waited for a CPU, in microseconds.
INLINED long queued(int schedstat) {
    char text[80] = "";
    long nanoseconds;
    if (pread(schedstat, text, sizeof text - 1, 0) < 0 || sscanf(text, "%*s %ld", &nanoseconds) != 1) exit(2);
    return nanoseconds / 1000;
}

// A clock that stands still meanwhile.
INLINED long awake_or_asleep(int schedstat) {
    for (;;) {
        long before = queued(schedstat), now = microseconds(CLOCK_MONOTONIC);
        if (queued(schedstat) == before) return now - before;
    }
}

// Prints the share of the time that it really slept, which depends on the machine's load.
KEEP void halves(void) {
    long start = microseconds(CLOCK_MONOTONIC), rested = 0;
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    for (int round = 0; round < 40; round++) {
        work(20);
        rested -= awake_or_asleep(schedstat);
        rest(20);
        rested += awake_or_asleep(schedstat);
    }
    printf("%f\n", 100.0 * rested / (microseconds(CLOCK_MONOTONIC) - start));
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int ends[2];
KEEP void *on_lock(void *unused) { pthread_mutex_lock(&lock); return unused; }
KEEP void *on_pipe(void *unused) { char byte; if (read(ends[0], &byte, 1) != 1) exit(1); return unused; }
KEEP void on_sleep(void) { if (usleep(500000)) exit(1); }
KEEP void waits(void) {
    pthread_t threads[2];
    if (pipe(ends)) exit(2);
    pthread_mutex_lock(&lock);
    pthread_create(&threads[0], NULL, on_lock, NULL);
    pthread_create(&threads[1], NULL, on_pipe, NULL);
    on_sleep();
    pthread_mutex_unlock(&lock);
    if (write(ends[1], "", 1) != 1) exit(2);
    for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
}

KEEP void deep(int levels) {
    volatile char room[1000];
    room[0] = 0;
    if (levels) deep(levels - 1); else burn(400);
    room[1] = room[0];
}

KEEP void handler(int unused) { (void)unused; burn(200); STAY; }
KEEP void interrupted(void) { signal(SIGUSR1, handler); raise(SIGUSR1); STAY; }
KEEP void in_vdso(void) { FOR_CPU_TIME(200) for (int step = 0; step < 300000; step++) microseconds(CLOCK_MONOTONIC); }

KEEP void in_library(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*function)(double) = dlsym(library, "tgamma");
    FOR_CPU_TIME(200) for (int step = 0; step < 200000; step++) function(1.5 + step % 50);
    dlclose(library);
}

KEEP void in_kernel(void) {
    static char block[1 << 20];
    int zeroes = open("/dev/zero", O_RDONLY);
    FOR_CPU_TIME(600) for (int step = 0; step < 300; step++) if (read(zeroes, block, sizeof block) < 0) exit(1);
    close(zeroes);
}

KEEP void generated(void) {
    // push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];
    memcpy(page, code, sizeof code);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) exit(2);
    fprintf(map, "%lx %zx made at run time\n", (unsigned long)page, sizeof code);
    fclose(map);
    FOR_CPU_TIME(300) ((void (*)(long))page)(20000000);
    puts(path);
}

KEEP void *first(void *unused) { burn(200); STAY; return unused; }
KEEP void *second(void *unused) { burn(200); STAY; return unused; }
KEEP void child(void) { burn(200); _exit(0); }
KEEP void family(void) {
    pthread_t threads[2];
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_create(&threads[0], NULL, first, NULL);
    rest(50);
    pthread_create(&threads[1], NULL, second, NULL);
    for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
    if (!fork()) child();
    wait(NULL);
}

// 16,384 page faults.
KEEP void touch(void) {
    const long bytes = 64 << 20;
    volatile char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, bytes, MADV_NOHUGEPAGE);
    for (long at = 0; at < bytes; at += 4096) {
        memory[at] = 1;
        for (int step = 0; step < 10000; step++) STAY;
    }
}

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
#define SCENE(name, ...) if (!strcmp(argv[index], #name)) name(__VA_ARGS__)
        SCENE(halves); SCENE(waits); SCENE(deep, 300); SCENE(interrupted); SCENE(in_vdso); SCENE(in_library);
        SCENE(in_kernel); SCENE(generated); SCENE(family); SCENE(touch); SCENE(work, 300); SCENE(rest, 300);
    }
    return 0;
}
