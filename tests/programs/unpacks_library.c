// Runs ./library.so from a copy that is "deleted" or "replaced" once it is loaded, from a "memfd", or from "remapped" pages.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

// Libraries for huge pages do this to a program's code.
static int move_to_anonymous_pages(struct dl_phdr_info *file, size_t size, void *path) {
    for (int index = 0; index < file->dlpi_phnum && !strcmp(file->dlpi_name, path); index++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[index];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            char copy[1 << 14], *code = (char *)file->dlpi_addr + segment->p_vaddr;
            memcpy(copy, code, segment->p_memsz);
            mmap(code, segment->p_memsz, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
            mprotect(memcpy(code, copy, segment->p_memsz), segment->p_memsz, PROT_READ | PROT_EXEC);
        }
    }
    return 0;
}

int main(int argc, char **argv) {
    char path[64] = "./unpacked.so";
    int copy = strcmp(argv[1], "memfd") ? open(path, O_CREAT | O_TRUNC | O_RDWR, 0755) : memfd_create("unpacked", 0);
    sendfile(copy, open("library.so", O_RDONLY), NULL, 1 << 24);
    if (!strcmp(argv[1], "memfd")) sprintf(path, "/proc/self/fd/%d", copy);
    void *library = dlopen(path, RTLD_NOW);
    if (!strcmp(argv[1], "deleted")) unlink(path);
    if (!strcmp(argv[1], "replaced")) rename("other.so", path);
    if (!strcmp(argv[1], "remapped")) dl_iterate_phdr(move_to_anonymous_pages, path);
    return ((int (*)(void))dlsym(library, "entry"))() != 0;
}
