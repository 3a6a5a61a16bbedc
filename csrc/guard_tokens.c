/* How guards get tokens and give them up. */
#include "guard.h"

static const ag_word no_args[1];

/* Take the lock and find a token's slot. If it is stale, return NULL without the lock. */
static inline ag_slot *lock_slot(ag_ledger *ledger, uint64_t token) {
    if (!ledger)
        return NULL;
    ag_lock(ledger);
    ag_slot *slot = ag_token_slot(ledger, token);
    if (!slot)
        ag_unlock(ledger);
    return slot;
}

static int64_t unlock_with_token(ag_ledger *ledger, const ag_slot *slot) {
    int64_t token = slot ? (int64_t)ag_token(ledger, slot) : -AG_NO_ROOM;
    ag_unlock(ledger);
    return token;
}

COLD static int close_stream(uint64_t token) {
    int status = ag_guard_finish(token, 0);
    if (!status)
        return ag_guard_release(token);
    ag_guard_stop_waiting();
    return status == AG_PENDING || status == AG_MISSING ? AG_BUSY : status;
}

static inline int release(uint64_t token, bool is_usual) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return AG_NO_ROOM;
    ag_ledger *ledger = thread->ledger;
    uint64_t current = thread->context ? ag_guard_current() : 0;
    ag_slot *slot = lock_slot(ledger, token);
    if (!slot)
        return AG_CLOSED;
    if (slot->pins || (is_usual && slot->flags & (AG_MARKED | AG_CLOSING))) {
        ag_unlock(ledger);
        return AG_BUSY;
    }
    if (is_usual && slot->flags & AG_LENT) {
        int status = ag_lease_end(ledger, slot);
        ag_unlock(ledger);
        return status;
    }
    if (is_usual && slot->kind == KIND_STREAM) {
        ag_slot_flag(slot, AG_CLOSING, 0);
        ag_unlock(ledger);
        return close_stream(token);
    }
    /* From here no other thread can pin the slot, release it or sweep it away. */
    ag_slot_flag(slot, AG_RELEASING, 0);
    ag_function function = ag_kinds[slot->kind].release;
    const ag_word args[1 + AG_NARROW_ARGS] = {0, slot->handle};
    uint64_t restore, context = slot->kind == KIND_CONTEXT ? 0 : ag_guard_context(ledger, slot);
    ag_call call = {.thread = thread, .scope = (uint64_t)slot->gate << 32, .slot = slot};
    if (context == current && load_relaxed(&ag_entry[function]))
        return (int)ag_guard_invoke(&call, function, args);
    ag_unlock(ledger);

    int status = ag_guard_bind(thread, context, &restore);
    ag_lock(ledger);
    if (status || !load_relaxed(&ag_entry[function])) {
        ag_slot_flag(slot, 0, AG_RELEASING);
        ag_unlock(ledger);
        return status ? status : AG_MISSING;
    }
    status = (int)ag_guard_invoke(&call, function, args);
    ag_guard_unbind(thread, restore);
    return status;
}

INLINE_ALL int ag_guard_release(uint64_t token) {
    return release(token, false);
}

INLINE_ALL int ag_guard_close(uint64_t token) {
    return release(token, true);
}

/* The runtime reads through a stream's handle unchecked. Needs the lock. */
static int refusal_to_borrow(ag_ledger *ledger, int kind, uint64_t handle) {
    if (kind != KIND_STREAM)
        return 0;
    const ag_slot *other = ag_slot_find(ledger, 0, handle);
    if (other && !(other->flags & AG_BORROWED))
        return AG_WRONG_KIND;
    return ag_recall(ledger, kind, handle) ? AG_CLOSED : 0;
}

int64_t ag_guard_borrow(int kind, uint64_t handle) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return -AG_NO_ROOM;
    ag_ledger *ledger = thread->ledger;
    ag_lock(ledger);
    ag_slot *slot = ag_slot_find(ledger, kind, handle);
    if (slot && slot->flags & AG_DEFAULT_STREAM)
        slot = ag_slot_find(ledger, kind, slot->context);
    /* Each borrower of memory gets a slot of its own to give up. A stream's are few, and stay. */
    if (slot && (kind == KIND_STREAM || !(slot->flags & AG_BORROWED)))
        return unlock_with_token(ledger, slot);
    int refusal = handle && !slot ? refusal_to_borrow(ledger, kind, handle) : 0;
    ag_unlock(ledger);
    if (refusal)
        return -refusal;

    ag_learn_context(thread);
    if (!thread->context_epoch)
        return -ACL_CONTEXT_NULL;
    ag_call call = {.row = ag_rows, .args = no_args, .thread = thread};
    if (kind == KIND_STREAM && !handle)
        handle = thread->context; /* As everywhere in the ledger. */
    ag_lock(ledger);
    slot = kind == KIND_STREAM ? ag_slot_find(ledger, kind, handle) : NULL;
    return unlock_with_token(ledger, slot ? slot : ag_track(&call, kind, handle, 0, AG_BORROWED));
}

