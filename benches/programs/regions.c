// Regions of the user API. Prints what measure.h says.
#include "measure.h"
#include <omnitrace/user.h>

static long work(long calls) {
    for (long i = 0; i < calls; i++) {
        const char *name = i % 2 ? "exchange halos" : "solve";
        omnitrace_user_push_region(name);
        omnitrace_user_pop_region(name);
    }
    return 0;
}

int main(int argc, char **argv) { return measure(argc, argv, work); }
