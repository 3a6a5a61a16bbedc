/* The calls that guards make with their tokens. */
#include "guard.h"

enum { MOST_PINS = 3, NOT_SUPPORTED = 207000, STREAM_TIMEOUT = 507046 };
enum { SPIN_NS = 50000, NAPS_TO_DOUBLE = 4, LONGEST_NAP_NS = 1000000 };
enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE };

/* One guard operation: its handles stay valid, and its context current, from begin to end. */
typedef struct {
    ag_thread *thread;
    uint32_t stack;
    uint64_t restore;
    const uint64_t *tokens;
    ag_slot *slots[MOST_PINS];
    uint64_t handles[MOST_PINS];
    unsigned sets, clears; /* Flags of the last slot, to change at the end. */
} operation;

typedef enum {
    PLAIN,
    QUEUEING, /* Work on the memory is being queued. */
    LINKING,  /* An event is being recorded or waited for. */
    WAITING,  /* Also allowed on a closing handle, as closing has to wait too. */
    PEEKING,  /* The same, and over at once, so not worth a stack. */
} operation_mode;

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

uint64_t ag_guard_call(int function, uint64_t a, uint64_t b, uint64_t c) {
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

static void end(operation *op) {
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
    if (mode != LINKING)
        return mode == QUEUEING && is_elsewhere(op) ? AG_ELSEWHERE : 0;
    const ag_slot *waiter = op->slots[0], *producer = op->slots[1], *event = op->slots[2];
    if (!event || !(waiter || producer))
        return AG_CLOSED;
    if ((waiter && waiter->context != event->context) ||
        (producer && producer->context != event->context))
        return AG_OTHER_CONTEXT;
    return producer || event->flags & AG_AWAITABLE ? 0 : AG_UNRECORDED;
}

/* Pin the tokens that are not 0, and bind the context of the first. On failure nothing is left to
 * end. */
static int begin(operation *op, const uint64_t tokens[MOST_PINS], operation_mode mode) {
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
        end(op);
    return status;
}

static int invoke(const operation *op, ag_function function, const ag_word *args) {
    ag_call call = {.thread = op->thread, .scope = op->thread->scope, .stack = op->stack};
    ag_lock(op->thread->ledger);
    return (int)ag_guard_invoke(&call, function, args);
}

int ag_guard_enter(uint64_t token) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {token};
    int status = begin(&op, tokens, PEEKING);
    if (!status) {
        op.restore = 0;
        end(&op);
    }
    return status;
}

int64_t ag_guard_acquire(uint64_t place, int function, uint64_t a, uint64_t b, uint64_t scope) {
    if (!place)
        return ag_guard_acquire_here(function, a, b, scope);
    operation op;
    const uint64_t tokens[MOST_PINS] = {place};
    int status = begin(&op, tokens, PEEKING);
    if (status)
        return -(int64_t)(uint32_t)status;
    int64_t token = ag_guard_acquire_here(function, a, b, scope);
    end(&op);
    return token;
}

#define ARGS(...) ((const ag_word[1 + AG_NARROW_ARGS]){0, __VA_ARGS__})

int ag_guard_copy(uint64_t to, uint64_t to_offset, uint64_t from, uint64_t from_offset,
                  uint64_t bytes, int direction, uint64_t stream) {
    /* Without a stream, it runs in the context of the side that is on a device. */
    int to_at = direction == DEVICE_TO_HOST ? 2 : 1, from_at = 3 - to_at;
    uint64_t tokens[MOST_PINS] = {stream};
    tokens[to_at] = to;
    tokens[from_at] = from;
    operation op;
    int status = begin(&op, tokens, stream ? QUEUEING : PLAIN);
    if (status)
        return status;
    uint64_t target = op.handles[to_at] + to_offset, source = op.handles[from_at] + from_offset;
    bool is_one_space = direction == HOST_TO_HOST || direction == DEVICE_TO_DEVICE;
    if (is_one_space && (target > source ? target - source : source - target) < bytes)
        status = target == source ? 0 : AG_OVERLAP;
    else if (bytes) /* Some runtimes refuse an empty copy. */
        status = invoke(&op, stream ? FN_aclrtMemcpyAsync : FN_aclrtMemcpy,
                        ARGS(target, bytes, source, bytes, (ag_word)direction, op.handles[0]));
    end(&op);
    return status;
}

int ag_guard_fill(uint64_t to, uint64_t offset, int value, uint64_t bytes, uint64_t stream) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream, to};
    int status = begin(&op, tokens, stream ? QUEUEING : PLAIN);
    if (status)
        return status;
    if (bytes)
        status = invoke(&op, stream ? FN_aclrtMemsetAsync : FN_aclrtMemset,
                        ARGS(op.handles[1] + offset, bytes, (ag_word)value, bytes, op.handles[0]));
    end(&op);
    return status;
}

/* The only other argument that an ordering call takes from us is a timeout, of the least length. */
static void place_args(ag_word *args, const ag_row *row, uint64_t event, uint64_t stream) {
    args[1] = args[2] = 1;
    args[row->event] = event;
    args[row->stream] = stream;
    args[0] = 0;
}

static int order(const operation *op, ag_function function, uint64_t event, uint64_t stream) {
    const ag_row *row = &ag_rows[function];
    uint32_t status = row->done_status;
    ag_word args[1 + AG_NARROW_ARGS] = {0};
    place_args(args, row, event, stream);
    if (row->status)
        args[row->status] = (ag_word)&status;
    int code = invoke(op, function, args);
    return code || status == row->done_status ? code : AG_PENDING;
}

