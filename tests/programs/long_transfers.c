// Prints its pid and blocks part-way through the large transfer that its argument names. When its input ends, it prints the
// count, and the other end says whether all bytes were right.
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 3 << 20, THIRD = BYTES / 3 };
static char sent[BYTES], received[BYTES];

static int is_whole(int socket) {
    return recv(socket, received, BYTES, MSG_WAITALL) == BYTES && !memcmp(sent, received, BYTES);
}

int main(int argc, char **argv) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int ends[2], status, receives = !strcmp(argv[1], "recv");
    for (int index = 0; index < BYTES; index++) sent[index] = index % 251;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return 1;
    if (fork() == 0) {
        close(ends[0]);
        // Either call returns only once the other end is in its transfer.
        receives ? write(ends[1], sent, THIRD) : recv(ends[1], received, 1, MSG_PEEK);
        dprintf(1, "%d\n", getppid());
        getchar();
        return receives ? write(ends[1], sent + THIRD, 2 * THIRD) < 0 : !is_whole(ends[1]);
    }
    struct iovec parts[] = {{sent, THIRD}, {sent + THIRD, 0}, {sent + THIRD, 2 * THIRD}};
    long count = receives                    ? is_whole(ends[0]) * BYTES
                 : strcmp(argv[1], "writev") ? write(ends[0], sent, BYTES)
                                             : writev(ends[0], parts, 3);
    close(ends[0]);
    wait(&status);
    printf("%ld %d\n", count, status);
    return 0;
}
