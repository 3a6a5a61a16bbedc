/* Notifies: signals that the wait itself clears. */
#include "work.h"

static aclError create_notify(Kind kind, void **handle) {
    int device;
    REQUIRE(handle != NULL);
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
    return create_notify(NOTIFY, handle);
}

static aclError destroy_notify(Kind kind, void *handle) {
    Context *context;
    REQUIRE(handle != NULL);
    TRY(current_context(&context));
    return object_destroy(kind, handle);
}

static aclError record_notify(aclrtNotify handle, aclrtStream stream_handle) {
    Event *notify;
    Stream *stream;
    TRY(object_get(NOTIFY, handle, &notify));
    TRY(stream_in_context(stream_handle, &stream));
    return stream->capture ? OK : queue_record(notify, stream);
}

static aclError wait_notify(aclrtNotify handle, aclrtStream stream_handle, uint32_t seconds) {
    Event *notify;
    Stream *stream;
    TRY(object_get(NOTIFY, handle, &notify));
    TRY(stream_in_context(stream_handle, &stream));
    return stream->capture ? OK : queue_wait(notify, stream, seconds, true);
}

API aclError aclrtCreateNotify(aclrtNotify *notify, uint64_t flag) {
    return CALL(create_notify(NOTIFY, notify));
}

API aclError aclrtNotifyImportByKey(aclrtNotify *notify, const char *key, uint64_t flags) {
    return CALL(import_notify(notify, key));
}

API aclError aclrtDestroyNotify(aclrtNotify notify) {
    return CALL(destroy_notify(NOTIFY, notify));
}

API aclError aclrtRecordNotify(aclrtNotify notify, aclrtStream stream) {
    return CALL(record_notify(notify, stream));
}

API aclError aclrtWaitAndResetNotify(aclrtNotify notify, aclrtStream stream, uint32_t timeout) {
    return CALL(wait_notify(notify, stream, timeout));
}

API aclError aclrtCntNotifyCreate(aclrtCntNotify *cntNotify, uint64_t flag) {
    return CALL(create_notify(COUNTING_NOTIFY, cntNotify));
}

API aclError aclrtCntNotifyDestroy(aclrtCntNotify cntNotify) {
    return CALL(destroy_notify(COUNTING_NOTIFY, cntNotify));
}
