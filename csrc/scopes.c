/* What gates and labels need from the core. */
#include "interpose.h"
#include "watch.h"

enum { MOST_LIVE_TAGS = 4096, REFUSAL_BYTES = 256 };

uint64_t ag_hold(uint32_t id) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return 0;
    ag_change_holds(ledger, id, 1);
    return ag_hold_on(ledger, id);
}

void ag_let_go(uint64_t hold) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (ledger && hold == ag_hold_on(ledger, (uint32_t)hold))
        ag_change_holds(ledger, (uint32_t)hold, -1);
}

uint64_t ag_tag(const char *text, size_t size) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return 0;
    ag_lock(ledger);
    ag_sweep_if_due(ledger);
    ag_unlock(ledger);
    return ag_hold_on(ledger, ag_intern_held(ledger, AG_TEXT, text, size));
}

bool ag_has_room_for_label(void) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return true;
    pthread_mutex_lock(&ledger->names_lock);
    bool has_room = ledger->live_tags <= MOST_LIVE_TAGS;
    if (!has_room) /* Only a sweep counts them again. */
        ledger->bytes_until_sweep -= REFUSAL_BYTES;
    pthread_mutex_unlock(&ledger->names_lock);
    return has_room;
}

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
