/* The rest of what the torch_npu wheel links to: the profiler, dumps and kernel launches. */
#include "../stand_in.h"

/* The profiler is called from initialisers and for 64-bit values, so it only answers zero. */
#define IDLE(name)                                                                                 \
    API uint64_t name(void) {                                                                      \
        return 0;                                                                                  \
    }

IDLE(MsprofGetHashId)
IDLE(MsprofRegisterCallback)
IDLE(MsprofReportAdditionalInfo)
IDLE(MsprofReportApi)
IDLE(MsprofReportCompactInfo)
IDLE(MsprofSysCycleTime)

ACCEPTED(aclmdlInitDump)
ACCEPTED(aclmdlSetDump)
ACCEPTED(aclmdlFinalizeDump)

REFUSED(rtDevBinaryRegister)
REFUSED(rtFunctionRegister)
REFUSED(rtGetC2cCtrlAddr)
REFUSED(rtKernelLaunch)
