/* The live handles: their slots, the index to them, their totals, and what is left when they go. */
#include <stdlib.h>

#include "ledger.h"

_Static_assert(sizeof(ag_slot) == 64, "a slot is one cache line");

/* Handles are aligned and evenly spaced, which a golden-ratio product spreads best. */
static inline uint32_t spread(uint64_t handle, unsigned bits) {
    return (uint32_t)(handle * 0x9e3779b97f4a7c15u >> (64 - bits));
}

static inline uint32_t *bucket_of(const ag_ledger *ledger, uint64_t handle) {
    return &ledger->buckets[spread(handle, ledger->bucket_bits)];
}

static inline uint32_t index_of(const ag_ledger *ledger, const ag_slot *slot) {
    return (uint32_t)(slot - ledger->slots);
}

static inline void chain(ag_ledger *ledger, ag_slot *slot) {
    uint32_t *bucket = bucket_of(ledger, slot->handle);
    slot->next = *bucket;
    *bucket = index_of(ledger, slot);
}

/* Without memory for it, the chains just get longer. */
COLD static void grow_index(ag_ledger *ledger) {
    uint32_t *buckets = calloc((size_t)2 << ledger->bucket_bits, sizeof *buckets);
    if (!buckets)
        return;
    free(ledger->buckets);
    ledger->buckets = buckets;
    ledger->bucket_bits++;
    for (uint32_t at = ledger->slots[0].newer; at; at = ledger->slots[at].newer)
        if (!(ledger->slots[at].flags & AG_RECLAIMED))
            chain(ledger, &ledger->slots[at]);
}

static inline void add_usage(ag_usage *usage, int64_t count, uint64_t bytes) {
    usage->count += (uint64_t)count;
    usage->bytes += (uint64_t)count * bytes;
    if (usage->count > usage->peak_count)
        usage->peak_count = usage->count;
    if (usage->bytes > usage->peak_bytes)
        usage->peak_bytes = usage->bytes;
}

static inline void account(ag_ledger *ledger, const ag_slot *slot, int64_t count) {
    if (slot->flags & AG_BORROWED)
        return;
    add_usage(&ledger->header->usage[slot->kind], count, slot->bytes);
    if (slot->site)
        add_usage(&((ag_site *)ag_content(ledger, slot->site))->usage, count, slot->bytes);
}

COLD uint32_t ag_site_id(ag_ledger *ledger, ag_site_key key) {
    ag_sweep_if_due(ledger);
    bool is_whole =
        (!key.stack || ag_is_name(ledger, key.stack)) && (!key.tag || ag_is_name(ledger, key.tag));
    uint32_t id = is_whole ? ag_intern(ledger, AG_SITE, &key, sizeof key) : AG_LOST_NAME;
    if (id != AG_LOST_NAME)
        return id;
    ag_note_gap(ledger, AG_GAP_LOST_NAMES);
    return 0;
}

static inline ag_slot *take_free_slot(ag_ledger *ledger) {
    if (ledger->free_slots) {
        ag_slot *slot = &ledger->slots[ledger->free_slots];
        ledger->free_slots = slot->next;
        return slot;
    }
    uint32_t index = ledger->header->slot_count;
    if (!ag_region_grow(&ledger->file, sizeof(ag_header) + (index + 1) * sizeof(ag_slot))) {
        ag_gap(ledger, AG_GAP_LOST_RECORDS, "");
        return NULL;
    }
    if (!ledger->file.in_file)
        ag_gap(ledger, AG_GAP_FILE_FULL, "");
    store_release(&ledger->header->slot_count, index + 1);
    return &ledger->slots[index];
}

ag_slot *ag_slot_add(ag_ledger *ledger, const ag_slot *entry) {
    if (ledger->indexed == 1u << ledger->bucket_bits)
        grow_index(ledger);
    ag_slot *slot = take_free_slot(ledger);
    if (!slot)
        return NULL;

    /* Most handles are short-lived, and their release would wait for this memory. */
    const ag_remembered *set = ledger->remembered[spread(entry->handle, AG_REMEMBERED_BITS)];
    __builtin_prefetch(set, 1);
    __builtin_prefetch(set + AG_REMEMBERED_WAYS - 1, 1);

    ag_slot *ends = &ledger->slots[0];
    *slot = *entry;
    slot->older = ends->older;
    ledger->slots[ends->older].newer = index_of(ledger, slot);
    store_relaxed(&ends->older, index_of(ledger, slot));
    chain(ledger, slot);
    ledger->indexed++;
    account(ledger, slot, 1);

    uint64_t serial = ledger->header->serial + 1;
    store_release(&slot->serial, serial);
    store_release(&ledger->header->serial, serial);
    return slot;
}

COLD static void make_room_for_queues(ag_ledger *ledger) {
    size_t count = 0;
    for (size_t at = 0; at < ledger->queues.count; at++) {
        const ag_slot *slot = ag_token_slot_if_any(ledger, ledger->queues.tokens[at]);
        if (slot && !(slot->flags & AG_RECLAIMED))
            ledger->queues.tokens[count++] = ledger->queues.tokens[at];
    }
    ledger->queues.count = count;
    size_t capacity = 2 * count + 32;
    uint64_t *tokens = realloc(ledger->queues.tokens, capacity * sizeof *tokens);
    if (tokens) {
        ledger->queues.tokens = tokens;
        ledger->queues.capacity = capacity;
    }
}

