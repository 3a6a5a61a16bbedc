/* The table of findings, which the checks and the simulator write. */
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
