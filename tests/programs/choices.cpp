// Functions that differ in what the selection looks at. Tests refer to the line numbers.
#include "keep.h"
#include <cstdio>

extern "C" int helper(int);
static volatile int sink;

namespace shapes {
KEEP int leaf(int value) { return value + 1; }

KEEP int looping(int count) {
    int sum = 0;
    sink = count;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++) sum += leaf(j);
    return sum;
}

KEEP __attribute__((visibility("protected"))) int through_pointer(int (*function)(int)) { return function(1) + 1; }

template <class T> KEEP T
weak(T value) { return leaf(value) * 2; }
} // namespace shapes

int main() {
    using namespace shapes;
    std::printf("%d %d %d %d %d\n", looping(5), looping(5), through_pointer(leaf), weak(1), helper(2));
    return 0;
}