int64_t ag_guard_own(int kind, uint64_t handle, uint64_t scope) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return -AG_NO_ROOM;
    ag_ledger *ledger = thread->ledger;
    ag_call call = {FN_NONE, ag_rows, no_args, thread, scope, .stack = ag_stack(thread, NULL)};
    ag_lock(ledger);
    /* A handle that the hooks saw is reported once, as what it is. */
    ag_slot *slot = ag_slot_find(ledger, kind, handle);
    if (slot && !(slot->flags & (AG_GUARDED | AG_BORROWED))) {
        ag_slot_flag(slot, AG_GUARDED, 0);
    } else {
        slot = ag_track(&call, KIND_OWNED, ledger->header->serial, 0, AG_GUARDED);
    }
    if (slot && (!slot->context || slot->kind == KIND_OWNED)) /* To join that context's teardown. */
        slot->context = ag_has_context(thread) ? thread->context : 0;
    return unlock_with_token(ledger, slot);
}

int ag_guard_swap(uint64_t token, uint64_t other) {
    ag_ledger *ledger = ag_ledger_if_any();
    ag_slot *a = lock_slot(ledger, token);
    if (!a)
        return AG_CLOSED;
    ag_slot *b = ag_token_slot(ledger, other);
    int status = !b ? AG_CLOSED : a->pins || b->pins ? AG_BUSY : 0;
    if (!status)
        ag_slot_swap(ledger, a, b);
    ag_unlock(ledger);
    return status;
}

void ag_guard_forget(uint64_t token) {
    ag_ledger *ledger = ag_ledger_if_any();
    ag_slot *slot = lock_slot(ledger, token);
    if (!slot)
        return;
    if (slot->kind == KIND_OWNED || slot->flags & AG_BORROWED)
        ag_slot_remove(ledger, slot);
    else
        ag_slot_flag(slot, 0, AG_GUARDED | AG_CLOSING);
    ag_unlock(ledger);
}

int ag_guard_flag(uint64_t token, int set, int clear) {
    ag_ledger *ledger = ag_ledger_if_any();
    ag_slot *slot = lock_slot(ledger, token);
    if (!slot)
        return AG_CLOSED;
    ag_slot_flag(slot, (unsigned)set, (unsigned)clear);
    int status = slot->pins ? AG_BUSY : 0;
    ag_unlock(ledger);
    return status;
}

ag_slot ag_guard_slot(uint64_t token) {
    ag_ledger *ledger = ag_ledger_if_any();
    const ag_slot *slot = lock_slot(ledger, token);
    if (!slot)
        return (ag_slot){0};
    ag_slot copy = *slot;
    ag_unlock(ledger);
    return copy;
}

uint64_t ag_guard_handle(uint64_t token) {
    ag_ledger *ledger = ag_ledger_if_any();
    const ag_slot *slot = lock_slot(ledger, token);
    if (!slot)
        return 0;
    uint64_t handle = slot->flags & AG_CLOSING ? 0 : slot->handle;
    ag_unlock(ledger);
    return handle;
}

uint64_t ag_guard_context_of(uint64_t token) {
    return ag_guard_slot(token).context;
}

bool ag_guard_is_ending(uint64_t token) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return false;
    ag_lock(ledger);
    const ag_slot *slot = ag_token_slot_if_any(ledger, token);
    bool is_ending = slot && slot->flags & (AG_RELEASING | AG_RESETTING);
    ag_unlock(ledger);
    return is_ending;
}

size_t ag_guard_tokens(uint64_t context, int device, uint64_t *tokens, size_t capacity) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return 0;
    size_t count = 0;
    ag_lock(ledger);
    for (ag_slot *slot = ag_slot_newest(ledger); slot; slot = ag_slot_older(ledger, slot)) {
        bool belongs = slot->context ? slot->context == context
                                     : device != AG_NO_DEVICE && slot->device == device;
        if (slot->flags & AG_GUARDED && belongs && count++ < capacity)
            tokens[count - 1] = ag_token(ledger, slot);
    }
    ag_unlock(ledger);
    return count;
}

size_t ag_guard_queues(uint64_t *tokens, size_t capacity) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return 0;
    size_t count = 0;
    ag_lock(ledger);
    for (size_t at = ledger->queues.count; at--;) {
        const ag_slot *slot = ag_token_slot(ledger, ledger->queues.tokens[at]);
        if (slot && slot->flags & AG_GUARDED && count++ < capacity)
            tokens[count - 1] = ledger->queues.tokens[at];
    }
    ag_unlock(ledger);
    return count;
}

int ag_kind_at(uint64_t address) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return KIND_NONE;
    ag_lock(ledger);
    const ag_slot *slot = ag_slot_find(ledger, KIND_NONE, address);
    int kind = slot ? slot->kind : KIND_NONE;
    ag_unlock(ledger);
    return kind;
}

bool ag_device_has_others(int device) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return false;
    ag_lock(ledger);
    const ag_slot *slot = ag_slot_newest(ledger);
    while (slot && (slot->device != device || !(ag_kinds[slot->kind].traits & ON_DEVICE) ||
                    slot->flags & (AG_GUARDED | AG_BORROWED | AG_RECLAIMED | AG_REVOKED) ||
                    ag_slot_is_canns(ledger, slot)))
        slot = ag_slot_older(ledger, slot);
    ag_unlock(ledger);
    return slot != NULL;
}
