// Stands in for a HIP that was built with rocprofiler-register, for that library, and for their program. HSA is real.
#define _GNU_SOURCE
#include "hsa_kernel.h"
#include <dlfcn.h>

void hipRegisterTracerCallback(void *hook) { puts("hooked"); }

// Like the real one, it aborts if there is a tool and no SDK. Gives whether there is a tool.
int rocprofiler_register_library_api_table(void) {
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_configure"))
        return 0;
    void (*start)(void) = dlsym(RTLD_DEFAULT, "mock_start");
    start ? start() : abort();
    return 1;
}

int main(void) {
    int has_tool = rocprofiler_register_library_api_table();
    uint64_t kernel = load_kernel();
    if (has_tool)
        ((void (*)(uint64_t))dlsym(RTLD_DEFAULT, "mock_play"))(kernel);
    puts("done");
}
