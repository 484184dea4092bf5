// With "daemon" it goes into the background, and serves once there is a line in ./go. Otherwise it prints its pid and
// waits for two workers that it has forked.
#include "keep.h"
#include "spin.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP static void serve(void) { spin(10); }

int main(int argc, char **argv) {
    if (argc > 1) {
        if (daemon(1, 0) || !freopen("go", "r", stdin) || getchar() == EOF) return 1;
        for (int count = 0; count < 10; count++) serve();
        return 0;
    }
    for (int worker = 0; worker < 2; worker++)
        if (fork() == 0)
            for (;;) serve();
    printf("%d\n", getpid());
    fflush(stdout);
    return wait(NULL);
}
