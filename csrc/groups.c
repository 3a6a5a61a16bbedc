/* Reading: handles added up by site, for snapshots of any process and for gates in this one. */
#include "interpose.h"
#include "ledger.h"

typedef struct {
    ag_group *groups;
    uint32_t *index; /* By hash, a group's place plus 1. */
    size_t capacity, used;
    double cohorts_per_serial;
} group_table;

/* Returns false when the table is full. */
static inline bool add_to_group(group_table *table, const ag_slot *slot) {
    if (slot->flags & (AG_BORROWED | AG_RELEASING))
        return true;
    uint16_t outcome = slot->flags & AG_OUTCOME;
    ag_group *group;
    for (uint64_t at = hash_pair(slot->site, slot->gate);; at++) {
        uint32_t *place = &table->index[at & (AG_INDEX_WORDS * table->capacity - 1)];
        if (!*place) {
            if (table->used == table->capacity)
                return false;
            table->groups[table->used] = (ag_group){.site = slot->site,
                                                    .gate = slot->gate,
                                                    .outcome = outcome,
                                                    .kind = slot->kind,
                                                    .device = slot->device};
            *place = (uint32_t)++table->used;
        }
        group = &table->groups[*place - 1];
        if (group->site == slot->site && group->gate == slot->gate && group->outcome == outcome &&
            group->kind == slot->kind)
            break;
    }
    group->count += outcome & AG_RECLAIMED && slot->tally ? slot->tally : 1;
    group->bytes += slot->bytes;
    size_t cohort = (size_t)((double)(int64_t)slot->serial * table->cohorts_per_serial);
    group->cohort_counts[cohort % AG_COHORTS]++;
    group->cohort_bytes[cohort % AG_COHORTS] += slot->bytes;
    if (slot->serial > group->last_serial)
        group->last_serial = slot->serial;
    return true;
}

/* Copy a slot that is no newer than `latest` and did not change meanwhile. It races by design. */
__attribute__((no_sanitize_thread)) static inline bool read_slot(const ag_slot *slot,
                                                                 uint64_t latest, ag_slot *copy) {
    const volatile ag_slot *shared = slot;
    copy->serial = load_acquire(&slot->serial);
    if (!copy->serial || copy->serial > latest)
        return false;
    copy->flags = load_acquire(&slot->flags);
    copy->bytes = shared->bytes;
    copy->site = shared->site;
    copy->gate = shared->gate;
    copy->kind = shared->kind;
    copy->device = shared->device;
    copy->tally = shared->tally;
    fence(__ATOMIC_ACQUIRE);
    return load_relaxed(&slot->serial) == copy->serial;
}

/* Every slot that is kept was acquired before the scan began and released after, so all were live
 * together: one pass gives no phantom and no duplicate. */
int64_t ag_group_slots(const ag_header *header, size_t slot_count, ag_group *groups,
                       uint32_t *index, size_t capacity) {
    const ag_slot *slots = (const ag_slot *)(header + 1);
    uint64_t latest = load_acquire(&header->serial);
    group_table table = {groups, index, capacity, 0, AG_COHORTS / ((double)latest + 1)};
    for (size_t at = 1; at < slot_count; at++) {
        ag_slot copy;
        __builtin_prefetch(&slots[at + 64]); /* A page ahead, where the CPU's own would stop. */
        if (read_slot(&slots[at], latest, &copy) && !add_to_group(&table, &copy))
            return -1;
    }
    return (int64_t)table.used;
}

int64_t ag_group_within(const uint64_t *bounds, size_t count, ag_group *groups, uint32_t *index,
                        size_t capacity) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return 0;
    group_table table = {groups, index, capacity, 0, 0};
    bool fits = true;
    ag_lock(ledger);
    for (ag_slot *slot = ag_slot_newest(ledger); fits && slot && slot->serial > bounds[0];
         slot = ag_slot_older(ledger, slot)) {
        while (slot->serial <= bounds[count - 1])
            count--;
        fits = count % 2 == 0 || add_to_group(&table, slot);
    }
    ag_unlock(ledger);
    return fits ? (int64_t)table.used : -1;
}

/* An entry is cleared before it is given another key, and counted once it has one. */
static void copy_finding(const ag_finding *finding, ag_finding *copy) {
    uint64_t count = load_acquire(&finding->count);
    *copy = *finding;
    fence(__ATOMIC_ACQUIRE);
    bool is_whole =
        load_acquire(&finding->count) && memcmp(&copy->key, &finding->key, sizeof copy->key) == 0;
    copy->count = is_whole ? count : 0;
}

uint64_t ag_copy_header(const ag_header *header, ag_header *copy) {
    uint64_t written = load_acquire(&header->stream_op_count);
    *copy = *header;
    copy->stream_op_count = written;
    for (size_t at = 0; at < AG_MAX_FINDINGS; at++)
        copy_finding(&header->findings[at], &copy->findings[at]);
    fence(__ATOMIC_ACQUIRE);
    uint64_t begun = load_relaxed(&header->stream_op_count) + 1; /* One may be half written. */
    return begun > AG_MAX_STREAM_OPS ? begun - AG_MAX_STREAM_OPS : 0;
}

ag_header *ag_own_header(void) {
    ag_check_hooks();
    ag_ledger *ledger = ag_ledger_get();
    return ledger ? ledger->header : NULL;
}

const char *ag_own_names(void) {
    ag_ledger *ledger = ag_ledger_get();
    return ledger ? ledger->names.base : NULL;
}

const char *ag_own_id(void) {
    ag_ledger *ledger = ag_ledger_get();
    return ledger ? ledger->id : "";
}
