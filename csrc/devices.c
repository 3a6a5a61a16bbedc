/* Devices and contexts: who refers to them, and what goes with them when they end. */
#include <stdio.h>

#include "watch.h"

enum { HBM_MEMORY = 1 };

static ag_device *device_at(const ag_ledger *ledger, int index) {
    return index >= 0 && index < AG_MAX_DEVICES ? &ledger->header->devices[index] : NULL;
}

/* 1 if the device's default context is alive, 0 if not, or AG_UNKNOWN. */
static int ask_default_state(int device) {
    int32_t is_active;
    if (ag_ask(FN_aclrtGetPrimaryCtxState, (ag_word)device, 0, (ag_word)&is_active))
        return AG_UNKNOWN;
    return is_active != 0;
}

static bool is_unaccounted_for(const ag_thread *thread, const ag_device *device) {
    const ag_ledger *ledger = thread->ledger;
    return !device->set_count && !ledger->device_calls.in_flight &&
           !ag_slot_find(ledger, KIND_CONTEXT, thread->context);
}

/* With aclInit's defaultDevice, the runtime sets the device by itself for a thread that has none.
 * After a late attach, the thread's context may as well be an explicit one. */
static void count_unseen_reference(ag_thread *thread) {
    ag_ledger *ledger = thread->ledger;
    ag_device *device = device_at(ledger, thread->device);
    if (!device || ag_attached_late(ledger))
        return;
    ag_lock(ledger);
    bool is_unseen = is_unaccounted_for(thread, device);
    ag_unlock(ledger);
    if (!is_unseen || !ask_default_state(thread->device))
        return;
    ag_lock(ledger);
    if (is_unaccounted_for(thread, device)) {
        device->set_count = 1;
        device->default_context = thread->context;
        ag_ledger_note_use(ledger);
    }
    ag_unlock(ledger);
}

/* Neither question logs an error, sets the last error or opens a device. With no context, CANN 9
 * answers with an error and earlier ones with NULL. Either may still name a context that another
 * thread has ended, and only aclrtGetDevice notices. */
void ag_learn_context(ag_thread *thread) {
    uint64_t context = 0, epoch = load_relaxed(&thread->ledger->context_epoch);
    ag_ask(FN_aclrtGetCurrentContext, (ag_word)&context, 0, 0);
    if (context && context == thread->context && epoch == thread->context_epoch)
        return;
    int32_t device = 0;
    if (!context || ag_ask(FN_aclrtGetDevice, (ag_word)&device, 0, 0)) {
        thread->context_epoch = 0;
        return;
    }
    if (epoch != thread->context_epoch)
        ag_learn_generation();
    thread->context = context;
    thread->context_epoch = epoch;
    thread->device = device_at(thread->ledger, device) ? device : AG_NO_DEVICE;
    if (device >= AG_MAX_DEVICES)
        ag_note_gap(thread->ledger, AG_GAP_MANY_DEVICES);
    count_unseen_reference(thread);
}

bool ag_has_context(ag_thread *thread) {
    ag_ledger *ledger = thread->ledger;
    if (thread->context_epoch == ledger->context_epoch)
        return true;
    const ag_device *device = device_at(ledger, thread->device);
    bool alive = (device && device->set_count && device->default_context == thread->context) ||
                 ag_slot_find(ledger, KIND_CONTEXT, thread->context);
    if (alive)
        thread->context_epoch = ledger->context_epoch;
    return alive;
}

/* A figure that the runtime once refused is not asked for again, as each refusal is logged. */
static void sample(ag_function function, int64_t *figure, int64_t *total) {
    static bool refused[FN_COUNT];
    uint64_t first = UINT32_MAX, second = 0;
    if (load_relaxed(&refused[function]) || !ag_target(function))
        return;
    if (total ? ag_ask(function, HBM_MEMORY, (ag_word)&first, (ag_word)&second)
              : ag_ask(function, (ag_word)&first, 0, 0)) {
        store_relaxed(&refused[function], true);
    } else if (total ? second : first != UINT32_MAX) {
        store_relaxed(figure, (int64_t)first);
        if (total)
            store_relaxed(total, (int64_t)second);
    }
}

