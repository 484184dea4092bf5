// A user's own tool for OpenMP and for Kokkos, which says that it was used.
#include <stdio.h>

static int initialise(void) {
    puts("the other tool");
    return 1;
}

static void finalise(void) {}

const void *ompt_start_tool(void) {
    static struct {
        int (*initialise)(void);
        void (*finalise)(void);
        long data;
    } tool = {initialise, finalise, 0};
    return &tool;
}

void kokkosp_begin_parallel_for(const char *label) {
    if (label[0] == 's') puts("the other tool");
}

void kokkosp_begin_parallel_scan(const char *label) { kokkosp_begin_parallel_for(label); }
