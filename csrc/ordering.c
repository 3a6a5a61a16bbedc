/* Records, waits and resets: the ring that readers explain hangs from, and the checks on reuse. */
#include <stdlib.h>

#include "watch.h"

enum { EVENT_SYNC = 0x1, EVENT_EXTERNAL = 0x20, EVENT_IPC = 0x40, WAIT_EXTERNAL = 0x1 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, BY_ADDRESS = 4 };
enum { MOST_FOLLOWED = 32, MOST_WAITS_CHECKED = 16 };

unsigned ag_event_flags(const ag_call *call) {
    uint32_t flags = (uint32_t)call->args[call->row->flags];
    if (flags & (EVENT_EXTERNAL | EVENT_IPC) || call->function == FN_aclrtIpcOpenEventHandle)
        return AG_EXTERNAL;
    if (call->function == FN_aclrtCreateEvent)
        return ag_runtime_has(AG_EX_EVENTS) ? 0 : AG_LATCHING;
    return call->function == FN_aclrtCreateEventWithFlag && flags & EVENT_SYNC ? AG_LATCHING : 0;
}

static inline ag_stream_op *op_at(ag_header *header, uint32_t position) {
    return &header->stream_ops[position % AG_MAX_STREAM_OPS];
}

NOINLINE void ag_note_op(const ag_call *call, enum ag_op op, uint64_t stream, uint64_t event,
                         ag_slot *event_slot) {
    ag_header *header = call->thread->ledger->header;
    uint32_t position = (uint32_t)header->stream_op_count;
    bool latching = event_slot && event_slot->flags & AG_LATCHING;
    if (event_slot && (op == AG_OP_RECORD || op == AG_OP_CREATED))
        event_slot->last_record = position;
    if (event_slot && op == AG_OP_RECORD)
        ag_slot_flag(event_slot, event_slot->flags & AG_RECORDED ? AG_RERECORDED : AG_RECORDED, 0);
    if (event_slot && op == AG_OP_RESET)
        ag_slot_flag(event_slot, 0, AG_RECORDED | AG_RERECORDED);

    const ag_stream_op *last = op_at(header, position - 1);
    uint64_t context = call->ends_context ? call->context : call->thread->context;
    if (op > AG_OP_RESET && last->op == op && last->stream == stream && last->event == event &&
        last->context == context)
        return; /* A polling loop must not flush the ring. */
    *op_at(header, position) =
        (ag_stream_op){stream, event, context, call->stack, call->function, op, latching};
    store_release(&header->stream_op_count, header->stream_op_count + 1);
}

/* A link says that anything from now on may follow the stream's work so far. It may as well not, so
 * it stays out of the ring, where readers would take it for a fact. */
static void note_link(ag_ledger *ledger, uint64_t stream) {
    ag_slot *slot = ag_slot_find(ledger, KIND_STREAM, stream);
    *(slot ? &slot->last_link : &ledger->last_default_link) =
        (uint32_t)ledger->header->stream_op_count;
}

static bool has_link_after(const ag_ledger *ledger, uint64_t stream, uint32_t position) {
    const ag_slot *slot = ag_slot_find(ledger, KIND_STREAM, stream);
    uint32_t age = (uint32_t)ledger->header->stream_op_count - position;
    if (slot && slot->last_link - position - 1 < age)
        return true;
    /* A default stream may have been given its slot since. */
    return (!slot || slot->flags & AG_BORROWED) && ledger->last_default_link - position - 1 < age;
}

/* Only a block's start is looked up, as a search for the block around an address is slow. */
static bool may_be_pageable(const ag_call *call) {
    const ag_row *row = call->row;
    const ag_ledger *ledger = call->thread->ledger;
    uint32_t direction = (uint32_t)call->args[row->direction];
    return ((direction == DEVICE_TO_HOST || direction == BY_ADDRESS) &&
            !ag_slot_find(ledger, KIND_NONE, call->args[row->memory])) ||
           ((direction == HOST_TO_DEVICE || direction == BY_ADDRESS) &&
            !ag_slot_find(ledger, KIND_NONE, call->args[row->other_memory]));
}

/* A callback may wake the host, and a copy of pageable memory blocks on its stream. */
COLD void ag_finish_link(const ag_call *call) {
    if (!call->row->direction || may_be_pageable(call))
        note_link(call->thread->ledger, ag_stream_of(call));
}

/* Streams whose next task, and events whose latest record, must come after some op. */
typedef struct {
    uint64_t handles[MOST_FOLLOWED];
    int count;
} followers;

static int position_in(const followers *set, uint64_t handle) {
    for (int at = 0; at < set->count; at++)
        if (set->handles[at] == handle)
            return at;
    return -1;
}

static void set_follows(followers *set, uint64_t handle, bool follows) {
    int at = position_in(set, handle);
    if (follows && at < 0)
        set->handles[set->count++] = handle;
    else if (!follows && at >= 0)
        set->handles[at] = set->handles[--set->count];
}

