/* The table of calls as C sees it, and the hooks that it generates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout.h"
#pragma GCC visibility push(default)
#include "api.h"
#pragma GCC visibility pop

typedef uint64_t ag_word;

typedef enum {
    FN_NONE,
#define CALL(name, ...) FN_##name,
#define WIDE_CALL CALL
#include "calls.def"
#undef CALL
#undef WIDE_CALL
    FN_COUNT
} ag_function;

typedef enum {
    KIND_NONE,
#define KIND(constant, ...) KIND_##constant,
#include "kinds.def"
#undef KIND
    KIND_COUNT
} ag_kind;

enum ag_trait {
    ON_DEVICE = 0x1,      /* Goes when the device's last reference does. */
    IN_CONTEXT = 0x2,     /* Goes with its context. */
    ADDRESSES = 0x4,      /* The handle is the start of `bytes` of memory. */
    KEYED = 0x8,          /* The handle is a number that may equal one of another kind. */
    HOST_OBJECT = 0x10,   /* Made without a context, and unharmed by any reset. */
    OTHER_SOURCES = 0x20, /* Functions outside the table make these too. */
    LOOKED_UP = 0x40,     /* The runtime refuses to release one that is not live. */
    OPTIONAL = 0x80,      /* It ends with its stream, and needs no release. */
    HAS_WORK = 0x100,     /* Tasks are queued on it, or in it. There are few of these. */
    NUMBERED = 0x200      /* The handle has 32 bits, and may be 0. */
};

enum acl_code {
    ACL_REPEAT_INITIALIZE = 100002,
    ACL_PARAM_INVALID = 107000,
    ACL_CONTEXT_NULL = 107002,
    ACL_STREAM_CONTEXT = 107003,
    ACL_BAD_ALLOC = 200000,
    ACL_OUT_OF_MEMORY = 207001,
    ACL_OUT_OF_QUEUES = 207005,
    ACL_OUT_OF_EVENTS = 207007,
    ACL_OUT_OF_STREAMS = 207008,
    ACL_OUT_OF_NOTIFIES = 207009,
    ACL_OUT_OF_MODELS = 207010,
    ACL_DEVICE_OOM = 207018,
    ACL_GE_OUT_OF_MEMORY = 245000,
};

/* Two libraries may export one function, as when libascendcl.so forwards to libacl_rt.so. */
enum { AG_BANKS = 2, AG_NARROW_ARGS = 6, AG_WIDE_ARGS = 14 };

typedef void (*ag_address)(void);

#define NARROW(T) T a, T b, T c, T d, T e, T f
#define WIDE(T) NARROW(T), T g, T h, T i, T j, T k, T l, T m, T n

extern ag_row ag_rows[FN_COUNT];
extern const ag_kind_row ag_kinds[KIND_COUNT];
extern const ag_address ag_hooks[AG_BANKS][FN_COUNT];
extern ag_address ag_real[AG_BANKS][FN_COUNT]; /* What each hook forwards to. */
extern ag_address ag_entry[FN_COUNT];          /* The chosen runtime's own; NULL if missing. */

/* What our own calls of `function` go to, or NULL if this runtime lacks it. */
ag_address ag_target(ag_function function);

/* Call `target` with `args`, of which [0] is unused. */
ag_word ag_forward(ag_function function, ag_address target, const ag_word *args);

/* Ask the runtime something on our own behalf. Returns its code, or AG_MISSING. */
int ag_ask(ag_function function, ag_word a, ag_word b, ag_word c);
