/* The checks for calls with a dead handle, or from a thread with the wrong context or none. */
#include "watch.h"

static bool was_swept_away(const ag_remembered *dead) {
    const ag_row *ending = &ag_rows[dead->ending.function];
    return ending->kind != dead->kind;
}

/* Whether a dead handle's address may be in use again as a matter of course. */
static bool is_reused_freely(const ag_call *call, ag_kind kind) {
    const ag_header *header = call->thread->ledger->header;
    /* A callback may be given a handle that the outer call is still creating or destroying. */
    if (call->by_cann || call->in_callback || ag_kinds[kind].traits & OTHER_SOURCES)
        return true;
    /* A copy also takes pageable memory, and imported memory, which goes by its key. */
    return call->row->memory && (kind == KIND_HOST_MEMORY || header->usage[KIND_IPC_MEMORY].count);
}

/* Whether a call that we could not see may have been given a dead handle's address. */
static bool may_be_unseen(const ag_call *call, const ag_remembered *dead) {
    ag_ledger *ledger = call->thread->ledger;
    bool is_vouched_for = call->row->action == AG_RELEASE && call->row->kind == dead->kind &&
                          ag_kinds[dead->kind].traits & LOOKED_UP && !was_swept_away(dead);
    return is_vouched_for || !ag_sees_every_call(ledger) ||
           (!(ag_kinds[dead->kind].traits & HOST_OBJECT) && ag_may_use_lower_layer(ledger));
}

/* Where the address may have a new owner, the finding stands only if the call fails or crashes. */
static void find_dead(ag_call *call, enum ag_misuse misuse, const ag_remembered *dead) {
    bool is_free = is_reused_freely(call, dead->kind);
    if (!is_free && !may_be_unseen(call, dead)) {
        ag_find(call, misuse, dead->site, dead->ending);
        return;
    }
    call->is_unknown |= !is_free;
    if (!call->has_finding)
        call->suspicion = ag_find(call, misuse, dead->site, dead->ending);
}

static bool is_default_context(const ag_ledger *ledger, uint64_t context) {
    const ag_device *devices = ledger->header->devices;
    for (const ag_device *device = devices; device < devices + AG_MAX_DEVICES; device++)
        if (device->set_count && device->default_context == context)
            return true;
    return false;
}

static void check_alive(ag_call *call, ag_kind kind, uint64_t handle) {
    ag_ledger *ledger = call->thread->ledger;
    const ag_remembered *dead = handle ? ag_recall(ledger, kind, handle) : NULL;
    if (dead && !ag_slot_find(ledger, kind, handle) &&
        !(kind == KIND_CONTEXT && is_default_context(ledger, handle)))
        find_dead(call, AG_USE_AFTER_RELEASE, dead);
}

/* The live block that `address` lies in. This walks every handle, so it is for rare cases. */
static const ag_slot *block_around(ag_ledger *ledger, uint64_t address) {
    ag_slot *slot = ag_slot_newest(ledger);
    while (slot && !(ag_kinds[slot->kind].traits & ADDRESSES && slot->kind != KIND_VIRTUAL_RANGE &&
                     !(slot->flags & AG_RECLAIMED) && address - slot->handle < slot->bytes))
        slot = ag_slot_older(ledger, slot);
    return slot;
}

static void check_memory(ag_call *call, uint64_t address) {
    ag_ledger *ledger = call->thread->ledger;
    ag_remembered *dead = address ? ag_recall(ledger, KIND_NONE, address) : NULL;
    /* Memory that was only registered with the runtime is still the program's. */
    if (!dead || dead->kind == KIND_REGISTERED_MEMORY)
        return;
    /* The address may lie in a newer block. Then the old one is forgotten, so this is rare. */
    if (block_around(ledger, address))
        dead->kind = KIND_NONE;
    else
        find_dead(call, AG_USE_AFTER_RELEASE, dead);
}

static ag_suspicion find_no_context(ag_call *call) {
    const ag_ledger *ledger = call->thread->ledger;
    ag_ending bound = {ledger->last_binding.function, ledger->last_binding.stack};
    return ag_find(call, AG_NO_CONTEXT, 0, call->thread->context ? ledger->context_ending : bound);
}

static const ag_slot *stream_slot(const ag_call *call) {
    const ag_row *row = call->row;
    ag_word stream = call->args[row->kind == KIND_STREAM ? row->handle : row->stream];
    return stream ? ag_slot_find(call->thread->ledger, KIND_STREAM, stream) : NULL;
}

