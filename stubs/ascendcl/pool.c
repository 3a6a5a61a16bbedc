/* Memory pools, and memory imported by key. */
#include "work.h"

#include <string.h>

enum { IMPORTED_SIZE = 2 << 20 };

typedef struct {
    Object object;
    Block *memory;
    char key[];
} Import;

static aclError create_pool(aclrtMemPool *pool, const aclrtMemPoolProps *properties) {
    int device;
    REQUIRE(pool != NULL && properties != NULL);
    TRY(require_feature(HAS_POOLS));
    TRY(current_device(&device));
    *pool = object_new(MEMORY_POOL, sizeof(Object), device);
    return OK;
}

static aclError allocate_from(aclrtMemPool handle, void **pointer, size_t size,
                              aclrtStream stream_handle) {
    Object *pool;
    Stream *stream;
    TRY(object_get(MEMORY_POOL, handle, &pool));
    TRY(stream_in_context(stream_handle, &stream));
    return allocate(DEVICE_MEMORY, pointer, size, 0);
}

static void free_in_turn(Task *task) {
    object_close(task->block);
    object_drop(task->block);
}

/* The block is no longer the program's, but stays until the stream reaches this point. */
static aclError free_later(void *pointer, aclrtStream handle) {
    static const TaskType freeing = {run_at_once, free_in_turn};
    Stream *stream;
    TRY(stream_in_context(handle, &stream));
    TRY(make_room(stream));
    Block *block = object_find(DEVICE_MEMORY, (uintptr_t)pointer);
    if (!block || block->object.internal)
        return release_memory(DEVICE_MEMORY, pointer);
    object_set_internal(&block->object, true);
    submit(stream, &freeing)->block = object_hold(block);
    return OK;
}

static void on_import_close(Object *object) {
    object_close(((Import *)object)->memory);
    object_drop(((Import *)object)->memory);
}

/* Another process's memory is out of reach, so fresh memory stands in for it. */
static aclError import_memory(void **pointer, const char *key) {
    int device;
    REQUIRE(pointer != NULL && key != NULL);
    TRY(current_device(&device));
    Block *memory = block_open(DEVICE_MEMORY, device, IMPORTED_SIZE);
    if (!memory)
        return exhausted(device, BYTES);
    object_set_internal(&memory->object, true);
    Import *import = object_new(IPC_MEMORY, sizeof *import + strlen(key) + 1, device);
    import->object.on_close = on_import_close;
    import->memory = object_hold(memory);
    strcpy(import->key, key);
    *pointer = memory->start;
    return OK;
}

static aclError close_import(const char *key) {
    Import *import;
    REQUIRE(key != NULL);
    EACH(import, IPC_MEMORY) {
        if (strcmp(import->key, key) == 0) {
            object_close(import);
            return OK;
        }
    }
    return fail(RT_PARAM_INVALID, "no memory has been imported with that key");
}

API aclError aclrtMemPoolCreate(aclrtMemPool *memPool, const aclrtMemPoolProps *poolProps) {
    return CALL(create_pool(memPool, poolProps));
}

API aclError aclrtMemPoolDestroy(const aclrtMemPool memPool) {
    return CALL(object_destroy(MEMORY_POOL, memPool));
}

API aclError aclrtMemPoolMallocAsync(void **ptr, size_t size, aclrtMemPool memPool,
                                     aclrtStream stream) {
    return CALL(allocate_from(memPool, ptr, size, stream));
}

API aclError aclrtMemPoolFreeAsync(void *ptr, aclrtStream stream) {
    return CALL(free_later(ptr, stream));
}

API aclError aclrtIpcMemImportByKey(void **devPtr, const char *key, uint64_t flags) {
    return CALL(import_memory(devPtr, key));
}

API aclError aclrtIpcMemClose(const char *key) {
    return CALL(close_import(key));
}
