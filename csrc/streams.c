/* What a call means for its stream, apart from the order of its work. */
#include "watch.h"

void ag_resolve_stream(ag_call *call) {
    call->stream = call->args[call->row->stream];
    const ag_slot *slot =
        call->stream ? ag_slot_find(call->thread->ledger, KIND_STREAM, call->stream) : NULL;
    if (!slot)
        return;
    call->stream_flags = slot->flags;
    if (slot->flags & AG_DEFAULT_STREAM)
        call->stream = slot->context;
}

COLD void ag_flag_stream(const ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    if ((call->row->sets | call->row->clears) & AG_IN_BRANCH)
        store_relaxed(&ledger->has_captured, true);
    ag_slot *slot = ag_slot_find(ledger, KIND_STREAM, call->stream);
    if (slot)
        ag_slot_flag(slot, call->row->sets, call->row->clears);
}

COLD void ag_name_default_stream(const ag_call *call, uint64_t handle) {
    ag_ledger *ledger = call->thread->ledger;
    uint64_t context = call->thread->context;
    ag_slot *known = ag_slot_find(ledger, KIND_STREAM, handle);
    if (!handle || (known && known->flags & AG_DEFAULT_STREAM && known->context == context))
        return;
    if (known && known->flags & AG_BORROWED) /* Then guards hold it under this name. */
        return;
    ag_remembered *former_owner = ag_recall(ledger, KIND_STREAM, handle);
    if (former_owner)
        former_owner->kind = KIND_NONE;
    if (!ag_slot_find(ledger, KIND_STREAM, context))
        ag_track(call, KIND_STREAM, context, 0, AG_BORROWED);
    ag_track(call, KIND_STREAM, handle, 0, AG_BORROWED | AG_DEFAULT_STREAM);
}

NOINLINE void ag_end_stream(const ag_call *call, uint64_t stream) {
    ag_ledger *ledger = call->thread->ledger;
    ag_note_op(call, AG_OP_STREAM_DONE, stream, 0, NULL);
    for (ag_slot *slot; (slot = ag_slot_find(ledger, KIND_SUBSCRIPTION, stream));)
        ag_slot_remove(ledger, slot);
}
