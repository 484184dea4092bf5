// Loads a library late and privately, as Python does, and runs its `main` with the other arguments.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return puts(dlerror());
    return ((int (*)(int, char **))dlsym(library, "main"))(argc - 1, argv + 1);
}
