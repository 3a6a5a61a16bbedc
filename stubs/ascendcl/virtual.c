/* Virtual ranges, physical memory, and the mappings between them.
 *
 * Physical memory is a stretch of one sparse file, so it keeps its bytes while unmapped and can be
 * mapped at several addresses. */
#include "work.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GRANULE = 2 << 20, RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

/* The pages go when the last handle and the last mapping have. */
typedef struct Physical {
    Object object;
    struct Physical *exporter; /* Owns the pages of an imported handle. */
    off_t offset;
    size_t size;
    int retained; /* Frees owed beyond the first. */
} Physical;

typedef struct {
    Object object;
    Block *range;
    Physical *physical;
    char *start;
    size_t size;
    bool is_accessible;
} Mapping;

static size_t mapped_bytes(const char *start, size_t size, bool only_accessible) {
    Mapping *mapping;
    size_t total = 0;
    uintptr_t first = (uintptr_t)start,
              end = size > UINTPTR_MAX - first ? UINTPTR_MAX : first + size;
    EACH(mapping, MAPPING) {
        uintptr_t from = (uintptr_t)mapping->start, to = from + mapping->size;
        from = from > first ? from : first;
        to = to < end ? to : end;
        total += to > from && (mapping->is_accessible || !only_accessible) ? to - from : 0;
    }
    return total;
}

bool is_mapped(const char *start, size_t size) {
    return mapped_bytes(start, size, true) == size;
}

static void on_range_free(Object *object) {
    munmap(((Block *)object)->start, ((Block *)object)->size);
}

static aclError reserve(void **pointer, size_t size, uint64_t flags) {
    Context *context = NULL;
    REQUIRE(pointer != NULL);
    REQUIRE(size > 0 && flags <= 1);
    bound_context(&context); /* It needs none: torch_npu reserves before it sets a device. */
    char *start = mmap(NULL, size, PROT_NONE, RESERVED, -1, 0);
    if (start == MAP_FAILED)
        return fail(RT_MEMORY_ALLOCATION, "Failed to reserve %zu bytes of addresses", size);
    Block *range = must(malloc(sizeof *range));
    *range = (Block){.object.on_free = on_range_free, .start = start, .size = size};
    object_open(&range->object, VIRTUAL_RANGE, (uintptr_t)start,
                context ? context->object.device : NO_DEVICE);
    *pointer = start;
    return OK;
}

static aclError release_range(void *pointer) {
    Block *range;
    TRY(object_get(VIRTUAL_RANGE, pointer, &range));
    if (mapped_bytes(range->start, range->size, false))
        return fail(RT_PARAM_INVALID, "part of the range at %p is still mapped", pointer);
    object_close(range);
    return OK;
}

static aclError charge(int device, size_t size) {
    if (device != NO_DEVICE)
        return card_take(device, BYTES, (int64_t)size) ? OK : exhausted(device, BYTES);
    if ((int64_t)size > settings.host_memory - sim.host_bytes)
        return fail(RT_MEMORY_ALLOCATION, "Failed to allocate %zu bytes of host memory", size);
    sim.host_bytes += (int64_t)size;
    return OK;
}

static void refund(int device, size_t size) {
    if (device == NO_DEVICE)
        sim.host_bytes -= (int64_t)size;
    else
        card_give(device, BYTES, (int64_t)size);
}

static void on_physical_free(Object *object) {
    Physical *physical = (Physical *)object;
    if (physical->exporter) {
        object_drop(physical->exporter);
        return;
    }
    refund(object->device, physical->size);
    fallocate(sim.pages_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, physical->offset,
              (off_t)physical->size);
}

static void on_physical_close(Object *object) {
    Physical *physical = (Physical *)object;
    sim.live[PHYSICAL_MEMORY] -= physical->retained;
    physical->retained = 0;
}

static Physical *physical_open(int device, off_t offset, size_t size) {
    Physical *physical = object_new(PHYSICAL_MEMORY, sizeof *physical, device);
    physical->object.on_close = on_physical_close;
    physical->object.on_free = on_physical_free;
    physical->offset = offset;
    physical->size = size;
    return physical;
}

static bool extend_pages_file(size_t size) {
    if (sim.pages_file <= 0)
        sim.pages_file = memfd_create("acl_guard physical memory", MFD_CLOEXEC);
    return ftruncate(sim.pages_file, (off_t)(sim.pages_end + size)) == 0;
}

