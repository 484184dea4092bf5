// Does the same work on an unnamed thread, a named one, a forked child and in the program that the argument names.
#include "keep.h"
#include <cstring>
#include <initializer_list>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static char memory[50 << 20];

namespace family {
template <class T> struct Grid {
    volatile T cell;
    KEEP void relax(int steps) {
        while (steps--) cell = cell / 2 + 1;
    }
};

KEEP void *work(void *name) {
    if (name) pthread_setname_np(pthread_self(), static_cast<char *>(name));
    Grid<double> grid{};
    for (int round = 0; round < 3; round++) grid.relax(3000000);
    return nullptr;
}
} // namespace family

int main(int argc, char **argv) {
    if (argc == 1) return family::work(nullptr) != nullptr;
    std::memset(memory, argc, sizeof memory);
    static char name[] = "solver";
    for (char *each : {static_cast<char *>(nullptr), name}) {
        pthread_t thread;
        if (pthread_create(&thread, nullptr, family::work, each) || pthread_join(thread, nullptr)) return 2;
    }
    if (fork() == 0) _exit(family::work(nullptr) != nullptr);
    if (fork() == 0) _exit(execl(argv[1], argv[1], nullptr));
    while (wait(nullptr) > 0) {}
    return memory[getpid()] != argc;
}
