// Scenes in which time or memory is easily put down to the wrong function. The argument chooses one.
#define _GNU_SOURCE
#include "keep.h"
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

static volatile long sink, is_over;

KEEP static void compute(void) {
    for (int i = 0; i < 2000000; i++) sink = sink * 3 + 1;
}

KEEP static void checkpoint(int file) {
    static char block[1 << 20];
    for (int i = 0; i < 64; i++) sink = read(file, block, sizeof block);
}

// Prints the percentage of the CPU time that was checkpoint's.
static void system_calls(void) {
    double reading = 0;
    for (int file = open("/dev/zero", O_RDONLY); cpu_milliseconds() < 3000; reading += cpu_milliseconds()) {
        compute();
        reading -= cpu_milliseconds();
        checkpoint(file);
    }
    printf("%.0f\n", 100 * reading / cpu_milliseconds());
}

KEEP static void *task(void *unused) {
    spin(2);
    return unused;
}

static void short_threads(void) {
    for (int count = 0; count < 700; count++) {
        pthread_t thread;
        pthread_create(&thread, NULL, task, NULL);
        pthread_join(thread, NULL);
    }
    spin(600);
}

static void last_cpu(void) {
    cpu_set_t cpus;
    int last = CPU_SETSIZE;
    sched_getaffinity(0, sizeof cpus, &cpus);
    while (!CPU_ISSET(--last, &cpus)) {
    }
    CPU_ZERO(&cpus);
    CPU_SET(last, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    printf("%d\n", last);
    spin(200);
}

KEEP static void save(void) {
    sink = getpid();
    usleep(300000);
}

static void tail_call(void) {
    save();
    usleep(100000);
    sink++;
}

static ucontext_t scheduler, coroutines[2];

KEEP static void heavy(void) {
    for (int turn = 0; turn < 5; turn++) swapcontext(&coroutines[1], &scheduler), usleep(90000);
    sink++;
}

KEEP static void light(void) {
    for (int turn = 0; turn < 5; turn++) swapcontext(&coroutines[0], &scheduler), usleep(10000);
    sink++;
}

static void take_turns(void) {
    for (int index = 0; index < 2; index++) {
        getcontext(&coroutines[index]);
        coroutines[index].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        coroutines[index].uc_link = &scheduler;
        makecontext(&coroutines[index], index ? heavy : light, 0);
    }
    for (int turn = 0; turn < 12; turn++) swapcontext(&scheduler, &coroutines[turn % 2]);
}

KEEP static void tiny(long count) {
    while (count--) sink++;
}

// It is throttled at once, and does all its work afterwards.
KEEP static void busy_first(int milliseconds) {
    if (milliseconds) spin(milliseconds);
}

static void cheap_calls(void) {
    for (int count = 0; count < 400000; count++) tiny(1);
}

static void throttled(void) {
    for (int count = 0; count < 20000000; count++) busy_first(0);
    usleep(200000);
    for (int count = 0; count < 10; count++) busy_first(100);
}

static char *touched(size_t bytes) {
    char *volatile block = malloc(bytes);
    return memset(block, 1, bytes);
}

KEEP static void leak(void) { sink = (long)touched(2 << 20); }

KEEP static void scratch(void) {
    char *volatile block = touched(40 << 20);
    free(block);
}

KEEP static void *idle(void *unused) {
    while (!is_over) usleep(10000);
    return unused;
}

static void memory(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    for (int count = 0; count < 30; count++) leak(), scratch();
    is_over = 1;
    pthread_join(thread, NULL);
}

KEEP static void *survivor(void *unused) {
    usleep(20000);
    sink = (long)touched(200 << 20);
    usleep(500000);
    return unused;
}

static void main_ends_first(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, survivor, NULL);
    pthread_exit(NULL);
}

int main(int argc, char **argv) {
#define SCENE(name) strcmp(argv[1], #name) ? (void)0 : name()
    SCENE(system_calls), SCENE(short_threads), SCENE(last_cpu), SCENE(tail_call), SCENE(take_turns);
    SCENE(cheap_calls), SCENE(throttled), SCENE(memory), SCENE(main_ends_first);
    return 0;
}
