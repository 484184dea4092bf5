// Preloaded, it is a file system that takes no write to a trace while the file `stalled` exists.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "perfetto-trace"))
        while (access("stalled", F_OK) == 0) usleep(10000);
    return syscall(SYS_write, file, bytes, count);
}
