/* Who held what when a request failed. Not misuse: programs recover from it. */
#include "watch.h"

/* A bit for each kind whose holders may be to blame for `code`; none if nothing ran out. */
static uint32_t kinds_behind(int code, ag_kind requested) {
    switch (code) {
    case ACL_OUT_OF_EVENTS:
        return 1u << KIND_EVENT | 1u << KIND_GRAPH;
    case ACL_OUT_OF_STREAMS:
    case ACL_OUT_OF_QUEUES:
        return 1u << KIND_STREAM | 1u << KIND_CONTEXT | 1u << KIND_GRAPH;
    case ACL_OUT_OF_NOTIFIES:
        return 1u << KIND_NOTIFY | 1u << KIND_COUNTING_NOTIFY | 1u << KIND_GRAPH;
    case ACL_OUT_OF_MODELS:
        return 1u << KIND_MODEL | 1u << KIND_GRAPH;
    case ACL_BAD_ALLOC:
    case ACL_OUT_OF_MEMORY:
    case ACL_DEVICE_OOM:
    case ACL_GE_OUT_OF_MEMORY:
        if (requested == KIND_HOST_MEMORY || requested == KIND_REGISTERED_MEMORY)
            return 1u << KIND_HOST_MEMORY | 1u << KIND_REGISTERED_MEMORY;
        return 1u << KIND_DEVICE_MEMORY | 1u << KIND_PHYSICAL_MEMORY | 1u << KIND_DVPP_MEMORY |
               1u << KIND_MODEL;
    default:
        return 0;
    }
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

void ag_note_shortage(const ag_call *call, int code) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    uint32_t kinds = kinds_behind(code, row->kind);
    if (!kinds || call->is_nested) /* The outer call will fail too, if it matters. */
        return;
    int device = ag_device_of(call);
    ag_kind kind = row->kind ? row->kind : (ag_kind)__builtin_ctz(kinds);
    ag_site_key key = {call->stack, (uint32_t)call->scope, call->function,
                       kind,        (int16_t)device,       call->by_cann};
    ag_shortage shortage = {.time_ns = clock_ns(CLOCK_REALTIME),
                            .code = code,
                            .request = {1, call->args[row->bytes], ag_site_id(ledger, key)}};
    for (uint32_t id = ledger->sites; id;) {
        const ag_site *site = ag_content(ledger, id);
        bool competes = site->key.device == device || !(ag_traits[site->key.kind] & ON_DEVICE);
        if (kinds & 1u << site->key.kind && competes)
            insert_holder(shortage.holders, (ag_holder){site->usage.count, site->usage.bytes, id});
        id = site->next;
    }
    ag_header *header = ledger->header;
    header->shortages[header->shortage_count % AG_MAX_SHORTAGES] = shortage;
    store_release(&header->shortage_count, header->shortage_count + 1);
    ledger->is_short = true;
}

/* A record or a launch can run short too, and only its own success shows that it now works. */
static bool puts_right(const ag_call *call, ag_site_key failed) {
    const ag_row *row = call->row;
    bool both_acquire = row->action == AG_ACQUIRE && ag_rows[failed.function].action == AG_ACQUIRE;
    if (both_acquire ? row->kind != failed.kind : call->function != failed.function)
        return false;
    return !(ag_traits[failed.kind] & ON_DEVICE) || ag_device_of(call) == failed.device;
}

void ag_note_recovery(const ag_call *call) {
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
