/* Makes a call for a guard: with its handles pinned, and under their context. */
#include "guard.h"

ag_word ag_guard_invoke(ag_call *call, ag_function function, const ag_word *args) {
    ag_thread *thread = call->thread;
    ag_address target = ag_target(function);
    ag_word result = AG_MISSING;
    call->function = function;
    call->row = &ag_rows[function];
    call->args = args;
    call->by_guard = true;
    if (target) {
        ag_call *outer = thread->call; /* A host callback may be using guards. */
        thread->call = call;
        result = ag_watch_locked(call, target);
        thread->call = outer;
    } else {
        ag_unlock(thread->ledger);
        ag_note_result(thread, function, AG_MISSING);
    }
    return result;
}

NOINLINE uint64_t ag_guard_call(int function, uint64_t a, uint64_t b, uint64_t c) {
    const ag_word args[1 + AG_NARROW_ARGS] = {0, a, b, c};
    ag_address target = ag_target(function);
    if (ag_rows[function].action == AG_UNWATCHED)
        return target ? ag_forward(function, target, args) : AG_MISSING;
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return AG_NO_ROOM;
    ag_call call = {.thread = thread, .scope = thread->scope, .stack = ag_stack(thread, NULL)};
    ag_lock(thread->ledger);
    return ag_guard_invoke(&call, function, args);
}

bool ag_guard_has_context(void) {
    ag_thread *thread = ag_thread_get();
    if (thread)
        ag_learn_context(thread);
    return thread && thread->context_epoch;
}

int ag_guard_failed_function(int status) {
    const ag_thread *thread = ag_thread_get();
    return thread && thread->latest.status == status ? (int)thread->latest.function : FN_NONE;
}

uint32_t ag_guard_stack(void) {
    ag_thread *thread = ag_thread_get();
    return thread ? ag_stack(thread, NULL) : 0;
}

/* Unwatched, as it must not be taken for the thread's last call, nor be failed on purpose. */
static int switch_context(ag_thread *thread, uint64_t context) {
    int status = ag_ask(FN_aclrtSetCurrentContext, context, 0, 0);
    if (!status)
        ag_learn_context(thread);
    return status;
}

int ag_guard_bind(ag_thread *thread, uint64_t wanted, uint64_t *restore) {
    uint64_t current = wanted ? ag_guard_current() : 0;
    *restore = 0;
    if (current == wanted)
        return 0;
    ag_learn_context(thread); /* Another thread may have ended the one that this still names. */
    bool is_alive = thread->context_epoch;
    int status = switch_context(thread, wanted);
    if (status)
        ag_note_result(thread, FN_aclrtSetCurrentContext, status);
    else if (is_alive) /* A thread that had none stays bound: the runtime cannot unbind it. */
        *restore = current;
    return status;
}

void ag_guard_unbind(ag_thread *thread, uint64_t restore) {
    if (restore)
        switch_context(thread, restore);
}

void ag_operation_end(operation *op) {
    ag_ledger *ledger = op->thread->ledger;
    ag_guard_unbind(op->thread, op->restore);
    ag_lock(ledger);
    for (int at = 0; at < MOST_PINS; at++) {
        ag_slot *slot = op->slots[at];
        if (!slot ||
            ag_token(ledger, slot) != op->tokens[at]) /* Other code may have released it. */
            continue;
        slot->pins--;
        if (at == MOST_PINS - 1)
            ag_slot_flag(slot, op->sets, op->clears);
    }
    ag_unlock(ledger);
}

/* Whether the operation's stream is known to be on a device that has none of its device memory. The
 * runtime queues such a task, which then faults. A borrowed slot's device is only a guess. Needs
 * the lock. */
static bool is_elsewhere(const operation *op) {
    const ag_slot *stream = op->slots[0];
    if (!stream || (stream->flags & AG_BORROWED && op->handles[0]))
        return false;
    bool found = false;
    for (int at = 1; at < MOST_PINS; at++) {
        const ag_slot *memory = op->slots[at];
        if (!memory || memory->kind != KIND_DEVICE_MEMORY)
            continue;
        if (memory->flags & AG_BORROWED || memory->device == stream->device)
            return false;
        found = true;
    }
    return found;
}

