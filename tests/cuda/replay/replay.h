// What the stand-ins for CUDA's driver and for CUPTI share.
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

// Of a file that tests/cuda/programs/capture.c wrote.
struct Line {
    char kind[8];
    uint64_t time;
    uint32_t correlation;
    char rest[256];
};

// CUPTI fills this in when it has a subscriber.
extern struct Listener {
    void (*started)(void);
    void (*call)(const struct Line *, uint32_t correlation);
    void (*submit)(const struct Line *, uint32_t correlation, uint64_t start);
    _Atomic int flushes;
} listener;

struct Player {
    int index;
    uint32_t correlation_offset;
    // From the capture's times to ours, and the time of the previous line.
    uint64_t shift, previous;
};

const struct Line *captured(int index);
// Plays one line.
void play(struct Player *);
void replay(uint32_t correlation_offset);

static inline bool is_call(const struct Line *line) { return line->kind[0] == 'e'; }

static inline uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ul + time.tv_nsec;
}
