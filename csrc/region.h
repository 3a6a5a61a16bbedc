/* A mapping that grows without moving: in a file for as long as that can grow, then in memory. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    char *base;
    size_t reserved; /* Address space. */
    size_t size;     /* What may be touched. */
    bool in_file;    /* Whether the file has all of that. */
    ino_t inode;
    char path[PATH_MAX];
} ag_region;

/* Create the file `region->path`, if that is not empty, and reserve up to `most` bytes for it. The
 * file stays locked for exactly as long as this process image lives. Returns false only when there
 * is no address space. */
bool ag_region_open(ag_region *region, size_t most);

/* Whether readers can find the file, though it may be empty. */
bool ag_region_has_file(const ag_region *region);

/* Whether a file may be this long. Writing past the limit would end the program with SIGXFSZ. */
bool ag_is_allowed_file_size(size_t size);

/* Make at least `size` bytes usable, zeroed. Returns false, changing nothing, if it cannot. */
bool ag_region_grow(ag_region *region, size_t size);

/* Unmap the region, and leave its file. */
void ag_region_close(ag_region *region);
