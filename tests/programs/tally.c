// tally FILE: calls `step` for ever, and after each call counts it in FILE, which outlives a kill.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noipa)) static void step(void) {
    for (volatile int i = 0; i < 200; i++) {}
}

int main(int argc, char **argv) {
    int file = open(argv[argc - 1], O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (ftruncate(file, sizeof(long))) return 2;
    volatile long *completed = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    printf("%d\n", getpid());
    fflush(stdout);
    for (;; ++*completed) step();
}
