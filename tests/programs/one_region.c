// Region pairs through the user API: one, unless an argument says how many.
#include <omnitrace/user.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    for (int left = argc > 1 ? atoi(argv[1]) : 1; left > 0; left--) {
        omnitrace_user_push_region("solve");
        omnitrace_user_pop_region("solve");
    }
    return 0;
}
