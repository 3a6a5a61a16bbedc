/* The table of open handles. A handle is looked up here and never followed, so none can crash. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

static Object **bucket_of(uintptr_t key) {
    return &sim.buckets[((uint64_t)key * 0x9E3779B97F4A7C15u >> 32) & (sim.bucket_count - 1)];
}

static void file_in_bucket(Object *object) {
    Object **bucket = bucket_of(object->key);
    object->next_in_bucket = *bucket;
    *bucket = object;
}

static void grow_table(void) {
    free(sim.buckets);
    sim.bucket_count = sim.bucket_count ? sim.bucket_count * 4 : 256;
    sim.buckets = must(calloc(sim.bucket_count, sizeof *sim.buckets));
    Object *object;
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        EACH(object, kind) {
            file_in_bucket(object);
        }
}

/* Open a zeroed object of `size` bytes whose handle is its address. */
void *object_new(Kind kind, size_t size, int device) {
    Object *object = must(malloc(size)); /* Unlike calloc, this hands a freed address out again. */
    explicit_bzero(object, size);
    object_open(object, kind, (uintptr_t)object, device);
    return object;
}

/* Open `object` under `key`. The table holds one reference, and the last one frees the object. */
void object_open(Object *object, Kind kind, uintptr_t key, int device) {
    if (++sim.object_count > sim.bucket_count)
        grow_table();
    object->kind = kind;
    object->key = key;
    object->device = device;
    object->open = true;
    object->internal = false;
    object->references++;
    file_in_bucket(object);
    LIST_INSERT_HEAD(&sim.objects[kind], object, of_kind);
    sim.live[kind]++;
}

/* Say whether an open object is the runtime's own or the program's. */
void object_set_internal(Object *object, bool internal) {
    sim.live[object->kind] += object->internal - internal;
    object->internal = internal;
}

void *object_find(Kind kind, uintptr_t key) {
    Object *object = sim.bucket_count ? *bucket_of(key) : NULL;
    while (object && (object->key != key || object->kind != kind))
        object = object->next_in_bucket;
    return object;
}

/* Record the use of a handle that is not open. */
void note_stale(Kind kind, const void *handle) {
    violation("stale-handle", 0, "%s was given %p, which is not a live %s", current_function(),
              handle, kind_names[kind]);
    explain(ERROR_TEXT | LOG_LINES | LAST_ERROR, "%p is not a live %s", handle, kind_names[kind]);
}

/* Store the object behind a program's handle in the pointer at `out`, held for this call. */
aclError object_get(Kind kind, const void *handle, void *out) {
    if (!handle)
        return fail(INVALID_PARAM, "the %s is NULL", kind_names[kind]);
    Object *object = object_find(kind, (uintptr_t)handle);
    if (!object)
        return stale(kind, handle);
    hold_for_call(object);
    memcpy(out, &object, sizeof object);
    return OK;
}

void *object_hold(void *object) {
    ((Object *)object)->references++;
    return object;
}

void object_drop(void *pointer) {
    Object *object = pointer;
    if (--object->references)
        return;
    if (object->on_free)
        object->on_free(object);
    free(object);
}

/* End the handle's life. Closing again does nothing. */
void object_close(void *pointer) {
    Object *object = pointer;
    if (!object->open)
        return;
    object->open = false;
    Object **link = bucket_of(object->key);
    while (*link != object)
        link = &(*link)->next_in_bucket;
    *link = object->next_in_bucket;
    LIST_REMOVE(object, of_kind);
    sim.object_count--;
    sim.live[object->kind] -= !object->internal;
    if (object->on_close)
        object->on_close(object);
    object_drop(object);
}

/* Close a handle that the program never released. */
void object_reclaim(void *pointer) {
    Object *object = pointer;
    sim.reclaimed[object->kind] += object->open && !object->internal;
    object_close(object);
}

aclError object_destroy(Kind kind, const void *handle) {
    Object *object;
    TRY(object_get(kind, handle, &object));
    object_close(object);
    return OK;
}
