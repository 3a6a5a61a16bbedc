#include "region.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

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
    if (file < 0)
        return MAP_FAILED;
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

/* Blocks are allocated now, as a write to a hole on a full disk would be SIGBUS. Passing the limit
 * on file size would be SIGXFSZ. */
static bool grow_file(const ag_region *region, size_t size) {
    if (size > limit_of(RLIMIT_FSIZE))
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

bool ag_region_grow(ag_region *region, size_t size) {
    if (size <= region->size)
        return true;
    if (size > region->reserved)
        return false;
    size = round_up(size + region->size / 8);
    if (size > region->reserved)
        size = region->reserved;

    region->in_file = region->in_file && grow_file(region, size);
    if (!region->in_file &&
        mmap(region->base + region->size, size - region->size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        return false;
    region->size = size;
    return true;
}

void ag_region_close(ag_region *region) {
    if (region->base)
        munmap(region->base, region->reserved);
}