/* Why an operation's handles do not go together, or 0. Needs the lock. */
static int mismatch(const operation *op, operation_mode mode) {
    if (mode != LINKING && mode != NOTING)
        return mode == QUEUEING && is_elsewhere(op) ? AG_ELSEWHERE : 0;
    const ag_slot *waiter = op->slots[0], *producer = op->slots[1], *event = op->slots[2];
    if (!event || !(waiter || producer))
        return AG_CLOSED;
    if ((waiter && waiter->context != event->context) ||
        (producer && producer->context != event->context))
        return AG_OTHER_CONTEXT;
    if (!producer && !(event->flags & AG_AWAITABLE))
        return AG_UNRECORDED;
    return mode == NOTING && event->flags & AG_LENT
               ? ag_lease_note(op->thread->ledger, op->tokens[2], op->tokens[1], op->tokens[0])
               : 0;
}

int ag_operation_begin(operation *op, const uint64_t tokens[MOST_PINS], operation_mode mode) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return AG_NO_ROOM;
    ag_ledger *ledger = thread->ledger;
    bool needs_stack = mode != PEEKING && !thread->is_waiting;
    *op = (operation){thread, needs_stack ? ag_stack(thread, NULL) : 0, .tokens = tokens};

    int status = 0;
    uint64_t context = 0;
    ag_lock(ledger);
    for (int at = 0; at < MOST_PINS && !status; at++) {
        if (!tokens[at])
            continue;
        ag_slot *slot = ag_token_slot(ledger, tokens[at]);
        if (!slot || (slot->flags & AG_CLOSING && mode < WAITING)) {
            status = AG_CLOSED;
            break;
        }
        slot->pins++;
        op->slots[at] = slot;
        bool is_default_stream = slot->kind == KIND_STREAM && slot->handle == slot->context;
        op->handles[at] = is_default_stream ? 0 : slot->handle;
        context = context ? context : ag_guard_context(ledger, slot);
    }
    status = status ? status : mismatch(op, mode);
    ag_unlock(ledger);

    if (status || (status = ag_guard_bind(thread, context, &op->restore)))
        ag_operation_end(op);
    return status;
}

int ag_operation_invoke(const operation *op, ag_function function, const ag_word *args) {
    ag_call call = {.thread = op->thread, .scope = op->thread->scope, .stack = op->stack};
    ag_lock(op->thread->ledger);
    return (int)ag_guard_invoke(&call, function, args);
}

int ag_guard_enter(uint64_t token) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {token};
    int status = ag_operation_begin(&op, tokens, PEEKING);
    if (!status) {
        op.restore = 0;
        ag_operation_end(&op);
    }
    return status;
}

INLINE_ALL static int64_t acquire_here(int function, uint64_t a, uint64_t b, uint64_t scope) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return -AG_NO_ROOM;
    uint64_t handle = 0;
    const ag_word args[1 + AG_NARROW_ARGS] = {0, (ag_word)&handle, a, b};
    ag_call call = {.thread = thread, .scope = scope, .stack = ag_stack(thread, NULL)};
    ag_lock(thread->ledger);
    int status = (int)ag_guard_invoke(&call, function, args);
    if (status)
        return -(int64_t)(uint32_t)status;
    if (call.token)
        return (int64_t)call.token;
    ag_guard_call(ag_kinds[call.row->kind].release, handle, 0,
                  0); /* No guard could ever release it. */
    return -AG_NO_ROOM;
}

int64_t ag_guard_acquire(uint64_t place, int function, uint64_t a, uint64_t b, uint64_t scope) {
    if (!place)
        return acquire_here(function, a, b, scope);
    operation op;
    const uint64_t tokens[MOST_PINS] = {place};
    int status = ag_operation_begin(&op, tokens, PEEKING);
    if (status)
        return -(int64_t)(uint32_t)status;
    int64_t token = acquire_here(function, a, b, scope);
    ag_operation_end(&op);
    return token;
}
