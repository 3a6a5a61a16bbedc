/* Host memory that the program registers. It can be pinned, mapped into the device, or both. */
#include "work.h"

#include <stdlib.h>

enum { PAGE = 4096, MAPPED = 0x2, IO_MEMORY = 0x4, READ_ONLY = 0x8, PINNED = 0x10000000 };

typedef struct {
    Block block;
    bool is_mapped;
} Registration;

static Registration *registration_in(const char *start, size_t size) {
    Registration *registration;
    EACH(registration, REGISTERED_MEMORY) {
        if (overlaps(start, size, registration->block.start, registration->block.size))
            break;
    }
    return registration;
}

static void on_registration_close(Object *object) {
    Block *block = (Block *)object;
    cancel_transfers(block, block->start, block->size);
}

static aclError check_registry(void) {
    Context *context;
    TRY(require_feature(HAS_HOST_REGISTER));
    bool was_reset = has_lost_device();
    aclError error = current_context(&context);
    return was_reset ? RT_DEV_SETUP_ERROR : error;
}

/* Mapping memory that is already pinned adds to its registration. */
static aclError add_registration(char *start, size_t size, bool maps) {
    Registration *registration = registration_in(start, size);
    if (maps && (uintptr_t)start % PAGE)
        return fail(RT_PARAM_INVALID, "%p is not 4 KiB-aligned", (void *)start);
    if (registration && (registration->is_mapped || registration->block.start != start))
        return fail(HOST_MEMORY_ALREADY_REGISTERED, "%p is already registered", (void *)start);
    if (!registration) {
        registration = must(calloc(1, sizeof *registration));
        registration->block = (Block){.object.on_close = on_registration_close, .start = start};
        object_open(&registration->block.object, REGISTERED_MEMORY, (uintptr_t)start, NO_DEVICE);
    }
    if (size > registration->block.size)
        registration->block.size = size;
    registration->is_mapped = maps;
    return OK;
}

static aclError register_by_type(void *start, uint64_t size, int type, void **device_pointer) {
    REQUIRE(start != NULL && size > 0 && device_pointer != NULL);
    if (type & ~(IO_MEMORY | READ_ONLY))
        return fail(RT_FEATURE_NOT_SUPPORT, "%d is not a type of registration", type);
    TRY(check_registry());
    TRY(add_registration(start, size, true));
    *device_pointer = start;
    return OK;
}

static aclError register_by_flags(void *start, uint64_t size, uint32_t flags) {
    REQUIRE(start != NULL && size > 0);
    if (!flags || flags & ~(uint32_t)(MAPPED | IO_MEMORY | READ_ONLY | PINNED))
        return fail(RT_PARAM_INVALID, "0x%x is not a valid flag for registering", flags);
    TRY(check_registry());
    if (registration_in(start, size))
        return fail(HOST_MEMORY_ALREADY_REGISTERED, "%p is already registered", start);
    return add_registration(start, size, flags != PINNED);
}

static aclError unregister(void *start) {
    REQUIRE(start != NULL);
    TRY(check_registry());
    Object *registration = object_find(REGISTERED_MEMORY, (uintptr_t)start);
    if (!registration) {
        note_stale(REGISTERED_MEMORY, start);
        return HOST_MEMORY_NOT_REGISTERED;
    }
    object_close(registration);
    return OK;
}

static aclError get_device_pointer(void *pointer, void **device_pointer, uint32_t flag) {
    Context *context;
    REQUIRE(pointer != NULL && device_pointer != NULL && flag == 0);
    TRY(require_feature(HAS_HOST_REGISTER));
    TRY(current_context(&context));
    const Registration *registration = registration_in(pointer, 1);
    if (!registration || !registration->is_mapped)
        return fail(RT_PARAM_INVALID, "%p is not mapped into the device", pointer);
    *device_pointer = pointer;
    return OK;
}

API aclError aclrtHostRegister(void *ptr, uint64_t size, int type, void **devPtr) {
    return CALL(register_by_type(ptr, size, type, devPtr));
}

API aclError aclrtHostRegisterV2(void *ptr, uint64_t size, uint32_t flag) {
    return CALL(register_by_flags(ptr, size, flag));
}

API aclError aclrtHostUnregister(void *ptr) {
    return CALL(unregister(ptr));
}

API aclError aclrtHostGetDevicePointer(void *pHost, void **pDevice, uint32_t flag) {
    return CALL(get_device_pointer(pHost, pDevice, flag));
}
