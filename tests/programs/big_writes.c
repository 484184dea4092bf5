// Writes large blocks to its output, and fails if a write comes back short.
#include <sys/uio.h>
#include <unistd.h>

static char block[1 << 24];

int main(void) {
    const struct iovec halves[] = {{block, sizeof block / 2}, {block, sizeof block / 2}};
    for (int count = 0; count < 200; count++)
        if ((count % 2 ? write(1, block, sizeof block) : writev(1, halves, 2)) != sizeof block) return 1;
    return 0;
}
