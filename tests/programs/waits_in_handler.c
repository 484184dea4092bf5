// Prints its pid, and waits for a line inside a signal handler that will return to the second instruction of `step`.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static long *page;

// Its first instructions are short, so that a patch covers several.
long step(long *counter);
__asm__(".globl step; .type step, @function; step: .cfi_startproc; push %rbx; incl (%rdi); xor %ebx, %ebx; mov (%rdi), %rax;"
        "add %rbx, %rax; add %rbx, %rax; pop %rbx; ret; .cfi_endproc; .size step, . - step");

static void wait_for_a_line(int number) {
    char line[8];
    dprintf(1, "%d\n", getpid());
    if (read(0, line, sizeof line) > 0) mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, wait_for_a_line);
    step(page);
    printf("%ld\n", step(page));
}
