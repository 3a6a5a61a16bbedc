/* Failures that a test has asked for. */
#include "watch.h"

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

COLD int ag_fault_due(ag_fault *fault, ag_function function) {
    const ag_row *row = &ag_rows[function];
    bool counts = fault->function
                      ? fault->function == (int)function
                      : row->action == AG_ACQUIRE && (!fault->kind || fault->kind == row->kind);
    if (!counts || fault->after-- != 0)
        return 0;
    store_relaxed(&fault->fired, (int)function);
    return fault->code ? fault->code : ag_shortage_code(row);
}
