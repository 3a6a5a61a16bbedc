/* What the two halves of the guards' interface share. */
#pragma once

#include "watch.h"

/* Make a call for a guard, which has set `call->thread`, `scope` and `stack`. Enter with the lock
 * held; it is released on return. Returns the runtime's result, or AG_MISSING. */
ag_word ag_guard_invoke(ag_call *call, ag_function function, const ag_word *args);

/* ag_guard_acquire, in the thread's own context. */
int64_t ag_guard_acquire_here(int function, uint64_t a, uint64_t b, uint64_t scope);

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
