/* Findings: calls with a dead handle, or from a thread with the wrong context or none. */
#include "watch.h"

/* The first half of the table is never overwritten, as first faults matter most. The second half
 * keeps the latest, so that a gate always sees its own. */
static ag_finding *entry_for(ag_header *header, const ag_finding_key *key) {
    ag_finding *free_entry = NULL, *stalest = &header->findings[AG_MAX_FINDINGS / 2];
    for (ag_finding *entry = header->findings; entry < header->findings + AG_MAX_FINDINGS;
         entry++) {
        if (!entry->count)
            free_entry = free_entry ? free_entry : entry;
        else if (memcmp(&entry->key, key, sizeof *key) == 0)
            return entry;
        else if (entry > stalest && entry->serial < stalest->serial)
            stalest = entry;
    }
    ag_finding *entry = free_entry ? free_entry : stalest;
    store_relaxed(&entry->count, 0);
    fence(__ATOMIC_RELEASE);
    *entry = (ag_finding){.key = *key};
    return entry;
}

static ag_suspicion write_finding(ag_thread *thread, ag_finding_key key, const char *message) {
    ag_ledger *ledger = thread->ledger;
    ag_header *header = ledger->header;
    ag_finding *entry = entry_for(header, &key);
    if (!entry->count) {
        entry->thread = thread->record->id;
        entry->other_thread = ledger->last_binding.thread;
        entry->message = message ? ag_intern_text(ledger, message) : 0;
    }
    ag_suspicion suspicion = {entry, header->serial + 1, entry->serial};
    entry->serial = suspicion.serial;
    store_release(&entry->count, entry->count + 1);
    store_release(&header->serial, suspicion.serial);
    store_release(&header->last_finding, suspicion.serial);
    return suspicion;
}

ag_suspicion ag_find(ag_call *call, enum ag_misuse misuse, uint32_t site, ag_ending earlier) {
    call->has_finding = true;
    ag_finding_key key = {misuse,         (uint32_t)(call->scope >> 32),
                          call->function, call->stack,
                          site,           earlier.function,
                          earlier.stack,  0};
    return write_finding(call->thread, key, NULL);
}

void ag_retract(ag_suspicion suspicion) {
    ag_finding *entry = suspicion.finding;
    if (entry->serial == suspicion.serial)
        entry->serial = suspicion.previous_serial;
    if (entry->count)
        store_release(&entry->count, entry->count - 1);
}

static bool was_swept_away(const ag_remembered *dead) {
    const ag_row *ending = &ag_rows[dead->ending.function];
    return ending->kind != dead->kind;
}

static bool sees_every_call(const ag_ledger *ledger) {
    unsigned harmless = 1u << AG_GAP_FILE_FULL | 1u << AG_GAP_NO_PYTHON_STACKS;
    return !(load_relaxed(&ledger->header->gaps) & ~harmless);
}

/* Whether something that we do not book may have been given a dead handle's address. */
static bool may_be_reused(const ag_call *call, ag_kind kind) {
    const ag_ledger *ledger = call->thread->ledger;
    const ag_header *header = ledger->header;
    if (!sees_every_call(ledger) || ag_traits[kind] & OTHER_SOURCES)
        return true;
    if (kind == KIND_STREAM)
        return header->successes[FN_aclrtCtxGetCurrentDefaultStream];
    /* A copy also takes pageable memory, and imported memory, which goes by its key. */
    return call->row->memory && (kind == KIND_HOST_MEMORY || header->usage[KIND_IPC_MEMORY].count);
}

