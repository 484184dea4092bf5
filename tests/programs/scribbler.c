// scribbler SEED: between bursts of calls, writes random bytes over the buffers that it shares with the recorder.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((noipa)) static void step(void) { __asm__ volatile(""); }

static void scribble(int spares_header) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    unsigned long start, end, offset;
    while (maps && fgets(line, sizeof line, maps)) {
        if (!strstr(line, "omnitrace-buffers") || sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset) != 3) continue;
        if (offset == 0 && spares_header) continue;
        for (int left = 20000; left > 0; left--) ((unsigned char *)start)[random() % (left % 100 ? end - start : 128)] = random();
    }
    if (maps) fclose(maps);
}

int main(int argc, char **argv) {
    srandom(atoi(argv[argc - 1]));
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 20000; i++) step();
        scribble(1);
    }
    // After this its own probes could not be relied on.
    scribble(0);
    usleep(300000);
    _exit(7);
}
