/* The one wrapper that every ACL call passes through. It only watches: the call is forwarded
 * unchanged, with no lock held, and whatever may be wrong with it is written first. */
#include "watch.h"

void ag_show_call(const ag_call *call) {
    ag_thread_record *record = call->thread->record;
    record->function = call->function;
    store_relaxed(&record->stack, call->stack);
    record->stream =
        call->row->kind == KIND_STREAM ? call->args[call->row->handle] : ag_stream_of(call);
    if (call->row->action == AG_ORDER && call->row->op == AG_OP_CONTEXT_DONE)
        record->stream = call->thread->context;
    record->event = call->args[call->row->event];
    record->started_ns = rough_time_ns();
    store_release(&record->in_flight, 1);
}

/* The handle of a release, or of an acquisition that is not given one by the runtime. */
static inline uint64_t named_handle(const ag_call *call) {
    const ag_row *row = call->row;
    if (row->handle)
        return ag_kinds[row->kind].traits & NUMBERED ? (uint32_t)call->args[row->handle]
                                                     : call->args[row->handle];
    const char *key = (const char *)call->args[row->key];
    return key ? hash_bytes(key, strlen(key)) : ag_stream_of(call);
}

static inline uint64_t acquired_handle(const ag_call *call, ag_word result) {
    const ag_row *row = call->row;
    if (row->returns == AG_RETURNS_HANDLE)
        return result;
    if (row->out)
        return call->args[row->out] ? *(const uint64_t *)call->args[row->out] : 0;
    if (row->out_id)
        return call->args[row->out_id] ? *(const uint32_t *)call->args[row->out_id] : 0;
    return named_handle(call);
}

/* The runtime has given out a handle that we hold as live. */
COLD static void replace(const ag_call *call, ag_slot *old) {
    ag_ledger *ledger = call->thread->ledger;
    unsigned traits = ag_kinds[old->kind].traits;
    /* The driver decides whether pinned memory and address ranges outlive their device. */
    bool went_with_device =
        !(traits & (ON_DEVICE | HOST_OBJECT)) && !old->context && old->device != AG_NO_DEVICE;
    if (old->flags & (AG_RESETTING | AG_REVOKED) || went_with_device) {
        ag_slot_reclaim(ledger, old);
        return;
    }
    if (!(old->flags & AG_BORROWED) && !(traits & OTHER_SOURCES) && !ag_slot_is_canns(ledger, old))
        ag_gap(ledger, AG_GAP_UNSEEN_CALLS, call->row->name);
    ag_slot_remove(ledger, old);
}

COLD static void hand_members_to_list(const ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    const uint64_t *members = (const uint64_t *)call->args[call->row->members];
    ag_kind kind = call->row->kind == KIND_TENSOR_LIST ? KIND_TENSOR : KIND_SCALAR;
    for (uint64_t at = 0; members && at < call->args[call->row->members + 1]; at++) {
        ag_slot *member = ag_slot_find(ledger, kind, members[at]);
        if (member)
            ag_slot_remove(ledger, member);
    }
}

static inline void finish_acquire(ag_call *call, ag_word result) {
    ag_ledger *ledger = call->thread->ledger;
    const ag_row *row = call->row;
    if (row->kind == KIND_GRAPH && call->stream_flags & AG_IN_BRANCH)
        return;
    if (row->out && row->bytes && !call->args[row->bytes]) /* The output is left as it was. */
        return;
    ledger->has_cann_run |= row->kind == KIND_MODEL || row->kind == KIND_MODEL_BUNDLE;
    uint64_t handle = acquired_handle(call, result);
    ag_slot *old = row->shared ? NULL : ag_slot_find(ledger, row->kind, handle);
    if (old)
        replace(call, old);
    if (row->members)
        hand_members_to_list(call);

    unsigned flags = call->by_guard ? AG_GUARDED : 0;
    if (row->kind == KIND_EVENT) {
        flags |= ag_event_flags(call);
        ledger->has_resettable_event |= call->function != FN_aclrtCreateEventExWithFlag;
    }
    ag_slot *slot = ag_track(call, row->kind, handle, call->args[row->bytes], flags);
    call->token = slot ? ag_token(ledger, slot) : 0;
    if (row->kind == KIND_EVENT)
        ag_note_op(call, AG_OP_CREATED, 0, handle, slot);
}

