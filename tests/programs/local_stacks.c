// A signal handler and a coroutine, each on a stack that is an array in main's frame.
#include "keep.h"
#include <signal.h>
#include <ucontext.h>

static volatile int steps;
static ucontext_t scheduler, task;

KEEP void after(void) { steps++; }
KEEP void handler(int number) { steps++; }
KEEP void inner(void) { raise(SIGUSR1), after(), steps++; }
KEEP void outer(void) { inner(), steps++; }

KEEP void coroutine(void) { swapcontext(&task, &scheduler), steps++; }
KEEP void schedule(void) { swapcontext(&scheduler, &task), after(), swapcontext(&scheduler, &task), after(), steps++; }

int main(void) {
    char for_signals[65536], for_task[32768];
    sigaltstack(&(stack_t){.ss_sp = for_signals, .ss_size = sizeof for_signals}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    outer();
    getcontext(&task);
    task.uc_stack = (stack_t){.ss_sp = for_task, .ss_size = sizeof for_task};
    task.uc_link = &scheduler;
    makecontext(&task, coroutine, 0);
    schedule();
    return 0;
}
