/* Entering a handle in the ledger, with its site, device and context. */
#include "watch.h"

uint32_t ag_site_of(ag_thread *thread, ag_site_key key) {
    uint64_t what = (uint64_t)key.by_cann << 48 | (uint64_t)key.function << 32 |
                    (uint32_t)key.kind << 16 | (uint16_t)key.device;
    uint64_t hash = ~hash_pair((uint64_t)key.stack << 32 | key.tag, what);
    ag_known_name *known = ag_known_name_at(thread, hash);
    if (known->fingerprint != hash || !known->id)
        *known = (ag_known_name){hash, .id = ag_site_id(thread->ledger, key)};
    return known->id;
}

/* The handle that a mapping or a subscription is made on, and whose place it shares. */
static const ag_slot *base_of(const ag_call *call) {
    const ag_ledger *ledger = call->thread->ledger;
    if (call->row->pages)
        return ag_slot_find(ledger, KIND_PHYSICAL_MEMORY, call->args[call->row->pages]);
    return call->row->kind == KIND_SUBSCRIPTION ? ag_slot_find(ledger, KIND_STREAM, call->stream)
                                                : NULL;
}

int ag_device_of(const ag_call *call) {
    enum { ON_A_DEVICE = 1 };
    const struct {
        int32_t handle_type, allocation_type, attribute, id, location;
    } *properties = (const void *)call->args[call->row->properties];
    const ag_slot *base = base_of(call);
    int device = call->thread->device;
    if (properties)
        device = properties->location == ON_A_DEVICE ? properties->id : AG_NO_DEVICE;
    else if (call->row->device)
        device = (int32_t)call->args[call->row->device];
    else if (base)
        device = base->device;
    return device >= 0 && device < AG_MAX_DEVICES ? device : AG_NO_DEVICE;
}

ag_slot *ag_track(const ag_call *call, ag_kind kind, uint64_t handle, uint64_t bytes,
                  unsigned flags) {
    const ag_thread *thread = call->thread;
    const ag_slot *base = base_of(call);
    int device = ag_kinds[kind].traits & HOST_OBJECT ? AG_NO_DEVICE : ag_device_of(call);
    bool is_here = device == thread->device && !(ag_kinds[kind].traits & HOST_OBJECT);
    ag_site_key site = {call->stack, (uint32_t)call->scope, call->function,
                        kind,        (int16_t)device,       call->by_cann};
    ag_slot entry = {.handle = handle,
                     .bytes = bytes,
                     .context = base      ? base->context
                                : is_here ? thread->context
                                          : 0,
                     .site = ag_site_of(call->thread, site),
                     .gate = (uint32_t)(call->scope >> 32),
                     .flags = flags,
                     .kind = kind,
                     .device = (int8_t)device};
    ag_slot *slot = ag_slot_add(thread->ledger, &entry);
    if (slot && ag_kinds[kind].traits & HAS_WORK)
        ag_index_queue(thread->ledger, slot);
    return slot;
}