/* The handle leaves the ledger before the runtime frees it, as another thread may be given the same
 * address before we are back. */
static inline void start_release(ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    uint64_t handle = named_handle(call);
    if (!call->slot)
        call->slot = ag_slot_find(ledger, call->row->kind, handle);
    if (!call->slot || call->slot->flags & AG_DEFAULT_STREAM) {
        call->slot = NULL;
        ag_check_dead_release(call, handle);
        return;
    }
    if (ag_slot_may_be_gone(call->slot))
        ag_check_late_release(call);
    call->token = ag_token(ledger, call->slot);
    ag_slot_flag(call->slot, AG_RELEASING, 0);
    ag_remember(ledger, call->slot, ag_ending_of(call));
}

static inline void finish_release(ag_call *call, bool succeeded) {
    ag_ledger *ledger = call->thread->ledger;
    ag_slot *slot = call->slot;
    if (succeeded && call->row->kind == KIND_STREAM)
        ag_end_stream(call, named_handle(call));
    if (succeeded && call->row->op == AG_OP_CONTEXT_DONE)
        ag_note_op(call, AG_OP_CONTEXT_DONE, 0, 0, NULL);
    if (!slot)
        return;
    if (succeeded)
        ag_slot_remove(ledger, slot);
    else if (call->is_late)
        ag_slot_reclaim(ledger, slot);
    else
        ag_slot_flag(slot, 0, AG_RELEASING);
}

static inline bool concerns_devices(const ag_row *row) {
    return row->action == AG_SET_DEVICE || row->action == AG_RESET_DEVICE ||
           row->kind == KIND_CONTEXT;
}

static inline void before(ag_call *call) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    ledger->header->call_count++;
    if (ledger->forked_from_user && ledger->header->call_count == 1)
        ag_find(call, AG_CALL_AFTER_FORK, 0, (ag_ending){0});
    if (row->stream)
        ag_resolve_stream(call);
    if (!call->by_guard && !call->is_nested)
        ag_check_use(call);
    if (row->action == AG_RELEASE)
        start_release(call);
    if (concerns_devices(row))
        ag_devices_before(call);
}

static inline void after(ag_call *call, ag_word result, int code) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    if (!code && !call->is_nested) {
        ledger->header->successes[call->function]++;
        if (ledger->is_short)
            ag_note_recovery(call);
    }
    if (code || call->suspicion.finding || call->is_unknown)
        ag_settle(call, code);

    if (row->action == AG_RELEASE)
        finish_release(call, !code);
    else if (code)
        ag_note_shortage(call, code);
    else if (row->action == AG_ACQUIRE)
        finish_acquire(call, result);
    else if (row->action == AG_ORDER)
        ag_finish_order(call);
    else if (row->links_host && ledger->has_resettable_event)
        ag_finish_link(call);
    else if (row->action == AG_NAME_STREAM)
        ag_name_default_stream(call, acquired_handle(call, result));
    else if (row->sets | row->clears)
        ag_flag_stream(call);
    else if (row->action == AG_UNLISTED && !call->by_cann)
        ag_note_blind_call(call->thread, AG_GAP_UNKNOWN_FUNCTION, row->name);

    if (concerns_devices(row))
        ag_devices_after(call, !code);
}

static inline int code_of(const ag_row *row, ag_word result) {
    if (row->returns == AG_RETURNS_CODE)
        return (int)result;
    return row->returns == AG_RETURNS_HANDLE && !result ? -1 : 0;
}

/* Whether a call that succeeded may have left the thread with a context that we do not know. */
static inline bool reveals_context(const ag_call *call) {
    const ag_row *row = call->row;
    if (row->action == AG_ACQUIRE)
        return row->needs_context || row->kind == KIND_CONTEXT;
    return row->action == AG_SET_DEVICE || row->action == AG_SET_CONTEXT ||
           row->action == AG_NAME_STREAM || (row->needs_context && call->suspicion.finding);
}

