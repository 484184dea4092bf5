// A timer strikes inside probes, and its handler, on a stack of its own, makes enough calls to fill several buffers
// before the interrupted probe can finish. Prints how often `outside` and `inside` ran.
#include "keep.h"
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

static volatile long outer_calls, inner_calls, ticks;
static char handler_stack[1 << 16];

KEEP void outside(void) { outer_calls++; }
KEEP void inside(void) { inner_calls++; }

KEEP void arm(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50}}, NULL); }

KEEP void on_alarm(int number) {
    for (int calls = ticks % 2 ? 3000 : number; calls > 0; calls--) inside();
    if (++ticks < 1000) arm();
}

int main(void) {
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_ONSTACK}, NULL);
    arm();
    while (ticks < 1000) outside();
    printf("%ld %ld\n", outer_calls, inner_calls);
    return 0;
}