/* Where the address may have a new owner, the finding stands only if the call fails or crashes. */
static void find_dead(ag_call *call, enum ag_misuse misuse, const ag_remembered *dead) {
    if (!may_be_reused(call, dead->kind))
        ag_find(call, misuse, dead->site, dead->ending);
    else if (!call->has_finding)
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
    while (slot && !(ag_traits[slot->kind] & ADDRESSES && slot->kind != KIND_VIRTUAL_RANGE &&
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
    if (row->action == AG_ORDER && !call->has_finding)
        ag_check_order(call);
}

void ag_check_dead_release(ag_call *call, uint64_t handle) {
    ag_ledger *ledger = call->thread->ledger;
    ag_kind kind = call->row->kind;
    if (!handle && kind != KIND_MODEL) /* The runtime refuses NULL, and no harm is done. */
        return;
    const ag_remembered *dead = ag_recall(ledger, kind, handle);
    const ag_slot *other = ag_traits[kind] & KEYED ? NULL : ag_slot_find(ledger, KIND_NONE, handle);
    if (other && other->flags & AG_BORROWED)
        other = NULL;
    if (call->suspicion.finding && (dead || other)) { /* The handle is the graver fault. */
        ag_retract(call->suspicion);
        call->suspicion.finding = NULL;
        call->has_finding = false;
    }

    /* These two share their address with the memory or range that they were made on. */
    if (dead && (!other || kind == KIND_MAPPING || kind == KIND_REGISTERED_MEMORY)) {
        find_dead(call, was_swept_away(dead) ? AG_RELEASE_AFTER_RESET : AG_DOUBLE_RELEASE, dead);
    } else if (other) {
        ag_find(call, AG_WRONG_RELEASE, other->site, (ag_ending){0});
    } else if (!(ag_traits[kind] & OTHER_SOURCES)) {
        call->is_unknown = true;
        if (!call->has_finding && sees_every_call(ledger)) {
            const ag_slot *block = block_around(ledger, handle);
            call->suspicion =
                ag_find(call, AG_UNKNOWN_RELEASE, block ? block->site : 0, (ag_ending){0});
        }
    }
}

void ag_settle(ag_call *call, int code) {
    const ag_finding *suspected = call->suspicion.finding;
    if (suspected) {
        enum ag_misuse misuse = suspected->key.misuse;
        bool holds = misuse == AG_NO_CONTEXT      ? code == ACL_CONTEXT_NULL
                     : misuse == AG_WRONG_CONTEXT ? code == ACL_STREAM_CONTEXT
                                                  : code != 0;
        if (!holds) {
            ag_retract(call->suspicion);
            call->has_finding = false;
        }
    }
    /* The runtime knew the handle, so it is we who missed something. */
    if (call->is_unknown && !code)
        ag_gap(call->thread->ledger, AG_GAP_UNSEEN_CALLS, call->row->name);

    if (call->has_finding || call->by_guard)
        return;
    if (code == ACL_CONTEXT_NULL) {
        find_no_context(call);
    } else if (code == ACL_STREAM_CONTEXT) {
        const ag_slot *stream = call->slot ? call->slot : stream_slot(call);
        ag_find(call, AG_WRONG_CONTEXT, stream ? stream->site : 0, (ag_ending){0});
    }
}

uint32_t ag_simulator_mark(void) {
    const ag_thread *thread = ag_thread_get();
    return thread && thread->call ? thread->call->stack : 0;
}

void ag_simulator_report(const char *code, const char *message, uint32_t mark) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return;
    const ag_call *call = thread->call;
    if (call && call->has_finding && !mark) /* We have said it already, and said more. */
        return;
    uint32_t stack = call && call->stack ? call->stack : ag_stack(thread, NULL);
    ag_lock(thread->ledger);
    ag_finding_key key = {.misuse = AG_VIOLATION,
                          .gate = (uint32_t)((call ? call->scope : thread->scope) >> 32),
                          .function = call ? call->function : FN_NONE,
                          .stack = stack,
                          .site = call && call->slot ? call->slot->site : 0,
                          .other_stack = mark,
                          .code = ag_intern_text(thread->ledger, code)};
    write_finding(thread, key, message);
    ag_unlock(thread->ledger);
}
