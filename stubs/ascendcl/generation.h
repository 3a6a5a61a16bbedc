/* The generations of CANN that the `cann` setting chooses among. */
#pragma once

#include <stdbool.h>

typedef enum {
    RECORDS_TAKE_IDS = 1 << 0,     /* Else a plain event holds one ID from record until reset. */
    HAS_DEFAULT_DEVICE = 1 << 1,   /* aclInit reads `defaultDevice`. */
    COUNTS_RESETS = 1 << 2,        /* Else one reset ends the device for everyone. */
    COUNTS_INITS = 1 << 3,         /* Else aclInit works once in the life of a process. */
    DEFERS_EVENT_DESTROY = 1 << 4, /* Else an event must outlive the waits for it. */
    FINISHES_PAGEABLE_COPIES = 1 << 5,
    QUEUES_UNALIGNED_COPIES = 1 << 6,
    ACCEPTS_EMPTY_COPIES = 1 << 7,
    REFUSES_NO_CONTEXT = 1 << 8, /* Else aclrtGetCurrentContext succeeds, and gives NULL. */
} Trait;

typedef struct {
    const char *name, *release;
    int api_minor;
    unsigned traits;
    const char *new_functions; /* Patterns, with spaces between them. */
} Generation;

/* The generation of that name, or NULL. */
const Generation *generation_named(const char *name);

/* Whether the chosen generation has the trait, or the function. `function` is a `__func__`. */
bool cann_has(Trait trait);
bool cann_has_function(const char *function);
