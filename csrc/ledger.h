/* The writer's side of the ledger.
 *
 * `lock` covers everything but the names, which have their own, taken second, and each thread's
 * record. A sweep of the names takes both. Neither is ever held across a call into the runtime. */
#pragma once

#include <pthread.h>

#include "base.h"
#include "calls.h"
#include "region.h"

enum { AG_NAME_BUCKETS = 1 << 18, AG_LONGEST_NAME = 384 /* ag_names */, AG_SLOT_BITS = 26 };
enum { AG_REMEMBERED_BITS = 13, AG_REMEMBERED_WAYS = 4 };

/* The call that ended a handle's life. */
typedef struct {
    uint32_t function, stack;
} ag_ending;

typedef struct {
    uint64_t handle;
    uint32_t kind, site;
    ag_ending ending;
} ag_remembered;

typedef struct {
    bool is_set;
    int kind, function;
    int64_t after;
    int code, fired;
} ag_fault;

/* A finding that is written before a call, and that what follows may disprove. */
typedef struct {
    ag_finding *finding;
    uint64_t serial, previous_serial;
} ag_suspicion;

/* A wait that is blocked until some stream records its event. */
typedef struct {
    uint64_t event; /* A token; stale or 0 while the entry is free. */
    uint64_t stream;
    uint32_t position; /* In the ring of stream ops. */
    bool is_reset;     /* A reset is queued behind it. */
    ag_suspicion suspicion;
    ag_finding_key key;
} ag_early_wait;

/* What has happened to a lease. All but `pool` and `home` are tokens, or 0. */
typedef struct {
    uint64_t token, producer, waiter, pool;
    uint32_t home; /* The site that the event had in its pool. */
} ag_lease;

typedef struct {
    pthread_mutex_t lock;
    ag_header *header;
    ag_slot *slots; /* [0] is never live; its links are the ends of the list by age. */
    uint32_t *buckets;
    uint32_t bucket_bits, indexed;
    uint32_t free_slots;
    uint32_t sites;
    struct ag_thread *threads;
    struct {
        uint64_t *tokens; /* Of the handles that have work, oldest first. Some are stale. */
        size_t count, capacity;
    } queues;
    struct {
        ag_lease *notes;
        size_t count, capacity;
    } leases;
    uint64_t latest_gate;   /* The serial at which a gate was last opened. */
    uint64_t context_epoch; /* Rises whenever a context ends. */
    ag_ending context_ending;
    struct {
        uint32_t function, stack, thread;
    } last_binding; /* The latest call that gave a thread a context. */
    struct {
        uint32_t begun, in_flight;
    } device_calls;
    bool forked_from_user;
    bool is_init_ours; /* A guard has initialised ACL, and no other code has tried to since. */
    bool has_captured; /* A stream has begun to capture a graph. */
    bool has_cann_run; /* A model was loaded, or one of CANN's libraries has made a call. */
    bool is_short;     /* Some shortage in the header is not yet recovered. */
    bool has_resettable_event;  /* One that is not an Ex event was created. */
    uint32_t last_default_link; /* A slot's `last_link`, for all the streams that have no slot. */
    ag_fault fault;
    uint32_t early_wait_count; /* The entries past these are free. */
    uint32_t early_wait_capacity;
    ag_early_wait *early_waits;

    pthread_mutex_t names_lock;
    int64_t bytes_until_sweep;
    uint32_t live_tags; /* How many different ones the slots had at the last sweep. */
    uint32_t free_names[AG_LONGEST_NAME + 1]; /* Lists of places, by their length. */

    void *ancestor; /* The ledger that a fork left behind. Its mappings are gone. */
    char id[64];
    ag_region file, names;
    uint32_t name_buckets[AG_NAME_BUCKETS];
    ag_remembered remembered[1 << AG_REMEMBERED_BITS][AG_REMEMBERED_WAYS];
} ag_ledger;

static inline void ag_lock(ag_ledger *ledger) {
    pthread_mutex_lock(&ledger->lock);
}

static inline void ag_unlock(ag_ledger *ledger) {
    pthread_mutex_unlock(&ledger->lock);
}

/* Returns whether the gap is new. See also ag_gap. */
static inline bool ag_note_gap(ag_ledger *ledger, enum ag_gap gap) {
    return !(__atomic_fetch_or(&ledger->header->gaps, 1u << gap, __ATOMIC_RELAXED) & 1u << gap);
}

static inline bool ag_attached_late(const ag_ledger *ledger) {
    return load_relaxed(&ledger->header->gaps) & 1u << AG_GAP_LATE_ATTACH;
}

/* ---- ledger.c ---- */

/* This process's ledger, or NULL if it has made none. A forked child starts with none. */
ag_ledger *ag_ledger_if_any(void);
/* The same, made on first use. NULL if there is no memory for it. */
ag_ledger *ag_ledger_get(void);
/* Record why the ledger may be missing something. Needs no lock. The first detail is kept. */
void ag_gap(ag_ledger *ledger, enum ag_gap gap, const char *detail);
/* The same for a gap that holds for every ledger of this process and of its forked children. */
void ag_lasting_gap(enum ag_gap gap, const char *detail);
/* Note whether ACL is initialised or a device open, for a forked child to inherit. */
void ag_ledger_note_use(ag_ledger *ledger);
/* Write the record of a normal end. */
void ag_ledger_end(void);

