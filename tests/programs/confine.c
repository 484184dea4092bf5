// confine KILOBYTES perf|no-perf PATH ARGUMENTS...: runs a command as an ordinary user with that much locked memory,
// and with perf_event_open forbidden, as containers do, if asked.
#define _GNU_SOURCE
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    // The user may not be able to reach the file.
    int program = open(argv[3], O_RDONLY | O_CLOEXEC);
    struct rlimit locked = {atol(argv[1]) << 10, atol(argv[1]) << 10};
    setrlimit(RLIMIT_MEMLOCK, &locked);
    // A user of its own, as the kernel adds up each user's locked memory.
    const char *user = getenv("CONFINED_USER");
    uid_t id = user ? atol(user) : 3000000 + getpid();
    if (geteuid() == 0 && (setgroups(0, NULL) || setgid(id) || setuid(id))) return 3;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    if (!strcmp(argv[2], "no-perf") && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))) return 4;
    fexecve(program, argv + 3, environ);
    perror("fexecve");
    return 5;
}
