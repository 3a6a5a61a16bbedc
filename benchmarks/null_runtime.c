/* A runtime that does nothing but hand out addresses, so that all that is timed is overhead. */
#include <stdint.h>

static _Thread_local uintptr_t next;
static uintptr_t threads;

static int give(uintptr_t *handle) {
    if (!next)
        next = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED) << 40;
    *handle = next += 512;
    return 0;
}

#define ACQUIRES(name)                                                                             \
    int name(uintptr_t *handle) {                                                                  \
        return give(handle);                                                                       \
    }
#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }
#define ANSWERS(name, value)                                                                       \
    int name(void *handle, int *status) {                                                          \
        (void)handle;                                                                              \
        *status = value;                                                                           \
        return 0;                                                                                  \
    }

ACQUIRES(aclrtMalloc)
ACQUIRES(aclrtMallocHost)
ACQUIRES(aclrtCreateStream)
ACQUIRES(aclrtCreateEvent)
ACQUIRES(aclrtCreateEventWithFlag)
ACQUIRES(aclrtCreateEventExWithFlag)
SUCCEEDS(aclInit)
SUCCEEDS(aclFinalize)
SUCCEEDS(aclFinalizeReference)
SUCCEEDS(aclrtSetDevice)
SUCCEEDS(aclrtResetDevice)
SUCCEEDS(aclrtResetDeviceForce)
SUCCEEDS(aclrtGetDevice)
SUCCEEDS(aclrtSetCurrentContext)
SUCCEEDS(aclrtFree)
SUCCEEDS(aclrtFreeHost)
SUCCEEDS(aclrtMemcpy)
SUCCEEDS(aclrtMemcpyAsync)
SUCCEEDS(aclrtMemset)
SUCCEEDS(aclrtDestroyStream)
SUCCEEDS(aclrtSynchronizeStream)
SUCCEEDS(aclrtSynchronizeStreamWithTimeout)
SUCCEEDS(aclrtDestroyEvent)
SUCCEEDS(aclrtRecordEvent)
SUCCEEDS(aclrtResetEvent)
SUCCEEDS(aclrtStreamWaitEvent)
SUCCEEDS(aclrtSynchronizeEvent)
ANSWERS(aclrtStreamQuery, 0)
ANSWERS(aclrtQueryEventStatus, 1)
ANSWERS(aclrtQueryEventWaitStatus, 0)

int aclrtGetCurrentContext(uintptr_t *context) {
    *context = 64;
    return 0;
}

const char *aclrtGetSocName(void) {
    return "Ascend910B1";
}