void ag_index_queue(ag_ledger *ledger, const ag_slot *slot) {
    if (ledger->queues.count == ledger->queues.capacity)
        make_room_for_queues(ledger);
    if (ledger->queues.count < ledger->queues.capacity)
        ledger->queues.tokens[ledger->queues.count++] = ag_token(ledger, slot);
    else
        ag_gap(ledger, AG_GAP_LOST_RECORDS, "");
}

ag_slot *ag_slot_find(const ag_ledger *ledger, ag_kind kind, uint64_t handle) {
    for (uint32_t at = *bucket_of(ledger, handle); at; at = ledger->slots[at].next) {
        ag_slot *slot = &ledger->slots[at];
        if (slot->handle == handle && !(slot->flags & AG_RELEASING) &&
            (kind ? slot->kind == kind : !(ag_kinds[slot->kind].traits & KEYED)))
            return slot;
    }
    return NULL;
}

static inline void unchain(ag_ledger *ledger, const ag_slot *slot) {
    uint32_t *link = bucket_of(ledger, slot->handle);
    while (*link != index_of(ledger, slot))
        link = &ledger->slots[*link].next;
    *link = slot->next;
}

void ag_slot_swap(ag_ledger *ledger, ag_slot *a, ag_slot *b) {
    const unsigned state = AG_RECORDED | AG_RERECORDED;
    const ag_slot old[] = {*b, *a};
    for (int side = 0; side < 2; side++) {
        ag_slot *slot = side ? b : a;
        unchain(ledger, slot);
        slot->handle = old[side].handle;
        slot->last_record = old[side].last_record;
        ag_slot_flag(slot, old[side].flags & state, ~old[side].flags & state);
        chain(ledger, slot);
    }
}

static inline void unindex(ag_ledger *ledger, ag_slot *slot) {
    unchain(ledger, slot);
    ledger->indexed--;
    account(ledger, slot, -1);
}

static inline void free_slot(ag_ledger *ledger, ag_slot *slot) {
    store_relaxed(&slot->serial, 0);
    fence(__ATOMIC_RELEASE); /* A reader that sees the slot's next fields must see this too. */
    ledger->slots[slot->older].newer = slot->newer;
    store_relaxed(&ledger->slots[slot->newer].older, slot->older);
    slot->next = ledger->free_slots;
    ledger->free_slots = index_of(ledger, slot);
}

void ag_slot_remove(ag_ledger *ledger, ag_slot *slot) {
    if (slot->flags & (AG_DROPPED | AG_TORN_DOWN)) {
        ag_slot_reclaim(ledger, slot);
    } else {
        unindex(ledger, slot);
        free_slot(ledger, slot);
    }
}

/* Leaks that no gate could tell apart share one slot, so that a program which leaks and resets for
 * ever does not fill the ledger. */
COLD void ag_slot_reclaim(ag_ledger *ledger, ag_slot *slot) {
    unindex(ledger, slot);
    if (slot->flags & AG_BORROWED) {
        free_slot(ledger, slot);
        return;
    }
    uint32_t flags = AG_RECLAIMED | (slot->flags & (AG_DROPPED | AG_TORN_DOWN));
    ag_site *site = slot->site ? ag_content(ledger, slot->site) : NULL;
    ag_slot *tally = &ledger->slots[site ? site->tally_slot : 0];
    if (tally->flags == flags && tally->gate == slot->gate && tally->tally < UINT32_MAX &&
        tally->serial > ledger->latest_gate && slot->serial > ledger->latest_gate) {
        free_slot(ledger, slot);
        tally->tally++;
        tally->bytes += slot->bytes;
        return;
    }
    slot->tally = 1;
    store_release(&slot->flags, flags);
    if (site)
        site->tally_slot = index_of(ledger, slot);
}

/* A handle's place in its set, which has the latest first; else the place of the oldest. */
static inline int way_of(const ag_remembered *set, uint64_t handle) {
    int way = 0;
    while (way < AG_REMEMBERED_WAYS - 1 && set[way].handle != handle)
        way++;
    return way;
}

void ag_remember(ag_ledger *ledger, const ag_slot *slot, ag_ending ending) {
    ag_remembered *set = ledger->remembered[spread(slot->handle, AG_REMEMBERED_BITS)];
    ag_remembered carried = {slot->handle, slot->kind, slot->site, ending};
    for (int way = 0, last = way_of(set, slot->handle); way <= last; way++) {
        ag_remembered displaced = set[way];
        set[way] = carried;
        carried = displaced;
    }
}

ag_remembered *ag_recall(ag_ledger *ledger, ag_kind kind, uint64_t handle) {
    ag_remembered *set = ledger->remembered[spread(handle, AG_REMEMBERED_BITS)];
    ag_remembered *entry = &set[way_of(set, handle)];
    bool matches = kind ? entry->kind == kind : ag_kinds[entry->kind].traits & ADDRESSES;
    return matches && entry->handle == handle ? entry : NULL;
}
