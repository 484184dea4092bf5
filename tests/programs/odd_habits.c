// Things that programs do which a tracer can break. The argument chooses one, and each ends by printing "ok".
#define _GNU_SOURCE
#include "keep.h"
#include "spin.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

static volatile long sink, is_over;

KEEP long hot(long value) { return value * 3 + 1; }

static void *keep_calling(void *unused) {
    while (!is_over) sink = hot(sink);
    return unused;
}

static void unloads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_calling, NULL);
    for (int count = 0; count < 600; count++) {
        void *library = dlopen("./library.so", RTLD_NOW);
        usleep(100);
        dlclose(library);
        usleep(100);
    }
    is_over = 1;
    pthread_join(thread, NULL);
}

static void writes_own_code(void) {
    // The planner must not see this access, or it would leave the function alone.
    volatile char *volatile code = (char *)hot;
    mprotect((void *)((uintptr_t)code & ~4095ul), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    for (long count = 0; count < 40000000; count++) sink = hot(count);
    char first = *code;
    *code = first;
}

KEEP __attribute__((section("movable"))) static long sum_up(volatile long count) {
    long sum = 0;
    while (count) sum += count--;
    return sum;
}

static void copies_own_code(void) {
    extern char __start_movable[], __stop_movable[];
    void *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, __start_movable, (uintptr_t)__stop_movable - (uintptr_t)__start_movable);
    if (((long (*)(long))copy)(100) != sum_up(100)) abort();
}

static void confines_itself(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    const int allowed[] = {SCMP_SYS(write), SCMP_SYS(exit_group), SCMP_SYS(brk)};
    for (int index = 0; index < 3; index++) seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[index], 0);
    seccomp_load(filter);
    for (long count = 0; count < 30000000; count++) sink = hot(count);
}

static void burn(void) {
    for (long count = 0; count < 300000000; count++) sink++;
}

static void runs_on_a_tiny_stack(void) {
    static ucontext_t caller, coroutine;
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 4096, PROT_NONE);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = pages + 4096, .ss_size = 2048};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, burn, 0);
    swapcontext(&caller, &coroutine);
}

static void reads_own_end(void) {
    char end[7];
    FILE *self = fopen("/proc/self/exe", "r");
    if (fseek(self, -7, SEEK_END) || !fread(end, 7, 1, self) || memcmp(end, "PAYLOAD", 7)) abort();
    fclose(self);
}

int main(int argc, char **argv) {
#define SCENE(name) strcmp(argv[1], #name) ? (void)0 : name()
    // This gives the program a copy of the loader's variable.
    sink = hot(_r_debug.r_version);
    SCENE(unloads), SCENE(writes_own_code), SCENE(copies_own_code), SCENE(runs_on_a_tiny_stack), SCENE(reads_own_end);
    SCENE(confines_itself);
    _exit(write(1, "ok\n", 3) != 3);
}
