/* Functions that do little or nothing, so that other people's programs link and run. */
#pragma once

#include "sim.h"

#define ACCEPTED(name)                                                                             \
    API aclError name(void) {                                                                      \
        return CALL(OK);                                                                           \
    }

#define REFUSED(name)                                                                              \
    API aclError name(void) {                                                                      \
        return CALL(                                                                               \
            not_simulated(#name, "acl_guard's simulator has no " #name ": it runs no kernels"));   \
    }

/* The body of a function that returns a host object of which nothing is kept but its life. */
#define CREATE(kind) create_bare(__func__, kind)

static inline void *create_bare(const char *function, Kind kind) {
    enter(function);
    void *object = object_new(kind, sizeof(Object), NO_DEVICE);
    leave(OK);
    return object;
}
