/* Memory pools, whose blocks are taken and given back in a stream's order. */
#include "work.h"

enum { GRANULE = 2 << 20 };

typedef struct {
    Object object;
    size_t room; /* In granules. The vendor never hands out again what aclrtMemPoolFreeAsync gave
                    back. */
} Pool;

static size_t in_granules(size_t size) {
    return size / GRANULE + (size % GRANULE != 0);
}

static aclError create_pool(aclrtMemPool *handle, const aclrtMemPoolProps *properties) {
    Context *context;
    REQUIRE(handle != NULL && properties != NULL);
    REQUIRE(properties->allocType == 0 && properties->location.type == AT_DEVICE);
    TRY(require_feature(HAS_POOLS));
    TRY(bound_context(&context));
    TRY(check_device((int32_t)properties->location.id));
    size_t total = (size_t)settings.limits[BYTES];
    if (properties->maxSize > total)
        return fail(RT_PARAM_INVALID, "maxSize is more than the device's %zu bytes", total);
    Pool *pool = *handle = object_new(MEMORY_POOL, sizeof *pool, (int)properties->location.id);
    pool->room = in_granules(properties->maxSize ? properties->maxSize : total);
    return OK;
}

static aclError destroy_pool(aclrtMemPool handle) {
    Context *context;
    REQUIRE(handle != NULL);
    TRY(bound_context(&context));
    return object_destroy(MEMORY_POOL, handle);
}

/* These calls take no NULL for the default stream, and never set the default device. */
static aclError pool_stream(aclrtStream handle, Stream **stream) {
    Context *context = NULL;
    if (!handle)
        return fail(RT_INTERNAL_ERROR, "the stream is NULL");
    TRY(stream_get(handle, stream));
    if (bound_context(&context))
        return fail(RT_STREAM_CONTEXT, "stream is not in current ctx, stream_id=%u", (*stream)->id);
    return check_stream_context(*stream);
}

static aclError allocate_from(aclrtMemPool handle, void **pointer, size_t size,
                              aclrtStream stream_handle) {
    Pool *pool;
    Stream *stream;
    REQUIRE(pointer != NULL && handle != NULL && stream_handle != NULL);
    if (!size)
        return OK;
    TRY(pool_stream(stream_handle, &stream));
    TRY(object_get(MEMORY_POOL, handle, &pool));
    if (in_granules(size) > pool->room)
        return fail(RT_INTERNAL_ERROR, "the pool has no room for %zu bytes", size);
    TRY(allocate(DEVICE_MEMORY, pointer, size, 0));
    ((Block *)object_find(DEVICE_MEMORY, (uintptr_t)*pointer))->is_pooled = true;
    pool->room -= in_granules(size);
    stream->tail = (Tail){0};
    return OK;
}

static void free_in_turn(Task *task) {
    object_close(task->block);
    object_drop(task->block);
}

/* The block is no longer the program's, but stays until the stream reaches this point. The vendor
 * frees memory that is not a pool's in a host function. */
static aclError free_later(void *pointer, aclrtStream handle) {
    static const TaskType freeing = {run_at_once, free_in_turn};
    Stream *stream;
    REQUIRE(pointer != NULL);
    TRY(pool_stream(handle, &stream));
    Block *block = object_find(DEVICE_MEMORY, (uintptr_t)pointer);
    if (!block || block->object.internal)
        return release_memory(DEVICE_MEMORY, pointer);
    hold_for_call(&block->object);
    if (!block->is_pooled)
        TRY(add_runtime_call(stream));
    TRY(make_room(stream));
    if (!block->object.open)
        return stale(DEVICE_MEMORY, pointer);
    object_set_internal(&block->object, true);
    submit(stream, &freeing)->block = object_hold(block);
    stream->tail = (Tail){0};
    return OK;
}

API aclError aclrtMemPoolCreate(aclrtMemPool *memPool, const aclrtMemPoolProps *poolProps) {
    return CALL(create_pool(memPool, poolProps));
}

API aclError aclrtMemPoolDestroy(const aclrtMemPool memPool) {
    return CALL(destroy_pool(memPool));
}

API aclError aclrtMemPoolMallocAsync(void **ptr, size_t size, aclrtMemPool memPool,
                                     aclrtStream stream) {
    return CALL(allocate_from(memPool, ptr, size, stream));
}

API aclError aclrtMemPoolFreeAsync(void *ptr, aclrtStream stream) {
    return CALL(free_later(ptr, stream));
}
