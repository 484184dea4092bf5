// The first instruction of `load`, which has to move, faults. The handler takes a backtrace and throws. Then a timer's
// handler takes backtraces from wherever it strikes in a loop of probes. All must lead to `main`.
#include "keep.h"
#include <csignal>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <execinfo.h>
#include <sys/time.h>

static volatile int lost, ticks, cleanups;

static void check_backtrace() {
    void *frames[32];
    bool has_main = false;
    for (int count = backtrace(frames, 32); count > 0; count--) {
        Dl_info info;
        has_main |= dladdr(frames[count - 1], &info) && info.dli_sname && !std::strcmp(info.dli_sname, "main");
    }
    lost += !has_main;
}

struct Cleanup {
    ~Cleanup() { cleanups++; }
};

// cppcheck-suppress [nullPointer, ctunullpointer] ; the fault is the point
extern "C" KEEP int load(const volatile int *address) { return *address + 1; }
extern "C" KEEP int step(int value) { return value + ticks; }

extern "C" KEEP int guarded(const volatile int *address) {
    Cleanup cleanup;
    return load(address);
}

int main() {
    check_backtrace();
    struct sigaction action = {};
    action.sa_flags = SA_NODEFER;
    action.sa_handler = [](int) {
        check_backtrace();
        throw 1;
    };
    sigaction(SIGSEGV, &action, nullptr);
    int caught = 0;
    for (int i = 0; i < 100; i++) {
        try {
            guarded(nullptr);
        } catch (int) {
            caught++;
        }
    }
    std::signal(SIGALRM, [](int) {
        check_backtrace();
        ticks++;
    });
    itimerval timer = {{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &timer, nullptr);
    while (ticks < 300) step(0);
    std::signal(SIGALRM, SIG_IGN);
    std::printf("caught %d cleanups %d lost %d\n", caught, cleanups, lost);
    return !(caught == 100 && cleanups == 100 && lost == 0);
}
