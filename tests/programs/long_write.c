// Prints its pid, blocks for half a second in one large write, prints the count, and waits for its input to end.
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

// A page more than a pipe holds.
static char bytes[17 << 12];

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int ends[2];
    if (pipe(ends)) return 1;
    if (fork() == 0) {
        close(ends[1]);
        usleep(100000);
        dprintf(1, "%d\n", getppid());
        usleep(500000);
        while (read(ends[0], bytes, sizeof bytes) > 0) {}
        return 0;
    }
    printf("%zd\n", write(ends[1], bytes, sizeof bytes));
    getchar();
    return 0;
}
