// What a stretch of a program cost, in seconds: by the wall clock, in the program's threads, and in those of its
// parent, the recorder. The recorder's workers, which share out its work among the cores, have a number in their names.
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WALL, OWN, SERIAL, SPREAD, TIMES };

static inline double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline void first_word(const char *thread, const char *file, char word[static 32]) {
    char path[320];
    snprintf(path, sizeof path, "/proc/%d/task/%s/%s", getppid(), thread, file);
    FILE *stream = fopen(path, "r");
    if (!stream || fscanf(stream, "%31s", word) != 1) strcpy(word, "0");
    if (stream) fclose(stream);
}

// Call it with -1 before the stretch and with 1 after it.
static inline void add_times(double times[TIMES], int sign) {
    times[WALL] += sign * seconds(CLOCK_MONOTONIC);
    times[OWN] += sign * seconds(CLOCK_PROCESS_CPUTIME_ID);
    char folder[32], name[32], running[32];
    snprintf(folder, sizeof folder, "/proc/%d/task", getppid());
    DIR *threads = opendir(folder);
    if (!threads) return;
    for (const struct dirent *thread; (thread = readdir(threads));) {
        double nanoseconds = 0;
        first_word(thread->d_name, "comm", name);
        first_word(thread->d_name, "schedstat", running);
        sscanf(running, "%lf", &nanoseconds);
        times[strpbrk(name, "0123456789") ? SPREAD : SERIAL] += sign * nanoseconds / 1e9;
    }
    closedir(threads);
}

static inline void print_times(const double times[TIMES]) {
    printf("%.6f %.6f %.6f %.6f\n", times[WALL], times[OWN], times[SERIAL], times[SPREAD]);
}

// Keeps the core busy for that many rounds, each of which needs the one before.
__attribute__((noipa)) static double relax(double value, long rounds) {
    while (rounds--) value = value * 0.999999 + 1e-6;
    return value;
}
