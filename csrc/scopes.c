/* What gates and labels need from the core. */
#include "interpose.h"
#include "watch.h"

void ag_set_thread_scope(uint64_t scope) {
    ag_thread *thread = ag_thread_get();
    if (thread)
        store_relaxed(&thread->scope, scope);
}

uint64_t ag_gate_open(void) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return 0;
    ag_lock(ledger);
    uint64_t serial = ledger->latest_gate = ledger->header->serial;
    ag_unlock(ledger);
    return serial;
}

bool ag_anything_since(uint64_t serial) {
    ag_check_hooks();
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return true;
    ag_lock(ledger);
    const ag_slot *newest = ag_slot_newest(ledger);
    bool anything = (newest && newest->serial > serial) || ledger->header->last_finding > serial;
    ag_unlock(ledger);
    return anything || load_relaxed(&ledger->header->gaps);
}

void ag_reset_peaks(void) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return;
    ag_lock(ledger);
    for (ag_usage *usage = ledger->header->usage; usage < ledger->header->usage + KIND_COUNT;
         usage++) {
        usage->peak_count = usage->count;
        usage->peak_bytes = usage->bytes;
    }
    ag_unlock(ledger);
}

void ag_step(void) {
    ag_ledger *ledger = ag_ledger_get();
    if (ledger)
        __atomic_fetch_add(&ledger->header->step, 1, __ATOMIC_RELAXED);
}
