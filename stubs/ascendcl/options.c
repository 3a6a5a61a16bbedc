/* Runtime calls that torch_npu needs and that mean nothing without kernels.
 *
 * torch_npu probes for features by name, so a function that it does not need is best left out. */
#include "stand_in.h"

#include <unistd.h>

ACCEPTED(aclrtSetDeviceSatMode)
ACCEPTED(aclrtSetSysParamOpt)
ACCEPTED(aclrtCtxSetSysParamOpt)
ACCEPTED(aclrtSetOpExecuteTimeOut)
ACCEPTED(aclrtSetStreamOverflowSwitch)
ACCEPTED(aclrtDeviceEnablePeerAccess)
ACCEPTED(aclrtMemSetPidToShareableHandle)
ACCEPTED(aclAppLog)
REFUSED(aclrtBinaryGetFunction)
REFUSED(aclrtGetFunctionAddr)

static aclError get_option(int64_t *value) {
    REQUIRE(value != NULL);
    *value = 0;
    return OK;
}

static aclError answer(int32_t *out, int32_t value) {
    REQUIRE(out != NULL);
    *out = value;
    return OK;
}

/* Cube cores, vector cores and bytes of L2 cache. Every chip gets the same plausible figures. */
static aclError get_capability(int32_t device, int which, int64_t *value) {
    static const int64_t capabilities[] = {24, 48, 192 << 20};
    REQUIRE(value != NULL && which >= 0 && which <= 2);
    TRY(check_device(device));
    *value = capabilities[which];
    return OK;
}

API aclError aclGetDeviceCapability(uint32_t deviceId, int deviceInfo, int64_t *value) {
    return CALL(get_capability((int32_t)deviceId, deviceInfo, value));
}

API aclError aclrtGetSysParamOpt(int opt, int64_t *value) {
    return CALL(get_option(value));
}

API aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId,
                                      int32_t peerDeviceId) {
    return CALL(answer(canAccessPeer, deviceId != peerDeviceId));
}

API aclError aclrtDeviceGetBareTgid(int32_t *pid) {
    return CALL(answer(pid, getpid()));
}
