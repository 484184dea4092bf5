// Prints what it was started with: arguments, descriptors, signal dispositions and mask, errno and process group.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    printf("errno %d\n", errno);
    for (int i = 0; i < argc; i++) printf("argument <%s>\n", argv[i]);
    for (int descriptor = 0; descriptor < 256; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf("descriptor %d\n", descriptor);
    sigset_t blocked;
    sigprocmask(SIG_SETMASK, NULL, &blocked);
    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL) printf("not default %d\n", number);
        if (sigismember(&blocked, number) == 1) printf("blocked %d\n", number);
    }
    printf("in the shell's group %d\n", getpgrp() == atoi(getenv("SHELL_PID")));
    return 0;
}
