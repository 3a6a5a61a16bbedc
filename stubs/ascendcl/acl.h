/* The part of AscendCL's ABI that the simulator implements: result codes, flags and structures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define API __attribute__((visibility("default")))

typedef int aclError;
typedef void *aclrtContext, *aclrtStream, *aclrtEvent, *aclrtNotify, *aclrtCntNotify;
typedef void *aclrtDrvMemHandle, *aclrtMemPool, *aclrtLabel, *aclrtBinHandle, *aclmdlRI;
typedef void (*aclrtCallback)(void *);

enum {
    OK = 0,
    INVALID_PARAM = 100000,
    REPEAT_INITIALIZE = 100002,
    INVALID_FILE = 100003,
    PARSE_FILE = 100006,
    INVALID_MODEL_ID = 100011,
    REPEAT_FINALIZE = 100037,
    RT_PARAM_INVALID = 107000,
    RT_INVALID_DEVICEID = 107001,
    RT_CONTEXT_NULL = 107002,
    RT_STREAM_CONTEXT = 107003,
    RT_MODEL_CONTEXT = 107004,
    RT_STREAM_MODEL = 107005,
    RT_EVENT_TIMESTAMP_INVALID = 107006,
    RT_ADDR_UNALIGNED = 107008,
    RT_STREAM_SUBSCRIBE = 107011,
    RT_THREAD_SUBSCRIBE = 107012,
    RT_STREAM_NO_CB_REG = 107015,
    RT_INVALID_MEMORY_TYPE = 107016,
    RT_INVALID_HANDLE = 107017,
    RT_WAIT_TIMEOUT = 107019,
    RT_CAPTURE_DEPENDENCY = 107024,
    RT_STREAM_UNJOINED = 107025,
    RT_MODEL_CAPTURED = 107026,
    RT_STREAM_CAPTURED = 107027,
    RT_EVENT_CAPTURED = 107028,
    RT_STREAM_NOT_CAPTURED = 107029,
    RT_CAPTURE_MODE_NOT_SUPPORT = 107030,
    RT_STREAM_CAPTURE_IMPLICIT = 107031,
    STREAM_CAPTURE_CONFLICT = 107032,
    RT_STREAM_CAPTURE_UNMATCHED = 107036,
    RT_STREAM_CAPTURE_WRONG_THREAD = 107038,
    RT_CAPTURE_MODE_BLOCK_ASYNC = 107041,
    RT_SUB_ACLGRAPH_IS_CAPTURING = 107045,
    API_NOT_SUPPORT = 200001,
    RT_FEATURE_NOT_SUPPORT = 207000,
    RT_MEMORY_ALLOCATION = 207001,
    RT_NO_DEVICE = 207004,
    RT_NO_EVENT_RESOURCE = 207007,
    RT_NO_STREAM_RESOURCE = 207008,
    RT_NO_NOTIFY_RESOURCE = 207009,
    FAILURE = 500001,
    RT_INTERNAL_ERROR = 507000,
    RT_CONTEXT_RELEASE_ERROR = 507007,
    RT_MODEL_EXECUTE = 507011,
    RT_REPORT_TIMEOUT = 507012,
    RT_DEV_SETUP_ERROR = 507033,
    RT_STREAM_SYNC_TIMEOUT = 507046,
    RT_EVENT_SYNC_TIMEOUT = 507047,
    RT_STREAM_CAPTURE_INVALIDATED = 507903,
    HOST_MEMORY_ALREADY_REGISTERED = 507910,
    HOST_MEMORY_NOT_REGISTERED = 507911,
};

enum {
    EVENT_SYNC = 0x1,
    EVENT_STREAM_PROGRESS = 0x2,
    EVENT_OLD_SYNC = 0x4,
    EVENT_TIME_LINE = 0x8,
    EVENT_PLAIN = 0xE,
    EVENT_DEVICE_USE_ONLY = 0x10,
    EVENT_EXTERNAL = 0x20,
    EVENT_IPC = 0x40,
};

enum { STREAM_PERSISTENT = 0x4, STREAM_CPU_SCHEDULE = 0x10, STREAM_DEVICE_USE_ONLY = 0x20 };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum { AT_HOST, AT_DEVICE, AT_UNREGISTERED, AT_MANAGED };

typedef struct {
    uint32_t id;
    int type;
} aclrtMemLocation;

typedef struct {
    int handleType, allocationType, memAttr;
    aclrtMemLocation location;
    uint64_t reserve;
} aclrtPhysicalMemProp;

typedef struct {
    int allocType, handleType;
    aclrtMemLocation location;
    size_t maxSize;
    unsigned char reserved[32];
} aclrtMemPoolProps;

typedef struct {
    char reserved[64];
} aclrtIpcEventHandle;

typedef struct {
    int flags;
    aclrtMemLocation location;
    uint8_t rsv[12];
} aclrtMemAccessDesc;

typedef struct {
    uint32_t mode, value;
} aclrtCntNotifyRecordInfo;

typedef struct {
    uint32_t mode, value, timeout;
    uint8_t isClear, rsv[3];
} aclrtCntNotifyWaitInfo;

typedef struct {
    void *handle;
    int type;
    uint32_t size;
    aclmdlRI *modelRIArray;
} aclmdlRICondTaskParams;

/* Every handle that a program can hold, under the name that usage reports give it. */
#define KINDS(X)                                                                                   \
    X(CONTEXT, "context")                                                                          \
    X(STREAM, "stream")                                                                            \
    X(EVENT, "event")                                                                              \
    X(DEVICE_MEMORY, "device_memory")                                                              \
    X(HOST_MEMORY, "host_memory")                                                                  \
    X(DVPP_MEMORY, "dvpp_memory")                                                                  \
    X(REGISTERED_MEMORY, "registered_memory")                                                      \
    X(VIRTUAL_RANGE, "virtual_range")                                                              \
    X(PHYSICAL_MEMORY, "physical_memory")                                                          \
    X(MAPPING, "mapping")                                                                          \
    X(MEMORY_POOL, "memory_pool")                                                                  \
    X(IPC_MEMORY, "ipc_memory")                                                                    \
    X(NOTIFY, "notify")                                                                            \
    X(COUNTING_NOTIFY, "counting_notify")                                                          \
    X(SUBSCRIPTION, "subscription")                                                                \
    X(GRAPH, "graph")                                                                              \
    X(BINARY, "binary")                                                                            \
    X(LABEL, "label")                                                                              \
    X(DATA_BUFFER, "data_buffer")                                                                  \
    X(MODEL, "model")                                                                              \
    X(MODEL_CONFIG, "model_config")                                                                \
    X(MODEL_DESC, "model_desc")                                                                    \
    X(DATASET, "dataset")                                                                          \
    X(TENSOR_DESC, "tensor_desc")                                                                  \
    X(OP_ATTR, "op_attr")                                                                          \
    X(TENSOR, "tensor")                                                                            \
    X(SCALAR, "scalar")                                                                            \
    X(INT_ARRAY, "int_array")                                                                      \
    X(TENSOR_LIST, "tensor_list")                                                                  \
    X(SCALAR_LIST, "scalar_list")

#define AS_ENUMERATOR(kind, name) kind,
typedef enum { KINDS(AS_ENUMERATOR) KIND_COUNT } Kind;

/* Return from the enclosing function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        aclError failure_ = (call);                                                                \
        if (failure_)                                                                              \
            return failure_;                                                                       \
    } while (0)
