// The same marks and ranges through each ROCTx library on the command line, all of them loaded privately.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#define CALL(result, name, type, argument) ((result(*)(type))dlsym(library, #name))(argument)

static void *libraries[2];
static uint64_t ranges[2];

static void *stop_ranges(void *unused) {
    for (int index = 0; index < 2 && libraries[index]; index++) {
        void *library = libraries[index];
        CALL(void, roctxRangeStop, uint64_t, ranges[index]);
    }
    return unused;
}

int main(int argc, char **argv) {
    for (int index = 0; index < argc - 1; index++) {
        void *library = libraries[index] = dlopen(argv[index + 1], RTLD_NOW | RTLD_LOCAL);
        ranges[index] = CALL(uint64_t, roctxRangeStartA, const char *, "across threads");
        CALL(int, roctxRangePushA, const char *, "outer");
        int depth = CALL(int, roctxRangePushA, const char *, "inner");
        CALL(void, roctxMarkA, const char *, "mark");
        CALL(int, roctxRangePop, int, 0);
        printf("%d %d\n", depth, CALL(int, roctxRangePop, int, 0));
    }
    pthread_t other;
    pthread_create(&other, NULL, stop_ranges, NULL);
    return pthread_join(other, NULL);
}
