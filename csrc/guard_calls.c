/* The copies, links and waits that guards make with their tokens. */
#include "guard.h"

enum { NOT_SUPPORTED = 207000, STREAM_TIMEOUT = 507046 };
enum { SPIN_NS = 50000, NAPS_TO_DOUBLE = 4, LONGEST_NAP_NS = 1000000 };
enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, FILL = 16 };

#define ARGS(...) ((const ag_word[1 + AG_NARROW_ARGS]){0, __VA_ARGS__})

int ag_guard_copy(uint64_t to, uint64_t to_offset, uint64_t from, uint64_t from_offset,
                  uint64_t bytes, int direction, uint64_t stream) {
    /* Without a stream, it runs in the context of the side that is on a device. */
    int to_at = direction == DEVICE_TO_HOST ? 2 : 1, from_at = 3 - to_at;
    uint64_t tokens[MOST_PINS] = {stream};
    tokens[to_at] = to;
    tokens[from_at] = from;
    operation op;
    int status = ag_operation_begin(&op, tokens, stream ? QUEUEING : PLAIN);
    if (status)
        return status;
    uint64_t target = op.handles[to_at] + to_offset, source = op.handles[from_at] + from_offset;
    bool is_one_space = direction == HOST_TO_HOST || direction == DEVICE_TO_DEVICE;
    if (is_one_space && (target > source ? target - source : source - target) < bytes)
        status = target == source ? 0 : AG_OVERLAP;
    else if (bytes && direction >= FILL)
        status = ag_operation_invoke(&op, stream ? FN_aclrtMemsetAsync : FN_aclrtMemset,
                                     ARGS(target, bytes, source, bytes, op.handles[0]));
    else if (bytes) /* Some runtimes refuse an empty copy. */
        status = ag_operation_invoke(
            &op, stream ? FN_aclrtMemcpyAsync : FN_aclrtMemcpy,
            ARGS(target, bytes, source, bytes, (ag_word)direction, op.handles[0]));
    ag_operation_end(&op);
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
    int code = ag_operation_invoke(op, function, args);
    return code || status == row->done_status ? code : AG_PENDING;
}

int ag_guard_order(int function, uint64_t event, uint64_t stream) {
    const ag_row *row = &ag_rows[function];
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream, event};
    int status = ag_operation_begin(&op, tokens,
                                    row->status             ? PEEKING
                                    : row->op > AG_OP_RESET ? WAITING
                                                            : PLAIN);
    if (status)
        return status;
    status = order(&op, function, op.handles[1], op.handles[0]);
    ag_operation_end(&op);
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

bool ag_guard_is_capturing(uint64_t stream) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream};
    if (ag_operation_begin(&op, tokens, PEEKING))
        return false;
    bool is = is_capturing(op.thread->ledger, op.handles[0]);
    ag_operation_end(&op);
    return is;
}

static int hand_off(uint64_t event, uint64_t producer, uint64_t waiter, operation_mode mode) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {waiter, producer, event};
    int status = ag_operation_begin(&op, tokens, mode);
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
    ag_operation_end(&op);
    return status;
}

int ag_guard_hand_off(uint64_t event, uint64_t producer, uint64_t waiter) {
    return hand_off(event, producer, waiter, LINKING);
}

int ag_guard_link(uint64_t event, uint64_t producer, uint64_t waiter) {
    return hand_off(event, producer, waiter, NOTING);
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
    int status = ag_operation_begin(&op, tokens, WAITING);
    if (status)
        return status;
    show_waiting(&op, FN_aclrtSynchronizeEvent);
    status = poll(&op, query, seconds);
    ag_operation_end(&op);
    return status;
}

int ag_guard_finish(uint64_t stream, double seconds) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream};
    int status = ag_operation_begin(&op, tokens, WAITING);
    if (status)
        return status;
    show_waiting(&op, FN_aclrtSynchronizeStream);
    status = poll(&op, FN_aclrtStreamQuery, seconds);
    /* Only a synchronise reports a task that failed. It times out if more was queued meanwhile. */
    if (!status)
        status = order(&op, FN_aclrtSynchronizeStreamWithTimeout, 0, op.handles[0]);
    ag_operation_end(&op);
    if (status && status != STREAM_TIMEOUT)
        return status == NOT_SUPPORTED ? AG_MISSING : status;
    ag_guard_stop_waiting();
    return 0;
}

int ag_guard_block(uint64_t stream, uint32_t stack) {
    operation op;
    const uint64_t tokens[MOST_PINS] = {stream};
    int status = ag_operation_begin(&op, tokens, PEEKING);
    if (status)
        return status;
    bool was_waiting = op.thread->is_waiting;
    op.stack = stack;
    op.thread->is_waiting = true;
    status = order(&op, FN_aclrtSynchronizeStream, 0, op.handles[0]);
    op.thread->is_waiting = was_waiting;
    ag_operation_end(&op);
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
    int status = ag_operation_begin(&op, tokens, PLAIN);
    if (status)
        return status;
    status = ag_operation_invoke(&op, FN_aclrtEventElapsedTime,
                                 ARGS((ag_word)ms, op.handles[0], op.handles[1]));
    ag_operation_end(&op);
    return status;
}