static aclError allocate_physical(aclrtDrvMemHandle *handle, size_t size, int device) {
    size = (size + GRANULE - 1) / GRANULE * GRANULE;
    TRY(charge(device, size));
    if (!extend_pages_file(size)) {
        refund(device, size);
        return fail(RT_MEMORY_ALLOCATION, "the host refused the simulator %zu bytes of file", size);
    }
    *handle = physical_open(device, (off_t)sim.pages_end, size);
    sim.pages_end += size;
    return OK;
}

/* The properties name the device, so no context is needed. */
static aclError allocate_with(aclrtDrvMemHandle *handle, size_t size,
                              const aclrtPhysicalMemProp *properties, uint64_t flags) {
    /* One letter for each aclrtMemAttr: not for pages, for the host's only, or for any. */
    static const char uses[] = "--HH**HH**********";
    REQUIRE(handle != NULL && properties != NULL && flags == 0);
    REQUIRE(size > 0 && size <= INT64_MAX - GRANULE);
    REQUIRE(properties->handleType == 0 && properties->allocationType == 0);
    aclrtMemLocation location = properties->location;
    REQUIRE(location.type != AT_UNREGISTERED && location.type != AT_MANAGED);
    char use = (unsigned)properties->memAttr < sizeof uses - 1 ? uses[properties->memAttr] : '-';
    if (use == '-' || (use == 'H' && location.type == AT_DEVICE))
        return fail(INVALID_PARAM, "memAttr=%d does not suit that location", properties->memAttr);
    if (location.type != AT_DEVICE)
        return allocate_physical(handle, size, NO_DEVICE);
    TRY(check_device((int32_t)location.id));
    return allocate_physical(handle, size, (int)location.id);
}

static aclError free_physical(aclrtDrvMemHandle handle) {
    Physical *physical;
    TRY(object_get(PHYSICAL_MEMORY, handle, &physical));
    if (!physical->retained) {
        object_close(physical);
        return OK;
    }
    physical->retained--;
    sim.live[PHYSICAL_MEMORY]--;
    return OK;
}

static aclError export_physical(aclrtDrvMemHandle handle, int type, uint64_t flags,
                                uint64_t *shareable) {
    Physical *physical;
    REQUIRE(handle != NULL && type == 0 && shareable != NULL);
    if (flags > 1)
        return fail(RT_PARAM_INVALID, "the flags must be 0 or 1");
    TRY(object_get(PHYSICAL_MEMORY, handle, &physical));
    *shareable = (uintptr_t)physical;
    return OK;
}

/* Another process's memory is out of reach, so one granule of fresh memory stands in for it. */
static aclError import_physical(const uint64_t *shareable, int32_t device,
                                aclrtDrvMemHandle *handle) {
    REQUIRE(shareable != NULL && handle != NULL);
    TRY(check_device(device));
    Physical *exporter = object_find(PHYSICAL_MEMORY, *shareable);
    if (!exporter)
        return allocate_physical(handle, GRANULE, device);
    Physical *physical = *handle = physical_open(device, exporter->offset, exporter->size);
    physical->exporter = object_hold(exporter);
    return OK;
}

static aclError import_here(const uint64_t *shareable, aclrtDrvMemHandle *handle) {
    int device;
    TRY(current_device(&device));
    return import_physical(shareable, device, handle);
}

static aclError retain_physical(void *pointer, aclrtDrvMemHandle *handle) {
    Mapping *mapping;
    REQUIRE(pointer != NULL && handle != NULL);
    EACH(mapping, MAPPING) {
        if ((uintptr_t)pointer - (uintptr_t)mapping->start < mapping->size)
            break;
    }
    if (!mapping)
        return fail(RT_PARAM_INVALID, "%p is not mapped", pointer);
    Physical *physical = *handle = mapping->physical;
    if (physical->object.open) {
        physical->retained++;
        sim.live[PHYSICAL_MEMORY]++;
    } else {
        object_open(&physical->object, PHYSICAL_MEMORY, (uintptr_t)physical,
                    physical->object.device);
    }
    return OK;
}

