/* Allocating and freeing device memory and pinned memory. */
#include "work.h"

#include <stdlib.h>

enum { ALIGNMENT = 32, MANAGED_PAGE = 2 << 20, HUGE1G = 6, HUGE1G_P2P = 7 };

static void on_block_close(Object *object) {
    Block *block = (Block *)object;
    cancel_transfers(block, block->start, block->size);
    if (object->kind == HOST_MEMORY)
        sim.host_bytes -= block->charged;
    else if (block->charged)
        card_give(object->device, BYTES, block->charged);
    if (block->slot)
        heap_give(block->slot);
}

static Block *block_new(size_t size) {
    Block *block = must(malloc(sizeof *block));
    *block = (Block){.object.on_close = on_block_close, .size = size};
    return block;
}

/* Open a block of heap memory that is charged to nobody. Returns NULL if there is no room. */
Block *block_open(Kind kind, int device, size_t size) {
    Block *block = block_new(size);
    block->slot = heap_take(kind == HOST_MEMORY, size, block, &block->start);
    if (!block->slot) {
        free(block);
        return NULL;
    }
    object_open(&block->object, kind, (uintptr_t)block->start, device);
    return block;
}

static aclError allocate_on_host(void **pointer, size_t size, size_t charge) {
    bool fits = charge <= INT64_MAX / 2 && sim.host_bytes + (int64_t)charge <= settings.host_memory;
    Block *block = fits ? block_open(HOST_MEMORY, NO_DEVICE, size) : NULL;
    if (!block)
        return fail(RT_MEMORY_ALLOCATION, "Failed to allocate %zu bytes of host memory", size);
    sim.host_bytes += block->charged = (int64_t)charge;
    *pointer = block->start;
    return OK;
}

/* Allocate `size` bytes, which cost that rounded up to 32, plus `padding`. */
aclError allocate(Kind kind, void **pointer, size_t size, size_t padding) {
    int device;
    REQUIRE(pointer != NULL);
    REQUIRE(size > 0);
    REQUIRE(size <= SIZE_MAX - ALIGNMENT - padding);
    TRY(current_device(&device));
    size_t charge = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + padding;
    if (kind == HOST_MEMORY)
        return allocate_on_host(pointer, size, charge);
    if (charge > INT64_MAX || !card_take(device, BYTES, (int64_t)charge))
        return exhausted(device, BYTES);
    Block *block = block_open(kind, device, size);
    if (!block) {
        card_give(device, BYTES, (int64_t)charge);
        return fail(RT_MEMORY_ALLOCATION, "the host refused the simulator %zu bytes of addresses",
                    size);
    }
    block->charged = (int64_t)charge;
    *pointer = block->start;
    return OK;
}

aclError allocate_padded(void **pointer, size_t size) {
    return allocate(DEVICE_MEMORY, pointer, size, (size_t)settings.chip->padding);
}

static aclError allocate_by_policy(void **pointer, size_t size, int policy) {
    if (policy == HUGE1G || policy == HUGE1G_P2P)
        return allocate(DEVICE_MEMORY, pointer, size, 0);
    return allocate_padded(pointer, size);
}

static aclError allocate_managed(void **pointer, uint64_t size, uint32_t flag) {
    REQUIRE(pointer != NULL && flag == 1);
    if (!size)
        return fail(RT_PARAM_INVALID, "size must be above 0");
    REQUIRE(size <= SIZE_MAX - MANAGED_PAGE);
    size = (size + MANAGED_PAGE - 1) / MANAGED_PAGE * MANAGED_PAGE;
    TRY(allocate(DEVICE_MEMORY, pointer, size, 0));
    ((Block *)object_find(DEVICE_MEMORY, (uintptr_t)*pointer))->is_managed = true;
    return OK;
}

/* Free at once, whatever is queued. */
aclError release_memory(Kind kind, void *pointer) {
    REQUIRE(pointer != NULL);
    Block *block = object_find(kind, (uintptr_t)pointer);
    if (block && !block->object.internal && block->is_pooled)
        return fail(RT_PARAM_INVALID, "%p is a pool's, and needs aclrtMemPoolFreeAsync", pointer);
    if (block && !block->object.internal) {
        object_close(block);
        return OK;
    }
    if (heap_find(pointer, &block) && block && block->object.kind != kind)
        return fail(RT_PARAM_INVALID, "%p is %s, not %s", pointer, kind_names[block->object.kind],
                    kind_names[kind]);
    note_stale(kind, pointer);
    return RT_PARAM_INVALID;
}

static aclError release_after_synchronize(Kind kind, void *pointer) {
    Context *context;
    REQUIRE(pointer != NULL);
    TRY(current_context(&context));
    TRY(synchronize_context(context, -1));
    return release_memory(kind, pointer);
}

static aclError get_memory_info(int attribute, size_t *free_bytes, size_t *total) {
    /* One letter for each aclrtMemAttr: DDR, HBM (or DDR in its absence), or whatever there is. */
    static const char types[] = "DHDDHHDDHHHH******";
    int device;
    REQUIRE(free_bytes != NULL && total != NULL);
    if ((unsigned)attribute >= sizeof types - 1)
        return fail(RT_INVALID_MEMORY_TYPE, "%d is not a memory attribute", attribute);
    TRY(current_device(&device));
    bool is_absent = types[attribute] == 'D' && (settings.chip->features & HAS_HBM);
    *free_bytes = is_absent ? 0 : (size_t)card_available(device, BYTES);
    *total = is_absent ? 0 : (size_t)settings.limits[BYTES];
    return OK;
}

API aclError aclrtMalloc(void **devPtr, size_t size, int policy) {
    return CALL(allocate_by_policy(devPtr, size, policy));
}

API aclError aclrtMallocCached(void **devPtr, size_t size, int policy) {
    return CALL(allocate_by_policy(devPtr, size, policy));
}

API aclError aclrtMallocAlign32(void **devPtr, size_t size, int policy) {
    return CALL(allocate(DEVICE_MEMORY, devPtr, size, 0));
}

API aclError aclrtMallocWithCfg(void **devPtr, size_t size, int policy, void *cfg) {
    return CALL(allocate(DEVICE_MEMORY, devPtr, size, 0));
}

API aclError aclrtMallocForTaskScheduler(void **devPtr, size_t size, int policy, void *cfg) {
    return CALL(allocate(DEVICE_MEMORY, devPtr, size, 0));
}

API aclError aclrtMemAllocManaged(void **ptr, uint64_t size, uint32_t flag) {
    return CALL(allocate_managed(ptr, size, flag));
}

API aclError aclrtFree(void *devPtr) {
    return CALL(release_memory(DEVICE_MEMORY, devPtr));
}

API aclError aclrtFreeWithDevSync(void *devPtr) {
    return CALL(release_after_synchronize(DEVICE_MEMORY, devPtr));
}

API aclError aclrtMallocHost(void **hostPtr, size_t size) {
    return CALL(allocate(HOST_MEMORY, hostPtr, size, 0));
}

API aclError aclrtMallocHostWithCfg(void **ptr, uint64_t size, void *cfg) {
    return CALL(allocate(HOST_MEMORY, ptr, size, 0));
}

API aclError aclrtFreeHost(void *hostPtr) {
    return CALL(release_memory(HOST_MEMORY, hostPtr));
}

API aclError aclrtFreeHostWithDevSync(void *hostPtr) {
    return CALL(release_after_synchronize(HOST_MEMORY, hostPtr));
}

API aclError aclrtGetMemInfo(int attr, size_t *freeBytes, size_t *totalBytes) {
    return CALL(get_memory_info(attr, freeBytes, totalBytes));
}
