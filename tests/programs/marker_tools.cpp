// A stand-in for the libraries of other tools, with their documented functions. Each prints how it was called.
#include <cstdio>
#include <cstring>
#include <dlfcn.h>

#define NAMED(function) \
    extern "C" int function(const char *name) { return printf(#function " %s\n", name) < 0; }
#define BARE(function) \
    extern "C" int function() { return printf(#function "\n") < 0; }

NAMED(roctxRangePushA) BARE(roctxRangePop)
NAMED(nvtxRangePushA) BARE(nvtxRangePop)
NAMED(Tau_start) NAMED(Tau_stop)
BARE(likwid_markerInit) NAMED(likwid_markerStartRegion) NAMED(likwid_markerStopRegion) BARE(likwid_markerClose)
BARE(cali_init) NAMED(cali_begin_region) NAMED(cali_end_region) NAMED(cali_begin_phase) NAMED(cali_end_phase)

extern "C" int PAT_region_begin(int id, const char *name) { return printf("PAT_region_begin %d %s\n", id, name); }
extern "C" int PAT_region_end(int id) { return printf("PAT_region_end %d\n", id); }

namespace cali {
struct Function {
    explicit Function(const char *name);
    ~Function();
};
Function::Function(const char *name) { printf("cali::Function %s\n", name); }
Function::~Function() { puts("cali::~Function"); }
} // namespace cali

// VTune's collector. Its handles are the names themselves.
struct Id {
    unsigned long long words[3];
};
struct Entry {
    const char *name;
    void **pointer;
    void *initial, *when_absent;
    int group;
};
struct IttGlobal {
    unsigned long magic_versions_flags_and_mutex[12];
    void *library, *error_handler, *path;
    Entry *entries;
};
extern "C" const char *__itt_domain_create(const char *name) { return name; }
extern "C" const char *__itt_string_handle_create(const char *name) { return name; }
extern "C" void __itt_task_begin(const char *domain, Id, Id, const char *name) { printf("__itt_task_begin %s %s\n", domain, name); }
NAMED(__itt_task_end) NAMED(__itt_frame_begin_v3) NAMED(__itt_frame_end_v3)
extern "C" void __itt_api_init(IttGlobal *global) {
    for (Entry *entry = global->entries; entry->name; entry++) *entry->pointer = dlsym(global->library, entry->name);
}