int ag_guard_order(int function, uint64_t event, uint64_t stream) {
    const ag_row *row = &ag_rows[function];
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream, event};
    int status = begin(&op, tokens,
                       row->status             ? PEEKING
                       : row->op > AG_OP_RESET ? WAITING
                                               : PLAIN);
    if (status)
        return status;
    status = order(&op, function, op.handles[1], op.handles[0]);
    end(&op);
    return status;
}

/* A chip without graphs logs its refusal and sets the last error, so it is asked only if a capture
 * may have begun, and then only once. A default stream cannot be captured. */
static bool is_capturing(const ag_ledger *ledger, uint64_t stream) {
    static bool refused;
    uint32_t state = 0;
    uint64_t graph;
    if (!stream || load_relaxed(&refused) ||
        !(load_relaxed(&ledger->has_captured) || !ag_sees_every_call(ledger)))
        return false;
    if (ag_ask(FN_aclmdlRICaptureGetInfo, stream, (ag_word)&state, (ag_word)&graph) ==
        NOT_SUPPORTED)
        store_relaxed(&refused, true);
    return state != 0;
}

int ag_guard_hand_off(uint64_t event, uint64_t producer, uint64_t waiter) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {waiter, producer, event};
    int status = begin(&op, tokens, LINKING);
    if (status)
        return status;
    if (producer)
        status = order(&op, FN_aclrtRecordEvent, op.handles[2], op.handles[1]);
    if (!waiter) {
        op.sets = status ? 0 : AG_AWAITABLE;
        op.clears = status ? AG_AWAITABLE : 0;
    } else if (!status)
        status = order(&op, FN_aclrtStreamWaitEvent, op.handles[2], op.handles[0]);
    if (!status && is_capturing(op.thread->ledger, op.handles[waiter ? 0 : 1]))
        status = AG_CAPTURED;
    end(&op);
    return status;
}

static void show_waiting(const operation *op, ag_function function) {
    ag_thread *thread = op->thread;
    if (thread->is_waiting)
        return;
    ag_word args[1 + AG_NARROW_ARGS] = {0};
    place_args(args, &ag_rows[function], op->handles[1], op->handles[0]);
    ag_show_call(&(ag_call){function, &ag_rows[function], args, thread, .stack = op->stack,
                            .stream = op->handles[0]});
    thread->is_waiting = true;
    thread->waiting_since_ns = 0;
}

/* The runtime's own waits cannot be interrupted, and log an error each time that one times out. So
 * we poll: hard for a moment, and then between naps that are a small part of the wait so far. */
static int poll(const operation *op, ag_function query, double seconds) {
    ag_thread *thread = op->thread;
    int64_t start = 0;
    int status;
    while ((status = order(op, query, op->handles[1], op->handles[0])) == AG_PENDING) {
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        start = start ? start : now;
        thread->waiting_since_ns = thread->waiting_since_ns ? thread->waiting_since_ns : now;
        int64_t left = (int64_t)(seconds * NS_PER_SECOND) - (now - start);
        int64_t waited = now - thread->waiting_since_ns, nap = waited / NAPS_TO_DOUBLE;
        if (left <= 0)
            break;
        nap = nap < LONGEST_NAP_NS ? nap : LONGEST_NAP_NS;
        if (waited > SPIN_NS)
            nanosleep(&(struct timespec){.tv_nsec = nap < left ? nap : left}, NULL);
    }
    return status;
}

int ag_guard_poll(int query, uint64_t event, double seconds) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {0, event};
    int status = begin(&op, tokens, WAITING);
    if (status)
        return status;
    show_waiting(&op, FN_aclrtSynchronizeEvent);
    status = poll(&op, query, seconds);
    end(&op);
    return status;
}

int ag_guard_finish(uint64_t stream, double seconds) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream};
    int status = begin(&op, tokens, WAITING);
    if (status)
        return status;
    show_waiting(&op, FN_aclrtSynchronizeStream);
    status = poll(&op, FN_aclrtStreamQuery, seconds);
    /* Only a synchronise reports a task that failed. It times out if more was queued meanwhile. */
    if (!status)
        status = order(&op, FN_aclrtSynchronizeStreamWithTimeout, 0, op.handles[0]);
    end(&op);
    if (status && status != STREAM_TIMEOUT)
        return status == NOT_SUPPORTED ? AG_MISSING : status;
    ag_guard_stop_waiting();
    return 0;
}

int ag_guard_block(uint64_t stream, uint32_t stack) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream};
    int status = begin(&op, tokens, PEEKING);
    if (status)
        return status;
    bool was_waiting = op.thread->is_waiting;
    op.stack = stack;
    op.thread->is_waiting = true;
    status = order(&op, FN_aclrtSynchronizeStream, 0, op.handles[0]);
    op.thread->is_waiting = was_waiting;
    end(&op);
    return status;
}

void ag_guard_stop_waiting(void) {
    ag_thread *thread = ag_thread_get();
    if (thread) {
        thread->is_waiting = false;
        store_release(&thread->record->in_flight, 0);
    }
}

int ag_guard_elapsed(float *ms, uint64_t start, uint64_t end_event) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {start, end_event};
    int status = begin(&op, tokens, PLAIN);
    if (status)
        return status;
    status = invoke(&op, FN_aclrtEventElapsedTime, ARGS((ag_word)ms, op.handles[0], op.handles[1]));
    end(&op);
    return status;
}
