// A timer strikes while a region's name is being sent, and its handler has regions of its own, with names of other
// lengths. Prints how many there were of each.
#include <omnitrace/user.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

static volatile long outer, inner, ticks;

static void region(const char *name) {
    omnitrace_user_push_region(name);
    omnitrace_user_pop_region(name);
}

static void arm(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20}}, NULL); }

static void on_alarm(int number) {
    for (int left = ticks % 8 ? number : 1000; left > 0; left--, inner++) region("inside a signal handler");
    if (++ticks < 1000) arm();
}

int main(void) {
    signal(SIGALRM, on_alarm);
    arm();
    for (; ticks < 1000; outer++) region("outside, with a name that takes six slots, each unlike all the others");
    printf("%ld %ld\n", inner, outer);
    return 0;
}
