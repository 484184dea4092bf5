// Generates a counting loop, and describes it to profilers in the jitdump format.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

int main(void) {
    /* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    static const char name[] = "generated_loop";
    char path[32];
    sprintf(path, "jit-%d.dump", getpid());
    FILE *file = fopen(path, "w+");
    struct { uint32_t magic, version, size, machine, pad, pid; uint64_t time, flags; } head =
        {0x4A695444, 1, sizeof head, 62, 0, getpid(), now(), 0};
    fwrite(&head, sizeof head, 1, file);
    fflush(file);
    // A profiler finds the file by this mapping.
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    struct { uint32_t kind, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, length, index; } load =
        {0, sizeof load + sizeof name + sizeof loop, now(), getpid(), gettid(), (uint64_t)code, (uint64_t)code, sizeof loop, 1};
    fwrite(&load, sizeof load, 1, file);
    fwrite(name, sizeof name, 1, file);
    fwrite(loop, sizeof loop, 1, file);
    fflush(file);
    while (clock() < CLOCKS_PER_SEC / 2) ((void (*)(long))code)(20000000);
    return fclose(file);
}