COLD static void sample_now(ag_ledger *ledger, ag_device *device) {
    if (!load_relaxed(&device->used)) {
        const char *(*get_name)(void) = (const char *(*)(void))ag_entry[FN_aclrtGetSocName];
        const char *chip = get_name ? get_name() : NULL;
        ag_lock(ledger);
        snprintf(ledger->header->chip, sizeof ledger->header->chip, "%s", chip ? chip : "");
        ledger->header->is_simulated = load_relaxed(&ag_entry[FN_aclsimSettings]) != NULL;
        ag_unlock(ledger);
        for (int64_t *figure = &device->free_bytes; figure <= &device->torch_reserved; figure++)
            store_relaxed(figure, AG_UNKNOWN);
        store_release(&device->used, 1);
    }
    sample(FN_aclrtGetMemInfo, &device->free_bytes, &device->total_bytes);
    sample(FN_aclrtGetStreamAvailableNum, &device->free_streams, NULL);
    sample(FN_aclrtGetEventAvailNum, &device->free_events, NULL);
}

void ag_sample_device(ag_thread *thread) {
    ag_device *device = device_at(thread->ledger, thread->device);
    int64_t now = thread->record->started_ns;
    if (device && (uint64_t)(now - load_relaxed(&device->sampled_ns) + NS_PER_SECOND) >
                      2 * (uint64_t)NS_PER_SECOND) {
        store_relaxed(&device->sampled_ns, now);
        sample_now(thread->ledger, device);
    }
}

/* Pinned memory may or may not outlive its device. Other code is free to release it, but a guard
 * will not take the risk. */
static bool goes_with(const ag_call *call, const ag_slot *slot) {
    unsigned traits = ag_kinds[slot->kind].traits;
    if (slot->flags & (AG_RECLAIMED | AG_RELEASING) || slot->kind == KIND_CONTEXT)
        return false;
    if (call->ends_device && slot->device == call->device &&
        (traits & ON_DEVICE || slot->flags & (AG_GUARDED | AG_BORROWED)))
        return true;
    return traits & IN_CONTEXT && slot->context == call->context;
}

static void mark_for_sweep(ag_call *call, ag_device *device) {
    ag_ledger *ledger = call->thread->ledger;
    call->ends_context = true;
    call->ends_device = device && !device->set_count && !device->contexts;
    for (ag_slot *slot = ag_slot_newest(ledger); slot; slot = ag_slot_older(ledger, slot))
        if (goes_with(call, slot))
            ag_slot_flag(slot, AG_RESETTING, 0);
}

static bool may_survive(const ag_ledger *ledger, const ag_slot *slot) {
    const ag_site *site = slot->site ? ag_content(ledger, slot->site) : NULL;
    return site && ag_rows[site->key.function].may_survive && !(slot->flags & AG_BORROWED);
}

static void sweep(const ag_call *call, bool has_ended) {
    ag_ledger *ledger = call->thread->ledger;
    for (ag_slot *slot = ag_slot_newest(ledger), *older; slot; slot = older) {
        older = ag_slot_older(ledger, slot);
        if (slot->flags & AG_RESETTING && goes_with(call, slot)) {
            ag_slot_flag(slot, 0, AG_RESETTING);
            unsigned traits = ag_kinds[slot->kind].traits;
            /* A guard that was closed is no leak, though a failed kernel kept it from releasing. */
            if (has_ended &&
                (traits & OPTIONAL || (traits & ON_DEVICE && slot->flags & AG_STUCK))) {
                ag_slot_remove(ledger, slot);
            } else if (has_ended && may_survive(ledger, slot)) { /* Its release will tell. */
                ag_remember(ledger, slot, ag_ending_of(call));
                ag_slot_flag(slot, AG_REVOKED, AG_GUARDED);
                slot->context = 0;
            } else if (has_ended && (traits & ON_DEVICE || slot->flags & AG_BORROWED)) {
                if (!(slot->flags & AG_BORROWED))
                    ag_remember(ledger, slot, ag_ending_of(call));
                ag_slot_reclaim(ledger, slot);
            } else if (has_ended && slot->kind == KIND_HOST_MEMORY) {
                ag_slot_flag(slot, AG_REVOKED, AG_GUARDED);
            }
        } else if (has_ended && slot->context == call->context && slot->kind != KIND_CONTEXT) {
            slot->context = 0; /* It outlives its context. */
        }
    }
    if (has_ended) {
        ledger->context_ending = ag_ending_of(call);
        store_relaxed(&ledger->context_epoch, ledger->context_epoch + 1);
        ag_note_op(call, AG_OP_CONTEXT_DONE, 0, 0, NULL);
    }
}