static void on_mapping_close(Object *object) {
    Mapping *mapping = (Mapping *)object;
    cancel_transfers(mapping->range, mapping->start, mapping->size);
    mmap(mapping->start, mapping->size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
    object_drop(mapping->physical);
    object_drop(mapping->range);
}

static aclError map(char *start, size_t size, size_t offset, aclrtDrvMemHandle handle,
                    uint64_t flags, bool is_accessible) {
    Physical *physical;
    Block *range;
    REQUIRE(start != NULL && size > 0 && flags == 0);
    TRY(object_get(PHYSICAL_MEMORY, handle, &physical));
    EACH(range, VIRTUAL_RANGE) {
        if (size <= range->size && (uintptr_t)start - (uintptr_t)range->start <= range->size - size)
            break;
    }
    if (!range || mapped_bytes(start, size, false))
        return fail(RT_PARAM_INVALID, "the %zu bytes at %p are not reserved, or are already mapped",
                    size, (void *)start);
    if (size > physical->size || offset > physical->size - size ||
        mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, sim.pages_file,
             physical->offset + (off_t)offset) == MAP_FAILED)
        return fail(RT_PARAM_INVALID, "the mapping is misaligned, or larger than its memory");
    Mapping *mapping = must(malloc(sizeof *mapping));
    *mapping = (Mapping){{.on_close = on_mapping_close},
                         object_hold(range),
                         object_hold(physical),
                         start,
                         size,
                         is_accessible};
    object_open(&mapping->object, MAPPING, (uintptr_t)start, physical->object.device);
    return OK;
}

static aclError unmap(void *start) {
    REQUIRE(start != NULL);
    return object_destroy(MAPPING, start) ? RT_PARAM_INVALID : OK;
}

/* Reading and writing are not told apart, nor is one device from another. */
static aclError set_access(char *start, size_t size, const aclrtMemAccessDesc *access,
                           size_t count) {
    Mapping *mapping;
    REQUIRE(start != NULL && size > 0 && access != NULL && count > 0);
    if (mapped_bytes(start, size, false) != size)
        return fail(RT_PARAM_INVALID, "the %zu bytes at %p are not all mapped", size,
                    (void *)start);
    EACH(mapping, MAPPING) {
        if ((uintptr_t)mapping->start - (uintptr_t)start < size)
            mapping->is_accessible = access->flags != 0;
    }
    return OK;
}

API aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment, void *expectPtr,
                                    uint64_t flags) {
    return CALL(reserve(virPtr, size, flags));
}

API aclError aclrtReserveMemAddressNoUCMemory(void **virPtr, size_t size, size_t alignment,
                                              void *expectPtr, uint64_t flags) {
    return CALL(reserve(virPtr, size, flags));
}

API aclError aclrtReleaseMemAddress(void *virPtr) {
    return CALL(release_range(virPtr));
}

API aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size,
                                 const aclrtPhysicalMemProp *prop, uint64_t flags) {
    return CALL(allocate_with(handle, size, prop, flags));
}

API aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
    return CALL(free_physical(handle));
}

API aclError aclrtMemExportToShareableHandle(aclrtDrvMemHandle handle, int handleType,
                                             uint64_t flags, uint64_t *shareableHandle) {
    return CALL(export_physical(handle, handleType, flags, shareableHandle));
}

API aclError aclrtMemImportFromShareableHandle(uint64_t shareableHandle, int32_t deviceId,
                                               aclrtDrvMemHandle *handle) {
    return CALL(import_physical(&shareableHandle, deviceId, handle));
}

API aclError aclrtMemImportFromShareableHandleV2(void *shareableHandle, int shareType,
                                                 uint64_t flags, aclrtDrvMemHandle *handle) {
    return CALL(import_here(shareableHandle, handle));
}

API aclError aclrtMemRetainAllocationHandle(void *virPtr, aclrtDrvMemHandle *handle) {
    return CALL(retain_physical(virPtr, handle));
}

API aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                         uint64_t flags) {
    return CALL(map(virPtr, size, offset, handle, flags, true));
}

API aclError aclrtMemMapNoAccess(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                                 uint64_t flags) {
    return CALL(map(virPtr, size, offset, handle, flags, false));
}

API aclError aclrtMemSetAccess(void *virPtr, size_t size, aclrtMemAccessDesc *desc, size_t count) {
    return CALL(set_access(virPtr, size, desc, count));
}

API aclError aclrtUnmapMem(void *virPtr) {
    return CALL(unmap(virPtr));
}