ag_word ag_watch_locked(ag_call *call, ag_address target) {
    const ag_row *row = call->row;
    ag_thread *thread = call->thread;
    ag_ledger *ledger = thread->ledger;
    bool is_shown = !thread->is_waiting && !call->is_nested;

    before(call);
    bool may_fail = ledger->fault.is_set && !call->is_nested;
    int code = may_fail ? ag_fault_due(&ledger->fault, call->function) : 0;
    ag_unlock(ledger);

    if (is_shown)
        ag_show_call(call);
    ag_word result = row->returns == AG_RETURNS_HANDLE ? 0 : (ag_word)code;
    if (!code) {
        result = ag_forward(call->function, target, call->args);
        code = code_of(row, result);
    }
    if (row->action == AG_INIT || row->action == AG_FINALIZE)
        result = (ag_word)(code = ag_count_init(call, code));
    ag_note_result(thread, call->function, code);
    if (!code && concerns_devices(row))
        ag_devices_ask(call);
    if (!code && reveals_context(call)) {
        ag_learn_context(thread);
        if (!call->is_nested && !call->in_callback) /* The runtime may be holding its locks. */
            ag_sample_device(thread);
    }
    if (is_shown)
        store_release(&thread->record->in_flight, 0);

    ag_lock(ledger);
    after(call, result, code);
    ag_unlock(ledger);
    return result;
}

/* Whether a call is just the way in which the `outer` one does its job. */
static bool is_forwarded(const ag_row *outer, const ag_row *row) {
    if (outer->action == AG_UNLISTED)
        return row->action == AG_ACQUIRE;
    return row->action == outer->action &&
           (row->kind == outer->kind ||
            ag_kinds[row->kind].traits & ag_kinds[outer->kind].traits & ADDRESSES);
}

/* What CANN acquires inside one call, it may use or release in another, or leave to the program. */
COLD static ag_word watch_nested(ag_call *outer, ag_function function, ag_address target,
                                 const ag_word *args) {
    const ag_row *row = &ag_rows[function];
    bool matters = row->action == AG_ACQUIRE || row->action == AG_RELEASE ||
                   row->action == AG_SET_CONTEXT || concerns_devices(row);
    if (!matters || is_forwarded(outer->row, row))
        return ag_forward(function, target, args);

    ag_thread *thread = outer->thread;
    ag_call call = {
        function,         row, args, thread, outer->scope, outer->stack, .by_cann = true,
        .is_nested = true};
    thread->call = &call;
    ag_lock(thread->ledger);
    ag_word result = ag_watch_locked(&call, target);
    thread->call = outer;
    return result;
}

static inline ag_word watch_call(ag_thread *thread, ag_function function, ag_address target,
                                 const ag_word *args, const void *caller) {
    const ag_row *row = &ag_rows[function];
    ag_call *outer = thread->call;
    enum ag_origin origin = ag_caller_at(thread, caller).origin;
    bool is_output =
        origin == AG_FROM_MODEL_API && row->action == AG_ACQUIRE && row->kind == KIND_DEVICE_MEMORY;
    ag_call call = {function,
                    row,
                    args,
                    thread,
                    thread->scope,
                    .by_cann = origin && !is_output,
                    .in_callback = outer != NULL};
    thread->call = &call;
    call.stack = ag_stack(thread, caller);
    if (row->action == AG_RESET_DEVICE) /* After a late attach it may be the first that we see. */
        ag_learn_generation();
    ag_lock(thread->ledger);
    thread->ledger->has_cann_run |= origin != AG_FROM_PROGRAM;
    ag_word result = ag_watch_locked(&call, target);
    thread->call = outer;
    return result;
}

/* A callback's call is the program's like any other. Afterwards readers see the outer one again. */
COLD static ag_word watch_callback(ag_thread *thread, ag_function function, ag_address target,
                                   const ag_word *args, const void *caller) {
    ag_thread_record *record = thread->record, shown = *record;
    ag_word result = watch_call(thread, function, target, args, caller);
    record->function = shown.function;
    store_relaxed(&record->stack, shown.stack);
    record->stream = shown.stream;
    record->event = shown.event;
    record->started_ns = shown.started_ns;
    store_release(&record->in_flight, shown.in_flight);
    return result;
}

INLINE_ALL ag_word ag_watch_hooked(ag_function function, ag_address target, const ag_word *args,
                                   const void *caller) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return ag_forward(function, target, args);
    if (!thread->call)
        return watch_call(thread, function, target, args, caller);
    if (ag_caller_at(thread, caller).is_inner)
        return watch_nested(thread->call, function, target, args);
    return watch_callback(thread, function, target, args, caller);
}
