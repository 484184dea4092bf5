// Prints its pid, blocks for a second in one large write, prints the count, and waits for its input to end.
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static char bytes[1 << 20];

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int ends[2];
    if (pipe(ends)) return 1;
    if (fork() == 0) {
        close(ends[1]);
        usleep(100000);
        dprintf(1, "%d\n", getppid());
        sleep(1);
        while (read(ends[0], bytes, sizeof bytes) > 0) {}
        return 0;
    }
    printf("%zd\n", write(ends[1], bytes, sizeof bytes));
    getchar();
    return 0;
}