/* Whether the op at `position` has run, or must run before what is queued on `stream` now. When it
 * is too tangled to tell, the program gets the benefit of the doubt. */
static bool comes_before(const ag_ledger *ledger, uint32_t position, uint64_t stream) {
    ag_header *header = ledger->header;
    const ag_stream_op *first = op_at(header, position);
    followers after = {{first->stream}, 1};
    for (; position != (uint32_t)header->stream_op_count; position++) {
        if (position_in(&after, stream) >= 0 || after.count == MOST_FOLLOWED)
            return true;
        const ag_stream_op *op = op_at(header, position);
        bool stream_follows = position_in(&after, op->stream) >= 0;
        bool event_follows = position_in(&after, op->event) >= 0;
        bool joins = op->op == AG_OP_WAIT && (event_follows || !op->event);
        if ((op == first || joins) && has_link_after(ledger, op->stream, position))
            return true;
        /* We do not follow notifies and values, so any of them may be the link. */
        bool is_untold = op->op <= AG_OP_WAIT && !op->event;
        if (joins)
            set_follows(&after, op->stream, true);
        else if (is_untold && stream_follows)
            return true;
        else if (op->op == AG_OP_RECORD || op->op == AG_OP_CREATED)
            set_follows(&after, op->event, stream_follows);
        else if ((op->op == AG_OP_STREAM_DONE && stream_follows) ||
                 (op->op == AG_OP_EVENT_DONE && event_follows) ||
                 (op->op == AG_OP_CONTEXT_DONE && op->context == first->context) ||
                 (op->op == AG_OP_WAITS_DONE && op->event == first->event &&
                  first->op != AG_OP_RESET))
            return true;
    }
    return position_in(&after, stream) >= 0;
}

/* Whether the stream is behind a blocked wait, and so follows a record that we have yet to see. */
static bool is_held_back(const ag_ledger *ledger, uint64_t stream) {
    uint32_t now = (uint32_t)ledger->header->stream_op_count;
    for (uint32_t at = 0; at < ledger->early_wait_count; at++) {
        const ag_early_wait *wait = &ledger->early_waits[at];
        if (ag_token_slot(ledger, wait->event) && (now - wait->position > AG_MAX_STREAM_OPS ||
                                                   comes_before(ledger, wait->position, stream)))
            return true;
    }
    return false;
}

/* Whether anything that others may wait for was queued behind a blocked wait. */
static bool holds_back_others(const ag_ledger *ledger, const ag_early_wait *wait) {
    uint32_t now = (uint32_t)ledger->header->stream_op_count;
    if (now - wait->position > AG_MAX_STREAM_OPS)
        return true;
    for (uint32_t at = wait->position; at != now; at++) {
        const ag_stream_op *op = op_at(ledger->header, at);
        if (op->op == AG_OP_RECORD && op->stream == wait->stream)
            return true;
    }
    return has_link_after(ledger, wait->stream, wait->position);
}

/* The next blocked wait on `event` after `previous`, which is NULL at first. */
static ag_early_wait *next_early_wait(ag_ledger *ledger, const ag_slot *event,
                                      ag_early_wait *previous) {
    size_t at = previous ? (size_t)(previous - ledger->early_waits) + 1 : 0;
    for (; at < ledger->early_wait_count; at++)
        if (ledger->early_waits[at].event == ag_token(ledger, event))
            return &ledger->early_waits[at];
    return NULL;
}

/* A free entry at the end, so that the waits stay in order. NULL if there is no memory for it. */
static ag_early_wait *new_early_wait(ag_ledger *ledger) {
    uint32_t count = 0;
    for (uint32_t at = 0; at < ledger->early_wait_count; at++)
        if (ag_token_slot(ledger, ledger->early_waits[at].event))
            ledger->early_waits[count++] = ledger->early_waits[at];
    ledger->early_wait_count = count;
    if (count == ledger->early_wait_capacity) {
        uint32_t capacity = 2 * count + 8;
        ag_early_wait *waits = realloc(ledger->early_waits, capacity * sizeof *waits);
        if (!waits)
            return NULL;
        ledger->early_waits = waits;
        ledger->early_wait_capacity = capacity;
    }
    return &ledger->early_waits[ledger->early_wait_count++];
}

bool ag_await_record(ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    const ag_slot *event = ag_slot_find(ledger, KIND_EVENT, call->args[call->row->event]);
    /* Another thread may have recorded it while we were in the call. */
    if (!event || (event->flags & (AG_LATCHING | AG_RECORDED)) != AG_LATCHING)
        return false;
    ag_early_wait *wait = new_early_wait(ledger);
    if (!wait) { /* We could not take the finding back when the record comes. */
        ag_gap(ledger, AG_GAP_LOST_RECORDS, "");
        return false;
    }
    *wait = (ag_early_wait){ag_token(ledger, event),
                            ag_stream_of(call),
                            (uint32_t)ledger->header->stream_op_count,
                            false,
                            call->suspicion,
                            call->suspicion.finding->key};
    return true;
}

