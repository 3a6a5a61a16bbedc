#include "region.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base.h"

enum { GRAIN = 64 * 1024 }; /* The largest page size in use. */

static size_t round_up(size_t size) {
    return (size + GRAIN - 1) / GRAIN * GRAIN;
}

static rlim_t limit_of(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Only the mapping keeps the lock once the descriptor is closed, and no child inherits that. */
static void *map_new_file(ag_region *region) {
    int file = open(region->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) {
        mknod(region->path, S_IFREG | 0600, 0); /* This takes no descriptor, if none is left. */
        return MAP_FAILED;
    }
    struct flock lock = {.l_type = F_WRLCK};
    struct stat status;
    void *base = MAP_FAILED;
    if (fcntl(file, F_OFD_SETLK, &lock) == 0 && fstat(file, &status) == 0) {
        region->inode = status.st_ino;
        base = mmap(NULL, region->reserved, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    close(file);
    return base;
}

bool ag_region_open(ag_region *region, size_t most) {
    /* Under a limit on address space, nearly all of it is for the program. */
    rlim_t share = limit_of(RLIMIT_AS) / 32;
    region->reserved = round_up(share < most ? share : most);

    void *base = region->path[0] ? map_new_file(region) : MAP_FAILED;
    region->in_file = base != MAP_FAILED;
    if (!region->in_file)
        base = mmap(NULL, region->reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return false;
    madvise(base, region->reserved, MADV_DONTFORK);
    madvise(base, region->reserved, MADV_DONTDUMP);
    region->base = base;
    return true;
}

bool ag_region_has_file(const ag_region *region) {
    struct stat status;
    return lstat(region->path, &status) == 0 || (errno == EACCES && region->inode);
}

bool ag_is_allowed_file_size(size_t size) {
    return size <= limit_of(RLIMIT_FSIZE);
}

/* Blocks are allocated now, as a write to a hole on a full disk would be SIGBUS. */
static bool grow_file(const ag_region *region, size_t size) {
    if (!ag_is_allowed_file_size(size))
        return false;
    int file = open(region->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    int error = fstat(file, &status) == 0 && status.st_ino == region->inode ? EINTR : ENOENT;
    for (int tries = 0; error == EINTR && tries < 100; tries++)
        error = posix_fallocate(file, (off_t)region->size, (off_t)(size - region->size));
    close(file);
    return error == 0;
}

/* Mapped aside and then moved in, as a MAP_FIXED that fails can leave a hole for others to take. */
static bool grow_in_memory(const ag_region *region, size_t size) {
    size_t more = size - region->size;
    void *pages = mmap(NULL, more, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    madvise(pages, more, MADV_DONTFORK);
    char *end = region->base + region->size;
    if (mremap(pages, more, more, MREMAP_MAYMOVE | MREMAP_FIXED, end) == end)
        return true;
    munmap(pages, more);
    return false;
}

bool ag_region_grow(ag_region *region, size_t size) {
    if (size <= region->size)
        return true;
    if (size > region->reserved)
        return false;
    size = round_up(size + region->size / 8);
    if (size > region->reserved)
        size = region->reserved;

    int cancel_state = hold_cancellation();
    region->in_file = region->in_file && grow_file(region, size);
    pthread_setcancelstate(cancel_state, NULL);
    if (!region->in_file && !grow_in_memory(region, size))
        return false;
    region->size = size;
    return true;
}

void ag_region_close(ag_region *region) {
    if (region->base)
        munmap(region->base, region->reserved);
}
