// Calls `early` from the library that it is linked to, and `late` from one that it loads, three times each.
#include <dlfcn.h>
#include <stdio.h>

int early(int);

int main(void) {
    int (*late)(int) = (int (*)(int))dlsym(dlopen("liblate.so", RTLD_NOW), "late");
    int sum = 0;
    for (int i = 0; i < 3; i++) sum += early(i) + late(i);
    printf("%d\n", sum);
    return 0;
}
