/* What each generation of CANN can do. */
#include "sim.h"

#include <fnmatch.h>
#include <string.h>

enum {
    SINCE_8_1 = RECORDS_TAKE_IDS | HAS_DEFAULT_DEVICE,
    SINCE_8_5 = SINCE_8_1 | COUNTS_RESETS | COUNTS_INITS | DEFERS_EVENT_DESTROY |
                FINISHES_PAGEABLE_COPIES | QUEUES_UNALIGNED_COPIES,
    SINCE_9 = SINCE_8_5 | ACCEPTS_EMPTY_COPIES | REFUSES_NO_CONTEXT,
};

/* Oldest first. A function belongs to the newest generation that has a pattern for it. */
static const Generation generations[] = {
    {"5", "5.0.4", 1, 0, "*"},
    {"8.1", "8.1.RC1", 13, SINCE_8_1,
     "aclrtResetDeviceForce aclrt*LastError aclrt*WithTimeout aclrtStreamQuery aclrtStreamGetId "
     "aclrtCreateStream?* aclrtDestroyStreamForce aclrtSetStream* aclrtCreateEventExWithFlag "
     "aclrtQueryEventStatus aclrtMallocAlign32 aclrtMalloc*WithCfg aclrtMallocForTaskScheduler "
     "aclrtHost*egister aclrt*MemAddress aclrt*Physical aclrt*apMem aclrtMem*ShareableHandle "
     "aclrtMemcpyAsyncWithCondition aclrtBinary* aclrtGetFunctionAddr aclmdlRI* aclrt*SysParamOpt "
     "aclrtSetDeviceSatMode "
     "aclrtSetOpExecuteTimeOut aclrtDeviceGetBareTgid aclGetDeviceCapability aclsysGetCANNVersion"},
    {"8.5", "8.5.0", 16, SINCE_8_5,
     "aclFinalizeReference aclsysGetVersionStr aclrtGetPrimaryCtxState aclrtGet*Avail*Num "
     "aclrtCtxGetCurrentDefaultStream aclrtFree*WithDevSync aclrtHostRegisterV2 aclrtIpc* "
     "aclrtHostGetDevicePointer aclrtMem*ShareableHandleV2 aclrtMemRetainAllocationHandle "
     "aclrtMemSetAccess aclrt*Notify* aclrtValue* aclrtStreamWaitEventWithTimeout aclrtGetEventId "
     "aclrtLaunchHostFunc aclrt*Label aclrtBinaryLoadFromData aclmdlRIBuild* aclmdlRI*indStream "
     "aclmdlRIEndTask aclmdlRIExecute aclrtRegStreamStateCallback"},
    {"9", "9.1.0", 17, SINCE_9,
     "aclrtMemAllocManaged aclrtReserveMemAddressNoUCMemory aclrtMemPool* aclrtMemMapNoAccess "
     "aclmdlRI*Cond* aclmdlRICaptureToModelRIBegin aclmdlRIDestroyRegisterCallback"},
};

static const Generation *const newest = &generations[sizeof generations / sizeof *generations - 1];

const Generation *generation_named(const char *name) {
    for (const Generation *generation = generations; generation <= newest; generation++)
        if (strcmp(generation->name, name) == 0)
            return generation;
    return NULL;
}

bool cann_has(Trait trait) {
    return settings.cann->traits & trait;
}

static bool introduces(const Generation *generation, const char *function) {
    char pattern[64];
    int length;
    for (const char *rest = generation->new_functions; sscanf(rest, "%63s%n", pattern, &length) > 0;
         rest += length)
        if (fnmatch(pattern, function, 0) == 0)
            return true;
    return false;
}

bool cann_has_function(const char *function) {
    static struct {
        const char *function;
        const Generation *since;
    } known[CALL_SLOTS];
    if (settings.cann == newest)
        return true;
    size_t slot = (uintptr_t)function % CALL_SLOTS;
    while (known[slot].function && known[slot].function != function)
        slot = (slot + 1) % CALL_SLOTS;
    if (!known[slot].function) {
        const Generation *since = newest;
        while (!introduces(since, function))
            since--;
        known[slot].since = since;
        known[slot].function = function;
    }
    return known[slot].since <= settings.cann;
}
