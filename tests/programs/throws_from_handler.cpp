// Turns a bad access into an exception, which has to unwind from the middle of a function.
#include "keep.h"
#include <csignal>
#include <cstdio>

KEEP int sum(const int *numbers) {
    int total = 0;
    for (int index = 1, count = *numbers; index <= count; index++) total += numbers[index];
    return total;
}

int *volatile nowhere;

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    try {
        return sum(nowhere);
    } catch (int) {
        puts("ok");
    }
}