/* Code that we cannot see may have changed the thread's context, so these are only suspicions. */
static void check_context(ag_call *call) {
    if (!ag_has_context(call->thread)) {
        call->suspicion = find_no_context(call);
    } else if (call->row->same_context) {
        const ag_slot *stream = stream_slot(call);
        if (stream && stream->context != call->thread->context)
            call->suspicion = ag_find(call, AG_WRONG_CONTEXT, stream->site, (ag_ending){0});
    }
}

void ag_check_use(ag_call *call) {
    const ag_row *row = call->row;
    const ag_word *args = call->args;
    if (row->stream | row->event | row->memory) {
        check_alive(call, KIND_STREAM, args[row->stream]);
        check_alive(call, KIND_EVENT, args[row->event]);
        check_alive(call, KIND_EVENT, args[row->other_event]);
        check_memory(call, args[row->memory]);
        check_memory(call, args[row->other_memory]);
    } else if (row->action == AG_SET_CONTEXT) {
        check_alive(call, KIND_CONTEXT, args[row->handle]);
    }
    if (row->needs_context && !call->has_finding)
        check_context(call);
    if (row->action == AG_ORDER && !call->has_finding && !call->by_cann)
        ag_check_order(call);
}

COLD void ag_check_dead_release(ag_call *call, uint64_t handle) {
    ag_ledger *ledger = call->thread->ledger;
    ag_kind kind = call->row->kind;
    bool is_null = !handle && !(ag_kinds[kind].traits & NUMBERED); /* Refused, harmlessly. */
    if (call->is_nested || is_null)
        return;
    const ag_remembered *dead = ag_recall(ledger, kind, handle);
    const ag_slot *other =
        ag_kinds[kind].traits & KEYED ? NULL : ag_slot_find(ledger, KIND_NONE, handle);
    if (other && other->flags & AG_BORROWED)
        other = NULL;
    if (call->suspicion.finding && (dead || other)) { /* The handle is the graver fault. */
        ag_retract(call->suspicion);
        call->suspicion.finding = NULL;
        call->has_finding = false;
    }

    /* These two share their address with the memory or range that they were made on. */
    bool shares_address = kind == KIND_MAPPING || kind == KIND_REGISTERED_MEMORY;
    if (dead && (!other || shares_address)) {
        find_dead(call, was_swept_away(dead) ? AG_RELEASE_AFTER_RESET : AG_DOUBLE_RELEASE, dead);
    } else if (other && !shares_address) {
        ag_find(call, AG_WRONG_RELEASE, other->site, (ag_ending){0});
    } else if (!(ag_kinds[kind].traits & OTHER_SOURCES) && !call->by_cann) {
        call->is_unknown = true;
        if (!call->has_finding && (other || ag_sees_every_call(ledger))) {
            const ag_slot *block = other ? other : block_around(ledger, handle);
            call->suspicion = ag_find(call, other ? AG_WRONG_RELEASE : AG_UNKNOWN_RELEASE,
                                      block ? block->site : 0, (ag_ending){0});
        }
    }
}

COLD void ag_check_late_release(ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    if (call->is_nested || call->has_finding)
        return;
    const ag_remembered *reset = ag_recall(ledger, call->slot->kind, call->slot->handle);
    call->is_late = true;
    call->suspicion = ag_find(call, AG_RELEASE_AFTER_RESET, call->slot->site,
                              reset ? reset->ending : ledger->context_ending);
}

static bool still_holds(ag_call *call, enum ag_misuse misuse, int code) {
    switch (misuse) {
    case AG_NO_CONTEXT:
        return code == ACL_CONTEXT_NULL;
    case AG_WRONG_CONTEXT:
        return code == ACL_STREAM_CONTEXT;
    case AG_WAIT_WITHOUT_RECORD:
        return code ? code == ACL_PARAM_INVALID : ag_await_record(call);
    default:
        return code != 0;
    }
}

COLD void ag_settle(ag_call *call, int code) {
    const ag_finding *suspected = call->suspicion.finding;
    if (suspected && !still_holds(call, suspected->key.misuse, code)) {
        ag_retract(call->suspicion);
        call->has_finding = false;
    }
    /* The runtime knew the handle, so it is we who missed something. */
    if (call->is_unknown && !code)
        ag_gap(call->thread->ledger, AG_GAP_UNSEEN_CALLS, call->row->name);

    if (call->has_finding || call->by_guard || call->is_nested)
        return;
    if (code == ACL_CONTEXT_NULL) {
        find_no_context(call);
    } else if (code == ACL_STREAM_CONTEXT) {
        const ag_slot *stream = call->slot ? call->slot : stream_slot(call);
        ag_find(call, AG_WRONG_CONTEXT, stream ? stream->site : 0, (ag_ending){0});
    }
}
