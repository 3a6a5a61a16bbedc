/* Who held what when a request failed. Not misuse: programs recover from it. */
#include "watch.h"

int ag_resource_behind(int code, int function) {
    switch (code) {
    case ACL_OUT_OF_EVENTS:
        return AG_EVENTS;
    case ACL_OUT_OF_STREAMS:
    case ACL_OUT_OF_QUEUES:
        return AG_STREAMS;
    case ACL_OUT_OF_NOTIFIES:
        return AG_NOTIFIES;
    case ACL_OUT_OF_MODELS:
        return AG_MODELS;
    case ACL_BAD_ALLOC:
    case ACL_OUT_OF_MEMORY:
    case ACL_DEVICE_OOM:
    case ACL_GE_OUT_OF_MEMORY:
        return ag_kinds[ag_rows[function].kind].takes == AG_HOST_MEMORY ? AG_HOST_MEMORY
                                                                        : AG_DEVICE_MEMORY;
    default:
        return 0;
    }
}

int ag_shortage_code(const ag_row *row) {
    bool is_record = row->action == AG_ORDER && row->op == AG_OP_RECORD && row->event;
    switch (is_record ? AG_EVENTS : ag_kinds[row->kind].takes) {
    case AG_STREAMS:
        return ACL_OUT_OF_STREAMS;
    case AG_EVENTS:
        return ACL_OUT_OF_EVENTS;
    case AG_NOTIFIES:
        return ACL_OUT_OF_NOTIFIES;
    default:
        return ACL_OUT_OF_MEMORY;
    }
}

static ag_kind first_kind_that_takes(int resource) {
    ag_kind kind = KIND_NONE;
    while (!(ag_kinds[kind].takes & resource))
        kind++;
    return kind;
}

static void insert_holder(ag_holder holders[AG_MAX_HOLDERS], ag_holder holder) {
    for (int at = 0; at < AG_MAX_HOLDERS; at++) {
        ag_holder here = holders[at];
        if (holder.bytes > here.bytes ||
            (holder.bytes == here.bytes && holder.count > here.count)) {
            holders[at] = holder;
            holder = here;
        }
    }
}

/* The oldest of those that matter least: a shortage that is over, else one with this `code`.
 * So retries for memory do not push out a want of streams that still stands. */
static ag_shortage *entry_for(ag_header *header, int code) {
    if (header->shortage_count < AG_MAX_SHORTAGES)
        return &header->shortages[header->shortage_count];
    ag_shortage *least = NULL;
    int least_weight = 0;
    for (ag_shortage *entry = header->shortages; entry < header->shortages + AG_MAX_SHORTAGES;
         entry++) {
        int weight = entry->recovered ? 0 : entry->code == code ? 1 : 2;
        if (!least || weight < least_weight ||
            (weight == least_weight && entry->time_ns < least->time_ns)) {
            least = entry;
            least_weight = weight;
        }
    }
    return least;
}

COLD void ag_note_shortage(const ag_call *call, int code) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    int resource = ag_resource_behind(code, call->function);
    if (!resource || call->is_nested) /* The outer call will fail too, if it matters. */
        return;
    int device = ag_device_of(call);
    ag_kind kind = row->kind ? row->kind : first_kind_that_takes(resource);
    ag_site_key key = {call->stack, (uint32_t)call->scope, call->function,
                       kind,        (int16_t)device,       call->by_cann};
    ag_shortage shortage = {.time_ns = clock_ns(CLOCK_REALTIME),
                            .code = code,
                            .request = {1, call->args[row->bytes], ag_site_id(ledger, key)}};
    for (uint32_t id = ledger->sites; id;) {
        const ag_site *site = ag_content(ledger, id);
        bool competes =
            site->key.device == device || !(ag_kinds[site->key.kind].traits & ON_DEVICE);
        if (ag_kinds[site->key.kind].takes & resource && competes)
            insert_holder(shortage.holders, (ag_holder){site->usage.count, site->usage.bytes, id});
        id = site->next;
    }
    ag_header *header = ledger->header;
    *entry_for(header, code) = shortage;
    store_release(&header->shortage_count, header->shortage_count + 1);
    ledger->is_short = true;
}

/* A record or a launch can run short too, and only its own success shows that it now works. */
static bool puts_right(const ag_call *call, ag_site_key failed) {
    const ag_row *row = call->row;
    bool both_acquire = row->action == AG_ACQUIRE && ag_rows[failed.function].action == AG_ACQUIRE;
    if (both_acquire ? row->kind != failed.kind : call->function != failed.function)
        return false;
    return !(ag_kinds[failed.kind].traits & ON_DEVICE) || ag_device_of(call) == failed.device;
}

COLD void ag_note_recovery(const ag_call *call) {
    ag_ledger *ledger = call->thread->ledger;
    ledger->is_short = false;
    for (int at = 0; at < AG_MAX_SHORTAGES; at++) {
        ag_shortage *shortage = &ledger->header->shortages[at];
        if (!shortage->request.site || shortage->recovered)
            continue;
        const ag_site *site = ag_content(ledger, shortage->request.site);
        if (puts_right(call, site->key))
            store_release(&shortage->recovered, 1);
        else
            ledger->is_short = true;
    }
}
