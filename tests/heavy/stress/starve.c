/* Preloaded, it fails what the core asks of the system: the requests numbered FAIL_FIRST to
 * FAIL_LAST. It names each one that it fails on stdout. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_calloc(size_t, size_t), *__libc_malloc(size_t);

static int is_core_at(struct dl_phdr_info *info, size_t size, void *address) {
    (void)size;
    for (int at = 0; at < info->dlpi_phnum && strstr(info->dlpi_name, "libacl_guard"); at++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[at];
        if ((size_t)address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return 1;
    }
    return 0;
}

static bool fails(const char *function, void *caller) {
    static int requests;
    if (!dl_iterate_phdr(is_core_at, caller) || !getenv("FAIL_FIRST"))
        return false;
    int number = __atomic_fetch_add(&requests, 1, __ATOMIC_RELAXED);
    if (number < atoi(getenv("FAIL_FIRST")) || number > atoi(getenv("FAIL_LAST")))
        return false;
    dprintf(STDOUT_FILENO, "failed %s\n", function);
    errno = ENOMEM;
    return true;
}

#define FAILS() fails(__func__, __builtin_return_address(0))

void *calloc(size_t count, size_t size) {
    return FAILS() ? NULL : __libc_calloc(count, size);
}

void *malloc(size_t size) {
    return FAILS() ? NULL : __libc_malloc(size);
}

long mmap(long address, long size, long protection, long flags, long file, long offset) {
    return FAILS() ? -1 : syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

long mremap(long address, long size, long new_size, long flags, long new_address) {
    return FAILS() ? -1 : syscall(SYS_mremap, address, size, new_size, flags, new_address);
}

int open(const char *path, int flags, int mode) {
    return FAILS() ? -1 : (int)syscall(SYS_openat, -100 /* AT_FDCWD */, path, flags, mode);
}

int posix_fallocate(int file, long offset, long size) {
    return FAILS() || syscall(SYS_fallocate, file, 0, offset, size) ? errno : 0;
}
