// Preloaded, it is a file system that neither creates, renames nor writes a trace while the file `stalled` exists.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void stall(const char *path) {
    while (strstr(path, "perfetto-trace") && access("stalled", F_OK) == 0) usleep(10000);
}

ssize_t write(int file, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0) stall(path);
    return syscall(SYS_write, file, bytes, count);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    stall(path);
    return syscall(SYS_open, path, flags, mode);
}

int rename(const char *from, const char *to) {
    stall(to);
    return syscall(SYS_rename, from, to);
}
