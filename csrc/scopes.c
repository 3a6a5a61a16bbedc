/* What gates, labels and injected faults need from the core. */
#include "interpose.h"
#include "watch.h"

uint32_t ag_tag(const char *text, size_t size) {
    ag_ledger *ledger = ag_ledger_get();
    return ledger ? ag_intern(ledger, text, size, 0) : 0;
}

void ag_set_thread_scope(uint64_t scope) {
    ag_thread *thread = ag_thread_get();
    if (thread)
        thread->scope = scope;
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

bool ag_fault_set(int kind, int function, int64_t after, int code) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return false;
    ag_lock(ledger);
    bool was_free = !ledger->fault.is_set;
    if (was_free)
        ledger->fault = (ag_fault){true, kind, function, after, code, FN_NONE};
    ag_unlock(ledger);
    return was_free;
}

int ag_fault_fired(void) {
    ag_ledger *ledger = ag_ledger_if_any();
    return ledger ? load_relaxed(&ledger->fault.fired) : FN_NONE;
}

void ag_fault_clear(void) {
    ag_ledger *ledger = ag_ledger_if_any();
    if (!ledger)
        return;
    ag_lock(ledger);
    ledger->fault.is_set = false;
    store_relaxed(&ledger->fault.fired, FN_NONE);
    ag_unlock(ledger);
}

int ag_fault_due(ag_fault *fault, ag_function function) {
    const ag_row *row = &ag_rows[function];
    bool counts = fault->function
                      ? fault->function == (int)function
                      : row->action == AG_ACQUIRE && (!fault->kind || fault->kind == row->kind);
    if (!counts || fault->after-- != 0)
        return 0;
    store_relaxed(&fault->fired, (int)function);
    return fault->code ? fault->code : ag_shortage_code(row);
}
