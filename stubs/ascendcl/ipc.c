/* Sharing with other processes, which are out of reach: a key names nothing, and what is imported
 * is fresh and linked to nothing. */
#include "work.h"

#include <string.h>

enum { IMPORTED_SIZE = 2 << 20, KEY_SIZE = 65, LAST_FLAG = 1, ANY_PROCESS_NOTIFY = 2 };

/* A key that aclrtIpcMemClose can close. An exported one has no memory. */
typedef struct {
    Object object;
    Block *memory;
    char key[];
} Key;

static void on_import_close(Object *object) {
    object_close(((Key *)object)->memory);
    object_drop(((Key *)object)->memory);
}

static Key *open_key(const char *key, int device) {
    Key *open = object_new(IPC_MEMORY, sizeof *open + strlen(key) + 1, device);
    strcpy(open->key, key);
    return open;
}

static aclError import_memory(void **pointer, const char *key, uint64_t flags) {
    int device;
    REQUIRE(pointer != NULL && key != NULL);
    if (flags > LAST_FLAG)
        return fail(RT_PARAM_INVALID, "the flags must be 0 or 1");
    TRY(current_device(&device));
    Block *memory = block_open(DEVICE_MEMORY, device, IMPORTED_SIZE);
    if (!memory)
        return exhausted(device, BYTES);
    object_set_internal(&memory->object, true);
    Key *open = open_key(key, device);
    open->object.on_close = on_import_close;
    open->memory = object_hold(memory);
    *pointer = memory->start;
    return OK;
}

static aclError close_key(const char *key) {
    Context *context;
    Key *open;
    REQUIRE(key != NULL);
    TRY(current_context(&context));
    EACH(open, IPC_MEMORY) {
        if (strcmp(open->key, key) == 0) {
            object_close(open);
            return OK;
        }
    }
    return fail(RT_PARAM_INVALID, "no memory has been imported or exported with that key");
}

static aclError write_key(Kind kind, const void *handle, char *key, size_t length) {
    Object *object;
    if (length < KEY_SIZE)
        return fail(RT_PARAM_INVALID, "a key needs %d bytes", KEY_SIZE);
    TRY(object_get(kind, handle, &object));
    snprintf(key, length, "%s at %p", kind_names[kind], handle);
    return OK;
}

static aclError export_memory(void *pointer, size_t size, char *key, size_t length,
                              uint64_t flags) {
    Context *context;
    REQUIRE(pointer != NULL && key != NULL);
    if (!size || flags > LAST_FLAG)
        return fail(RT_PARAM_INVALID, "the size is 0, or the flags are not 0 or 1");
    TRY(current_context(&context));
    TRY(write_key(DEVICE_MEMORY, pointer, key, length));
    Key *open;
    EACH(open, IPC_MEMORY) {
        if (!open->memory && strcmp(open->key, key) == 0) /* One close ends any number of these. */
            return OK;
    }
    open_key(key, context->object.device);
    return OK;
}

static aclError export_notify(aclrtNotify notify, char *key, size_t length, uint64_t flags) {
    REQUIRE(notify != NULL && key != NULL);
    if (flags && flags != ANY_PROCESS_NOTIFY)
        return fail(RT_PARAM_INVALID, "the flags must be 0 or 2");
    return write_key(NOTIFY, notify, key, length);
}

static aclError export_event(aclrtEvent handle, aclrtIpcEventHandle *exported) {
    Event *event;
    REQUIRE(exported != NULL);
    TRY(object_get(EVENT, handle, &event));
    if (event->flags != EVENT_IPC)
        return fail(RT_PARAM_INVALID, "the event was not created with the IPC flag");
    snprintf(exported->reserved, sizeof exported->reserved, "event at %p", handle);
    return OK;
}

API aclError aclrtIpcMemImportByKey(void **devPtr, const char *key, uint64_t flags) {
    return CALL(import_memory(devPtr, key, flags));
}

API aclError aclrtIpcMemClose(const char *key) {
    return CALL(close_key(key));
}

API aclError aclrtIpcMemGetExportKey(void *devPtr, size_t size, char *key, size_t len,
                                     uint64_t flags) {
    return CALL(export_memory(devPtr, size, key, len, flags));
}

API aclError aclrtNotifyGetExportKey(aclrtNotify notify, char *key, size_t len, uint64_t flags) {
    return CALL(export_notify(notify, key, len, flags));
}

API aclError aclrtIpcGetEventHandle(aclrtEvent event, aclrtIpcEventHandle *handle) {
    return CALL(export_event(event, handle));
}
