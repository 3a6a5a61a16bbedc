/* The calls that rule out `clean`, by name, and with what a gate needs to know its own. */
#include "watch.h"

/* The latest are kept, as those are an open gate's. The gap's own detail keeps the first. */
static ag_blind_call *entry_for(ag_header *header, uint32_t name, uint32_t gate) {
    ag_blind_call *stalest = header->blind_calls;
    for (ag_blind_call *entry = stalest; entry < header->blind_calls + AG_MAX_BLIND_CALLS;
         entry++) {
        if (entry->name == name && entry->gate == gate)
            return entry;
        if (entry->serial < stalest->serial)
            stalest = entry;
    }
    store_relaxed(&stalest->serial, 0);
    fence(__ATOMIC_RELEASE);
    return stalest;
}

void ag_note_blind_call(ag_thread *thread, enum ag_gap gap, const char *function) {
    ag_ledger *ledger = thread->ledger;
    ag_header *header = ledger->header;
    uint32_t gate = (uint32_t)((thread->call ? thread->call->scope : thread->scope) >> 32);
    uint32_t name = ag_intern_text(ledger, function);
    ag_gap(ledger, gap, function);
    ag_blind_call *entry = entry_for(header, name, gate);
    entry->gap = gap;
    entry->gate = gate;
    entry->name = name;
    store_release(&entry->serial, header->serial + 1);
    store_release(&header->serial, header->serial + 1);
}

void ag_simulator_refusal(const char *function) {
    ag_thread *thread = ag_thread_get();
    if (!thread)
        return;
    ag_lock(thread->ledger);
    ag_note_blind_call(thread, AG_GAP_REFUSED_CALLS, function);
    ag_unlock(thread->ledger);
}
