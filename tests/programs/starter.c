// Like a container's setuid starter: it runs its arguments in a child, with the rights of the user who called it.
#define _GNU_SOURCE
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int status;
    if (geteuid() == getuid()) return 2;
    if (fork() == 0) return setresuid(getuid(), getuid(), getuid()) || execv(argv[1], argv + 1);
    return wait(&status) < 0 || status != 0;
}
