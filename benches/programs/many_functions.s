# COUNT functions, each with a loop and a call, that `main` calls once. It is one function of COUNT branches. With HOOKS
# they call what -finstrument-functions would.
.macro hook name, function
.ifdef HOOKS
    lea \function(%rip), %rdi
    call __cyg_profile_func_\name@PLT
.endif
.endm

.macro function
    .text 1
    .type f\@, @function
f\@:
    push %rbx
    hook enter, f\@
    mov $3, %ebx
1:  call leaf
    dec %ebx
    jnz 1b
    hook exit, f\@
    xor %eax, %eax
    pop %rbx
    ret
    .size f\@, . - f\@
    .text 0
    call f\@
    test %eax, %eax
    jz 1f
    pop %rbx
    ret
1:
.endm

    .text
    .type leaf, @function
leaf:
    xor %eax, %eax
    ret
    .p2align 4
    .weak main
    .type main, @function
main:
    push %rbx
    .rept COUNT
    function
    .endr
    xor %eax, %eax
    pop %rbx
    ret
    .size main, . - main
    .section .note.GNU-stack, "", @progbits