/* ---- names.c ---- */

/* The id of these bytes, added if they are new; AG_LOST_NAME, and a gap, if there is no room. Needs
 * the lock, and the id must be put where a sweep will find it. */
uint32_t ag_intern(ag_ledger *ledger, enum ag_name_type type, const void *content, size_t size);
/* The same for text, of which at most 1024 bytes are kept. */
uint32_t ag_intern_text(ag_ledger *ledger, const char *text);
/* The same for a name that stays until ag_let_go. Needs no lock. */
uint32_t ag_intern_held(ag_ledger *ledger, enum ag_name_type type, const void *content,
                        size_t size);
/* False for 0, AG_LOST_NAME and a name that was swept away. */
bool ag_is_name(const ag_ledger *ledger, uint32_t id);
/* Free the names that nothing refers to, if enough have been added. Needs the lock. */
void ag_sweep_if_due(ag_ledger *ledger);

static inline uint32_t *ag_sweeps(const ag_ledger *ledger) {
    return (uint32_t *)ledger->names.base;
}

/* A hold keeps a name from being swept, and says which ledger it is in. */
uint64_t ag_hold_on(const ag_ledger *ledger, uint32_t id);
void ag_change_holds(ag_ledger *ledger, uint32_t id, int change);

static inline void *ag_content(const ag_ledger *ledger, uint32_t id) {
    return (ag_name *)ledger->names.base + id % (1u << AG_PLACE_BITS) + 1;
}

/* ---- slots.c: all need the lock ---- */

/* The id of a site; 0, and a gap, if it or a part of its key was lost. May sweep the names. */
uint32_t ag_site_id(ag_ledger *ledger, ag_site_key key);
/* Enter a handle with the public fields of `entry`. NULL, and a gap, if there is no room. */
ag_slot *ag_slot_add(ag_ledger *ledger, const ag_slot *entry);
/* The newest live slot of a handle. KIND_NONE matches any kind that is not KEYED. */
ag_slot *ag_slot_find(const ag_ledger *ledger, ag_kind kind, uint64_t handle);
/* Take a released handle out. One that its guard had let go still counts as a leak. */
void ag_slot_remove(ag_ledger *ledger, ag_slot *slot);
/* Take out a handle that was never released, and count it as a leak. */
void ag_slot_reclaim(ag_ledger *ledger, ag_slot *slot);
/* Add a stream or a context to `queues`. */
void ag_index_queue(ag_ledger *ledger, const ag_slot *slot);
/* Exchange the handles of two live slots. */
void ag_slot_swap(ag_ledger *ledger, ag_slot *a, ag_slot *b);
/* Remember how a handle ended, until another takes its place. */
void ag_remember(ag_ledger *ledger, const ag_slot *slot, ag_ending ending);
/* How a handle ended, or NULL. KIND_NONE matches any kind of memory. */
ag_remembered *ag_recall(ag_ledger *ledger, ag_kind kind, uint64_t handle);

static inline ag_slot *ag_slot_older(const ag_ledger *ledger, const ag_slot *slot) {
    return slot->older ? &ledger->slots[slot->older] : NULL;
}

static inline ag_slot *ag_slot_newest(const ag_ledger *ledger) {
    return ag_slot_older(ledger, &ledger->slots[0]);
}

static inline bool ag_slot_is_canns(const ag_ledger *ledger, const ag_slot *slot) {
    return slot->site && ((const ag_site *)ag_content(ledger, slot->site))->key.by_cann;
}

/* Whether its device was closed, and the driver may have taken it back. */
static inline bool ag_slot_may_be_gone(const ag_slot *slot) {
    return slot->flags & AG_REVOKED && ag_kinds[slot->kind].traits & ON_DEVICE;
}

/* Readers may be looking at the flags. */
static inline void ag_slot_flag(ag_slot *slot, unsigned set, unsigned clear) {
    store_release(&slot->flags, (slot->flags | set) & ~clear);
}

/* 37 bits of the serial, above the slot's index: positive as an int64_t. */
static inline uint64_t ag_token(const ag_ledger *ledger, const ag_slot *slot) {
    return (slot->serial << AG_SLOT_BITS | (uint64_t)(slot - ledger->slots)) & INT64_MAX;
}

/* The slot that a token names, whatever is happening to its handle; else NULL. */
static inline ag_slot *ag_token_slot_if_any(const ag_ledger *ledger, uint64_t token) {
    uint32_t index = token & ((1u << AG_SLOT_BITS) - 1);
    if (index >= ledger->header->slot_count)
        return NULL;
    ag_slot *slot = &ledger->slots[index];
    return slot->serial && ag_token(ledger, slot) == token ? slot : NULL;
}

/* The same, but NULL if its handle is gone or going. */
static inline ag_slot *ag_token_slot(const ag_ledger *ledger, uint64_t token) {
    ag_slot *slot = ag_token_slot_if_any(ledger, token);
    return slot && !(slot->flags & (AG_RECLAIMED | AG_RELEASING | AG_RESETTING | AG_REVOKED))
               ? slot
               : NULL;
}
