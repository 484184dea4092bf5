// Stands in for a HIP that was built with rocprofiler-register, for that library, and for their program. HSA is real.
#define _GNU_SOURCE
#include "hsa_kernel.h"
#include <dlfcn.h>
#include <unistd.h>

void hipRegisterTracerCallback(void *hook) { puts("hooked"); }

// Like the real one, it aborts if there is a tool and no SDK. Gives whether there is a tool.
int rocprofiler_register_library_api_table(const char *table) {
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_configure"))
        return 0;
    int (*start)(void) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    start ? (void)start() : abort();
    return 1;
}

// The SDK hears of a kernel's end on HSA's thread, a while after the program.
static bool report_late(hsa_signal_value_t value, void *unused) {
    usleep(100000);
    ((void (*)(void))dlsym(RTLD_DEFAULT, "mock_play_last_kernel"))();
    return false;
}

// With an argument, it starts a profiler of its own as PyTorch does: after its kernels are registered.
int main(int argc, char **argv) {
    rocprofiler_register_library_api_table("hip_compiler");
    if (argc > 1)
        CHECK(((int (*)(void))dlsym(RTLD_DEFAULT, "rocprofiler_force_configure"))());
    int has_tool = rocprofiler_register_library_api_table("hip");
    uint64_t kernel = load_kernel();
    if (has_tool) {
        hsa_signal_t ended;
        ((void (*)(uint64_t))dlsym(RTLD_DEFAULT, "mock_play"))(kernel);
        CHECK(hsa_signal_create(0, 0, NULL, &ended));
        CHECK(hsa_amd_signal_async_handler(ended, HSA_SIGNAL_CONDITION_EQ, 0, report_late, NULL));
    }
    puts("done");
    fflush(stdout);
    _exit(0);
}
