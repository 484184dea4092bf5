// Prints its pid. Then counts SIGRTMIN, and prints the count at each SIGRTMIN + 1.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGRTMIN);
    sigaddset(&both, SIGRTMIN + 1);
    sigprocmask(SIG_BLOCK, &both, NULL);
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (int count = 0;;) {
        int number = sigwaitinfo(&both, NULL);
        if (number == SIGRTMIN) count++;
        if (number == SIGRTMIN + 1) printf("%d\n", count);
    }
}
