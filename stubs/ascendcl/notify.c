/* Notifies: signals that the wait itself clears. The tasks of counting ones are in value.c. */
#include "work.h"

enum { DEVICE_USE_ONLY = 1 };

static aclError check_kind(Kind kind) {
    return kind == COUNTING_NOTIFY ? require_feature(HAS_COUNTING_NOTIFIES) : OK;
}

static aclError create_notify(Kind kind, void **handle, uint64_t flag) {
    int device;
    REQUIRE(handle != NULL);
    if (flag > (kind == NOTIFY ? DEVICE_USE_ONLY : 0))
        return fail(RT_PARAM_INVALID, "the notify's flag is not valid");
    TRY(get_device(&device));
    TRY(check_kind(kind));
    TRY(current_device(&device));
    Event *notify = event_open(kind, device, ID_FOR_LIFE);
    aclError error = event_take_id(notify);
    if (error)
        object_close(notify);
    else
        *handle = notify;
    return error;
}

/* The notify is this process's own: it hears nothing of the exporter's records. */
static aclError import_notify(aclrtNotify *handle, const char *key) {
    REQUIRE(key != NULL);
    return create_notify(NOTIFY, handle, 0);
}

static aclError destroy_notify(Kind kind, void *handle) {
    Context *context;
    TRY(check_kind(kind));
    REQUIRE(handle != NULL);
    TRY(current_context(&context));
    return object_destroy(kind, handle);
}

static aclError use_notify(aclrtNotify handle, aclrtStream stream_handle, Step step) {
    Stream *stream;
    TRY(object_get(NOTIFY, handle, &step.subject));
    TRY(stream_in_context(stream_handle, &stream));
    return add_step(stream, step);
}

static aclError get_id(Kind kind, void *handle, uint32_t *id) {
    Context *context;
    Event *notify;
    TRY(check_kind(kind));
    REQUIRE(id != NULL);
    TRY(object_get(kind, handle, &notify));
    TRY(current_context(&context));
    *id = notify->id;
    return OK;
}

API aclError aclrtCreateNotify(aclrtNotify *notify, uint64_t flag) {
    return CALL(create_notify(NOTIFY, notify, flag));
}

API aclError aclrtNotifyImportByKey(aclrtNotify *notify, const char *key, uint64_t flags) {
    return CALL(import_notify(notify, key));
}

API aclError aclrtDestroyNotify(aclrtNotify notify) {
    return CALL(destroy_notify(NOTIFY, notify));
}

API aclError aclrtRecordNotify(aclrtNotify notify, aclrtStream stream) {
    return CALL(use_notify(notify, stream, (Step){.queue = queue_record}));
}

API aclError aclrtWaitAndResetNotify(aclrtNotify notify, aclrtStream stream, uint32_t timeout) {
    return CALL(use_notify(notify, stream, (Step){queue_wait, .seconds = timeout}));
}

API aclError aclrtCntNotifyCreate(aclrtCntNotify *cntNotify, uint64_t flag) {
    return CALL(create_notify(COUNTING_NOTIFY, cntNotify, flag));
}

API aclError aclrtCntNotifyDestroy(aclrtCntNotify cntNotify) {
    return CALL(destroy_notify(COUNTING_NOTIFY, cntNotify));
}

API aclError aclrtGetNotifyId(aclrtNotify notify, uint32_t *notifyId) {
    return CALL(get_id(NOTIFY, notify, notifyId));
}

API aclError aclrtCntNotifyGetId(aclrtCntNotify cntNotify, uint32_t *notifyId) {
    return CALL(get_id(COUNTING_NOTIFY, cntNotify, notifyId));
}