/* A record lets the blocked waits pass, but for one that it is queued behind. */
static void meet_early_waits(const ag_call *call, ag_slot *event) {
    ag_ledger *ledger = call->thread->ledger;
    for (ag_early_wait *wait = NULL; (wait = next_early_wait(ledger, event, wait));) {
        bool is_behind = wait->stream == ag_stream_of(call);
        if (call->row->op == AG_OP_RESET)
            wait->is_reset |= is_behind;
        if (call->row->op != AG_OP_RECORD || is_behind)
            continue;
        if (memcmp(&wait->suspicion.finding->key, &wait->key, sizeof wait->key) == 0)
            ag_retract(wait->suspicion);
        if (wait->is_reset)
            ag_slot_flag(event, 0, AG_RECORDED | AG_RERECORDED);
        if (holds_back_others(ledger, wait))
            note_link(ledger, ag_stream_of(call));
        ag_note_op(call, AG_OP_WAIT, wait->stream, 0, NULL); /* It now follows this stream. */
        wait->event = 0;
    }
}

NOINLINE void ag_finish_order(ag_call *call) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    const uint32_t *status = (const uint32_t *)call->args[row->status];
    if (status && *status != row->done_status)
        return;
    uint64_t handle = call->args[row->event];
    ag_slot *event = handle ? ag_slot_find(ledger, KIND_EVENT, handle) : NULL;
    bool is_for_later = call->stream_flags & AG_IN_MODEL && row->op <= AG_OP_RESET;
    if (!is_for_later)
        ag_note_op(call, row->op, ag_stream_of(call), handle, event);
    else if (event)
        ag_slot_flag(event, AG_EXTERNAL, 0);
    if (event && ledger->early_wait_count)
        meet_early_waits(call, event);
}

/* The earlier op on a latching event that `call` may overtake, or NULL. A wait must not meet the
 * signal of an older record, a reset must follow every wait, and a record must follow the reset,
 * or without one the waits. */
static const ag_stream_op *find_race(const ag_call *call, const ag_slot *event) {
    ag_ledger *ledger = call->thread->ledger;
    ag_header *header = ledger->header;
    uint32_t now = (uint32_t)header->stream_op_count, start = event->last_record;
    uint64_t stream = ag_stream_of(call);
    if (now - start > AG_MAX_STREAM_OPS || op_at(header, start)->op != AG_OP_RECORD)
        return NULL;
    if (call->row->op == AG_OP_WAIT) {
        bool races = event->flags & AG_RERECORDED && !comes_before(ledger, start, stream);
        return races ? op_at(header, start) : NULL;
    }
    enum ag_op rival = event->flags & AG_RECORDED ? AG_OP_WAIT : AG_OP_RESET;
    if (rival == call->row->op)
        return NULL;
    /* What is queued behind a blocked wait runs after the record that ends it. */
    const ag_early_wait *blocked = next_early_wait(ledger, event, NULL);
    if (blocked && call->row->op == AG_OP_RECORD)
        now = blocked->position - start - 1 < now - start ? blocked->position : start + 1;
    int checked = 0;
    for (uint32_t at = now - 1; at != start && checked < MOST_WAITS_CHECKED; at--) {
        const ag_stream_op *op = op_at(header, at);
        if (op->event == event->handle && op->op == rival) {
            checked++;
            if (!comes_before(ledger, at, stream))
                return op;
        }
    }
    return NULL;
}

static ag_ending latest_reset(ag_header *header, const ag_slot *event) {
    uint32_t now = (uint32_t)header->stream_op_count;
    for (uint32_t age = 1; age <= AG_MAX_STREAM_OPS && age < now - event->last_record; age++) {
        const ag_stream_op *op = op_at(header, now - age);
        if (op->op == AG_OP_RESET && op->event == event->handle)
            return (ag_ending){op->function, op->stack};
    }
    return (ag_ending){0};
}

void ag_check_order(ag_call *call) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    if (row->op > AG_OP_RESET || call->args[row->flags] & WAIT_EXTERNAL ||
        call->stream_flags & AG_IN_MODEL)
        return;
    const ag_slot *event = ag_slot_find(ledger, KIND_EVENT, call->args[row->event]);
    if (!event || event->flags & (AG_EXTERNAL | AG_BORROWED) || ag_slot_is_canns(ledger, event))
        return;
    if (row->op == AG_OP_WAIT && !(event->flags & AG_RECORDED)) {
        call->suspicion =
            ag_find(call, AG_WAIT_WITHOUT_RECORD, event->site, latest_reset(ledger->header, event));
    } else if (event->flags & AG_LATCHING || row->op == AG_OP_RESET) {
        const ag_stream_op *rival = find_race(call, event);
        if (rival && !is_held_back(ledger, ag_stream_of(call)))
            ag_find(call, AG_EARLY_EVENT_REUSE, event->site,
                    (ag_ending){rival->function, rival->stack});
    }
}
