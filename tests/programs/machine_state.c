// Assembly that passes the carry flag in and out, and keeps a value in the red zone across a loop and a computed
// goto; and C that passes a 256-bit vector. There are enough calls for the slow path to run with each of them live.
#include "keep.h"
#include <errno.h>
#include <immintrin.h>
#include <stdio.h>

#define FUNCTION(name, body)                                                                 \
    long name(long);                                                                         \
    __asm__(".pushsection .text; .p2align 4; .globl " #name "; .type " #name ", @function\n" \
            #name ": .cfi_startproc\n" body "\n.cfi_endproc\n"                               \
            ".size " #name ", . - " #name "; .popsection")

FUNCTION(carry_out, "mov $0, %eax; bt $0, %edi; ret");
FUNCTION(carry_in, "mov $0, %eax; adc $0, %eax; ret");
FUNCTION(passes_carry, "call carry_out; call carry_in; ret");
FUNCTION(keeps_red_zone,
         "   mov %rdi, -8(%rsp); mov %rdi, -128(%rsp); mov $3, %ecx; stc\n"
         "1: lea 2f(%rip), %rdx; jmp *%rdx\n"
         "2: mov $0, %esi; dec %ecx; jnz 1b\n"
         "   mov -8(%rsp), %rax; adc -128(%rsp), %rax; ret");

__attribute__((target("avx"))) KEEP __m256d wide_identity(__m256d value) { return value; }

__attribute__((target("avx"))) int main(void) {
    int wrong = 0;
    errno = EDOM;
    for (long i = 0; i < 20000; i++) {
        wrong += passes_carry(i) != i % 2;
        wrong += keeps_red_zone(i) != 2 * i + 1;
        wrong += wide_identity(_mm256_set_pd(i, 1, 2, 3))[3] != i;
    }
    wrong += errno != EDOM;
    printf("wrong %d\n", wrong);
    return 0;
}
