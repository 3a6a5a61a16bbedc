/* What the files of the guards' interface give each other. */
#pragma once

#include "watch.h"

/* Make a call for a guard, which has set `call->thread`, `scope` and `stack`. Enter with the lock
 * held; it is released on return. Returns the runtime's result, or AG_MISSING. */
ag_word ag_guard_invoke(ag_call *call, ag_function function, const ag_word *args);

enum { MOST_PINS = 3 };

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
    NOTING,   /* The same, and if the event is lent, that goes into its notes. */
    WAITING,  /* Also allowed on a closing handle, as closing has to wait too. */
    PEEKING,  /* The same, and over at once, so not worth a stack. */
} operation_mode;

/* Pin the tokens that are not 0, and bind the context of the first. On failure nothing is left to
 * end. */
int ag_operation_begin(operation *op, const uint64_t tokens[MOST_PINS], operation_mode mode);
int ag_operation_invoke(const operation *op, ag_function function, const ag_word *args);
void ag_operation_end(operation *op);

/* The calling thread's context by the runtime's own word, or 0. */
static inline uint64_t ag_guard_current(void) {
    uint64_t context = 0;
    ag_ask(FN_aclrtGetCurrentContext, (ag_word)&context, 0, 0);
    return context;
}

/* Make `wanted` the thread's context, unless it is 0. Returns a status, and in `restore` the
 * context to put back afterwards, if any. */
int ag_guard_bind(ag_thread *thread, uint64_t wanted, uint64_t *restore);
void ag_guard_unbind(ag_thread *thread, uint64_t restore);

/* The context to use a slot's handle under. Needs the lock. */
static inline uint64_t ag_guard_context(const ag_ledger *ledger, const ag_slot *slot) {
    if (slot->context || slot->device == AG_NO_DEVICE)
        return slot->context;
    const ag_device *device = &ledger->header->devices[slot->device];
    return device->set_count ? device->default_context : 0;
}

/* Note a lease's record or wait, unless that is AG_UNUSUAL. Needs the lock. */
int ag_lease_note(ag_ledger *ledger, uint64_t token, uint64_t producer, uint64_t waiter);
/* Give a usual lease back to its pool. Any other is AG_BUSY. Needs the lock. */
int ag_lease_end(ag_ledger *ledger, ag_slot *slot);
