/* The table of findings, which the checks and the simulator write. */
#include "watch.h"

enum { FAMILIES = 1024 };

static ag_finding *find_entry(ag_header *header, const ag_finding_key *key) {
    for (ag_finding *entry = header->findings; entry < header->findings + header->finding_count;
         entry++)
        if (entry->count && memcmp(&entry->key, key, sizeof *key) == 0)
            return entry;
    return NULL;
}

/* The innermost Python frame, or if there is none the innermost of all. */
static uint32_t line_of(const ag_ledger *ledger, uint32_t stack) {
    if (!ag_is_name(ledger, stack))
        return 0;
    const uint32_t *ids = ag_content(ledger, stack);
    for (size_t at = 0; at < ((const ag_name *)ids - 1)->size / sizeof *ids; at++)
        if (ids[at] && ((const ag_frame *)ag_content(ledger, ids[at]))->function)
            return ids[at];
    return ids[0];
}

/* A mistake has an entry for each gate that it was made under. Forgetting which gate that was, for
 * the stalest first, frees an entry and loses no finding. NULL if it frees none. */
static ag_finding *merge_across_gates(ag_header *header) {
    for (;;) {
        ag_finding *stalest = NULL;
        for (ag_finding *entry = header->findings; entry < header->findings + AG_MAX_FINDINGS;
             entry++)
            if (entry->key.gate && (!stalest || entry->serial < stalest->serial))
                stalest = entry;
        if (!stalest)
            return NULL;
        ag_finding_key key = stalest->key;
        key.gate = 0;
        ag_finding *twin = find_entry(header, &key);
        if (twin) {
            twin->serial = twin->serial > stalest->serial ? twin->serial : stalest->serial;
            store_release(&twin->count, twin->count + stalest->count);
            return stalest;
        }
        store_relaxed(&stalest->key.gate, 0);
    }
}

/* The largest family gives way, so that a known mistake with many callers pushes out no other. It
 * gives its latest, as first faults matter most. */
static ag_finding *give_up_one(ag_ledger *ledger) {
    ag_header *header = ledger->header;
    uint16_t sizes[FAMILIES] = {0};
    for (size_t at = 0; at < AG_MAX_FINDINGS; at++)
        sizes[header->findings[at].family]++;
    ag_finding *lost = header->findings;
    for (ag_finding *entry = lost; entry < header->findings + AG_MAX_FINDINGS; entry++) {
        int larger = sizes[entry->family] - sizes[lost->family];
        if (larger > 0 || (larger == 0 && entry->serial > lost->serial))
            lost = entry;
    }
    if (lost->serial > header->last_lost_finding)
        store_relaxed(&header->last_lost_finding, lost->serial);
    ag_note_gap(ledger, AG_GAP_LOST_FINDINGS);
    return lost;
}

static ag_finding *take_entry(ag_ledger *ledger) {
    ag_header *header = ledger->header;
    for (size_t at = 0; at < header->finding_count; at++)
        if (!header->findings[at].count)
            return &header->findings[at];
    if (header->finding_count < AG_MAX_FINDINGS) {
        store_release(&header->finding_count, header->finding_count + 1);
        return &header->findings[header->finding_count - 1];
    }
    ag_finding *entry = merge_across_gates(header);
    return entry ? entry : give_up_one(ledger);
}

static ag_finding *entry_for(ag_ledger *ledger, const ag_finding_key *key) {
    ag_finding *entry = find_entry(ledger->header, key);
    if (entry)
        return entry;
    entry = take_entry(ledger);
    store_relaxed(&entry->count, 0);
    fence(__ATOMIC_RELEASE);
    const uint32_t mistake[] = {key->misuse, key->code, key->function, line_of(ledger, key->stack)};
    *entry = (ag_finding){.key = *key, .family = hash_bytes(mistake, sizeof mistake) % FAMILIES};
    return entry;
}

/* A finding shows no label, so a label for each step must not make a finding for each. */
static uint32_t without_tag(ag_ledger *ledger, uint32_t site) {
    if (!site)
        return 0;
    ag_site_key key = ((const ag_site *)ag_content(ledger, site))->key;
    key.tag = 0;
    return ag_site_id(ledger, key);
}

static ag_suspicion write_finding(ag_thread *thread, ag_finding_key key, const char *message) {
    ag_ledger *ledger = thread->ledger;
    ag_header *header = ledger->header;
    ag_finding *entry = entry_for(ledger, &key);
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

COLD ag_suspicion ag_find(ag_call *call, enum ag_misuse misuse, uint32_t site, ag_ending earlier) {
    call->has_finding = true;
    site = without_tag(call->thread->ledger, site);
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
    uint32_t site = without_tag(thread->ledger, call && call->slot ? call->slot->site : 0);
    ag_finding_key key = {.misuse = AG_VIOLATION,
                          .gate = (uint32_t)((call ? call->scope : thread->scope) >> 32),
                          .function = call ? call->function : FN_NONE,
                          .stack = stack,
                          .site = site,
                          .other_stack = mark,
                          .code = ag_intern_text(thread->ledger, code)};
    write_finding(thread, key, message);
    ag_unlock(thread->ledger);
}
