/* Notes of the usual lease of an event: one record, one wait, and a close. They spare it the pool's
 * Python, which collects them in bulk, or at once when a lease does anything else. */
#include <stdlib.h>

#include "guard.h"

/* The newest is the likeliest. NULL once Python has collected it. */
static ag_lease *lease_of(const ag_ledger *ledger, uint64_t token) {
    for (size_t at = ledger->leases.count; at--;)
        if (ledger->leases.notes[at].token == token)
            return &ledger->leases.notes[at];
    return NULL;
}

static bool has_room(ag_ledger *ledger) {
    if (ledger->leases.count < ledger->leases.capacity)
        return true;
    size_t capacity = 2 * ledger->leases.capacity + 64;
    ag_lease *notes = realloc(ledger->leases.notes, capacity * sizeof *notes);
    if (notes) {
        ledger->leases.notes = notes;
        ledger->leases.capacity = capacity;
    }
    return notes != NULL;
}

/* Put a handle down to another site, under a new token. */
static int64_t transfer(ag_ledger *ledger, ag_slot *old, uint32_t site, uint32_t gate,
                        unsigned flags) {
    unsigned ended = AG_OUTCOME | AG_CLOSING | AG_AWAITABLE | AG_LENT;
    ag_slot entry = {.handle = old->handle,
                     .context = old->context,
                     .site = site,
                     .gate = gate,
                     .flags = (old->flags & ~ended) | flags,
                     .kind = old->kind,
                     .device = old->device,
                     .last_record = old->last_record};
    ag_slot_remove(ledger, old);
    const ag_slot *slot = ag_slot_add(ledger, &entry);
    return slot ? (int64_t)ag_token(ledger, slot) : -AG_NO_ROOM;
}

int64_t ag_guard_transfer(uint64_t token, uint64_t scope, uint64_t pool) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return -AG_NO_ROOM;
    ag_ledger *ledger = thread->ledger;
    uint32_t stack = ag_stack(thread, NULL);
    ag_lock(ledger);
    ag_slot *old = ag_token_slot(ledger, token);
    int64_t result = !old ? -AG_CLOSED : old->pins ? -AG_BUSY : has_room(ledger) ? 0 : -AG_NO_ROOM;
    if (!result) {
        uint32_t home = old->site;
        uint16_t function = home ? ((ag_site *)ag_content(ledger, home))->key.function : 0;
        ag_site_key site = {stack, (uint32_t)scope, function, old->kind, old->device, false};
        result = transfer(ledger, old, ag_site_of(thread, site), (uint32_t)(scope >> 32),
                          pool ? AG_LENT : 0);
        if (pool && result > 0)
            ledger->leases.notes[ledger->leases.count++] =
                (ag_lease){.token = (uint64_t)result, .pool = pool, .home = home};
    }
    ag_unlock(ledger);
    return result;
}

int ag_lease_note(ag_ledger *ledger, uint64_t token, uint64_t producer, uint64_t waiter) {
    ag_lease *lease = lease_of(ledger, token);
    if (!lease || (producer ? lease->producer : lease->waiter))
        return AG_UNUSUAL;
    lease->producer |= producer;
    lease->waiter |= waiter;
    return 0;
}

int ag_lease_end(ag_ledger *ledger, ag_slot *slot) {
    ag_lease *lease = lease_of(ledger, ag_token(ledger, slot));
    if (!lease || !lease->waiter)
        return AG_BUSY;
    /* The slot that this frees is the room for the new one. */
    lease->token = (uint64_t)transfer(ledger, slot, lease->home, 0, 0);
    lease->producer = 0;
    return 0;
}

size_t ag_guard_collect(uint64_t pool, uint64_t *words, size_t capacity) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return 0;
    size_t count = 0, left = 0;
    ag_lock(ledger);
    for (size_t at = 0; at < ledger->leases.count; at++) {
        const ag_lease lease = ledger->leases.notes[at];
        if (lease.pool != pool || count + 3 > capacity) {
            ledger->leases.notes[left++] = lease;
            continue;
        }
        words[count++] = lease.token;
        words[count++] = lease.producer;
        words[count++] = lease.waiter;
    }
    ledger->leases.count = left;
    ag_unlock(ledger);
    return count;
}
