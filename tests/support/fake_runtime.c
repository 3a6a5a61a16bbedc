/* The least that passes for CANN. It accepts anything, and crashes when it is told to. */
#include <stdint.h>
#include <stdlib.h>

#ifndef STATUS
#define STATUS 0
#endif
#ifndef DEVICE
#define DEVICE 0
#endif

static int will_crash;
static __thread void *context, *destroyed_context;

void crash_in_next_call(void) {
    will_crash = 1;
}

static int status(void) {
    if (will_crash)
        abort();
    return STATUS;
}

static int give(void **handle) {
    *handle = STATUS ? NULL : malloc(64);
    return status();
}

#define GIVES(name)                                                                                \
    int name(void **handle) {                                                                      \
        return give(handle);                                                                       \
    }
#define ACCEPTS(name)                                                                              \
    int name(void) {                                                                               \
        return status();                                                                           \
    }

/* clang-format off */
GIVES(aclrtMalloc) GIVES(aclrtMallocHost) GIVES(aclrtCreateStream) GIVES(aclrtCreateEvent)
GIVES(aclrtCreateEventWithFlag) GIVES(aclrtMallocOfTheFuture) GIVES(rtMalloc) GIVES(rtStreamCreate)
ACCEPTS(aclInit) ACCEPTS(aclFinalize) ACCEPTS(aclrtResetDevice)
ACCEPTS(aclrtFree) ACCEPTS(aclrtFreeHost) ACCEPTS(aclrtDestroyStream) ACCEPTS(aclrtDestroyEvent)
ACCEPTS(aclrtRecordEvent) ACCEPTS(aclrtResetEvent) ACCEPTS(aclrtStreamWaitEvent)
ACCEPTS(aclrtSynchronizeStream) ACCEPTS(aclrtMemset) ACCEPTS(aclrtMemcpy)
ACCEPTS(aclrtRecordEventWithFlag) ACCEPTS(aclrtStreamWaitEventWithFlag)
ACCEPTS(aclrtCtxGetCurrentDefaultStream) ACCEPTS(aclrtSetCurrentContext)
    /* clang-format on */

    int aclrtSetDevice(void) {
    give(&context);
    context = destroyed_context ? destroyed_context : context;
    return STATUS;
}

int aclrtDestroyContext(void *destroyed) {
    destroyed_context = destroyed;
    return status();
}

int aclrtCreateContext(void **created) {
    give(&context);
    *created = context;
    return STATUS;
}

int aclrtGetCurrentContext(void **current) {
    *current = context;
    return context ? STATUS : 107002;
}

int aclrtGetVersion(int32_t *major, int32_t *minor) {
    *major = 1, *minor = 17;
    return STATUS;
}

int aclrtGetDevice(int32_t *device) {
    *device = DEVICE;
    return STATUS;
}

/* Stands for an allocation that never passes through an exported name. */
void *allocate_unseen(void) {
    return malloc(64);
}