/* References are counted before the call, so that of two racing resets only one is the last. */
COLD void ag_devices_before(ag_call *call) {
    const ag_row *row = call->row;
    ag_ledger *ledger = call->thread->ledger;
    ledger->device_calls.begun++;
    call->turn = ledger->device_calls.in_flight++ ? 0 : ledger->device_calls.begun;
    call->default_state = AG_UNKNOWN;
    call->device = call->slot ? call->slot->device : (int32_t)call->args[row->device];
    ag_device *device = device_at(ledger, call->device);
    if (row->action == AG_RELEASE) {
        call->context = call->args[row->handle];
        if (call->slot && device)
            device->contexts--;
        mark_for_sweep(call, call->slot ? device : NULL);
    } else if (device && row->action == AG_SET_DEVICE) {
        device->set_count++;
    } else if (device && row->action == AG_ACQUIRE) {
        device->contexts++;
    } else if (device && row->action == AG_RESET_DEVICE) {
        call->context = device->default_context;
        bool takes_all = row->forced || !ag_runtime_has(AG_COUNTED_RESETS);
        call->references = takes_all || !device->set_count ? device->set_count : 1;
        device->set_count -= call->references;
        if (!device->set_count)
            mark_for_sweep(call, device);
    }
}

static void undo_count(const ag_call *call, ag_device *device) {
    enum ag_action action = call->row->action;
    if (action == AG_SET_DEVICE && device->set_count)
        device->set_count--;
    else if (action == AG_RESET_DEVICE)
        device->set_count += call->references;
    else if (action == AG_ACQUIRE)
        device->contexts--;
    else if (action == AG_RELEASE && call->slot)
        device->contexts++;
}

COLD void ag_devices_ask(ag_call *call) {
    if (call->row->action == AG_RESET_DEVICE || call->slot)
        call->default_state = ask_default_state(call->device);
}

/* There may be references that we never saw taken or given up, so the runtime's word counts. It is
 * out of date if another thread has opened or closed a device meanwhile. */
static void correct_count(ag_call *call, ag_device *device) {
    if (call->default_state == AG_UNKNOWN || call->default_state == (device->set_count > 0) ||
        call->turn != call->thread->ledger->device_calls.begun)
        return;
    bool is_reset = call->row->action == AG_RESET_DEVICE;
    if (!is_reset && !call->default_state)
        return;
    if (call->ends_context)
        sweep(call, false);
    call->ends_context = false;
    device->set_count = (uint32_t)call->default_state;
    if (!is_reset || !device->set_count)
        mark_for_sweep(call, device);
}

COLD void ag_devices_after(ag_call *call, bool succeeded) {
    const ag_row *row = call->row;
    ag_thread *thread = call->thread;
    ag_ledger *ledger = thread->ledger;
    ag_device *device = device_at(ledger, call->device);

    ledger->device_calls.in_flight--;
    if (device)
        correct_count(call, device);
    if (call->ends_context)
        sweep(call, succeeded);
    if (!succeeded) {
        if (device)
            undo_count(call, device);
    } else if (row->action == AG_SET_DEVICE || row->action == AG_ACQUIRE) {
        if (device && row->action == AG_SET_DEVICE)
            device->default_context = thread->context;
        ledger->last_binding.function = call->function;
        ledger->last_binding.stack = call->stack;
        ledger->last_binding.thread = thread->record->id;
    }
    ag_ledger_note_use(ledger);
}
