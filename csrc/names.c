/* Strings, frames, stacks and sites, each stored once. A name never moves. Those that nothing
 * refers to are swept away from time to time, and their places are used again under new ids. */
#include "threads.h"

enum { MOST_TEXT = 1024, LEAST_BETWEEN_SWEEPS = 1 << 20, NEXT_TENANT = 1 << AG_PLACE_BITS };

static inline ag_name *name_at(const ag_ledger *ledger, uint32_t id) {
    return (ag_name *)ag_content(ledger, id) - 1;
}

/* A place keeps its length, so there are few lengths: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. */
static size_t length_for(enum ag_name_type type, size_t size) {
    size_t length =
        1 + ((type == AG_SITE ? sizeof(ag_site) : size) + sizeof(ag_name) - 1) / sizeof(ag_name);
    size_t step = 1;
    while (length > 4 * step)
        step *= 2;
    return (length + step - 1) / step * step;
}

/* The id that a zeroed place will have, or 0 if there is no room. */
static uint32_t take_place(ag_ledger *ledger, size_t length) {
    uint32_t id = ledger->free_names[length];
    if (id) {
        ledger->free_names[length] = name_at(ledger, id)->next;
        return id;
    }
    size_t start = ledger->header->names_size, end = start + length * sizeof(ag_name);
    if (!ag_region_grow(&ledger->names, end))
        return 0;
    if (!ledger->names.in_file)
        ag_note_gap(ledger, AG_GAP_FILE_FULL);
    store_release(&ledger->header->names_size, (uint32_t)end);
    return (uint32_t)(start / sizeof(ag_name));
}

static void list_if_site(ag_ledger *ledger, uint32_t id) {
    if (name_at(ledger, id)->type == AG_SITE) {
        ((ag_site *)ag_content(ledger, id))->next = ledger->sites;
        ledger->sites = id;
    }
}

/* Needs the names' lock. */
static uint32_t find_or_add(ag_ledger *ledger, enum ag_name_type type, const void *content,
                            size_t size) {
    uint32_t *bucket = &ledger->name_buckets[hash_bytes(content, size) % AG_NAME_BUCKETS];
    for (uint32_t id = *bucket; id; id = name_at(ledger, id)->next) {
        const ag_name *name = name_at(ledger, id);
        if (name->size == size && name->type == type && memcmp(name + 1, content, size) == 0)
            return id;
    }
    size_t length = length_for(type, size);
    ledger->bytes_until_sweep -= (int64_t)(length * sizeof(ag_name));
    uint32_t id = length <= AG_LONGEST_NAME ? take_place(ledger, length) : 0;
    if (!id) {
        ag_note_gap(ledger, AG_GAP_LOST_NAMES);
        return AG_LOST_NAME;
    }
    ag_name *name = name_at(ledger, id);
    name->size = (uint16_t)size;
    name->type = type;
    name->next = *bucket;
    memcpy(name + 1, content, size);
    list_if_site(ledger, id);
    store_release(&name->id, id);
    return *bucket = id;
}

bool ag_is_name(const ag_ledger *ledger, uint32_t id) {
    size_t start = id % NEXT_TENANT * sizeof(ag_name);
    return start && start < load_relaxed(&ledger->header->names_size) &&
           load_relaxed(&name_at(ledger, id)->id) == id;
}

/* A count that reaches its end stays there. */
static void add_holds(ag_ledger *ledger, uint32_t id, int change) {
    if (ag_is_name(ledger, id) && name_at(ledger, id)->holds != UINT32_MAX)
        name_at(ledger, id)->holds += (uint32_t)change;
}

static uint32_t intern(ag_ledger *ledger, enum ag_name_type type, const void *content, size_t size,
                       int holds) {
    pthread_mutex_lock(&ledger->names_lock);
    uint32_t id = find_or_add(ledger, type, content, size);
    add_holds(ledger, id, holds);
    pthread_mutex_unlock(&ledger->names_lock);
    return id;
}

COLD uint32_t ag_intern(ag_ledger *ledger, enum ag_name_type type, const void *content,
                        size_t size) {
    return intern(ledger, type, content, size, 0);
}

uint32_t ag_intern_held(ag_ledger *ledger, enum ag_name_type type, const void *content,
                        size_t size) {
    return intern(ledger, type, content, size, 1);
}

COLD uint32_t ag_intern_text(ag_ledger *ledger, const char *text) {
    return intern(ledger, AG_TEXT, text, strnlen(text, MOST_TEXT), 0);
}

/* A hold has the pid above the id, as a forked child has other names. */
uint64_t ag_hold_on(const ag_ledger *ledger, uint32_t id) {
    return (uint64_t)ledger->header->pid << 32 | id;
}

void ag_change_holds(ag_ledger *ledger, uint32_t id, int change) {
    pthread_mutex_lock(&ledger->names_lock);
    add_holds(ledger, id, change);
    pthread_mutex_unlock(&ledger->names_lock);
}

/* ---- Sweeping ---- */

/* Keep a name and those that it is made of. `id` may be 0 or stale. */
static void mark(ag_ledger *ledger, uint32_t id) {
    if (!ag_is_name(ledger, id) || name_at(ledger, id)->is_marked)
        return;
    ag_name *name = name_at(ledger, id);
    name->is_marked = true;
    if (name->type == AG_SITE) {
        const ag_site *site = ag_content(ledger, id);
        mark(ledger, site->key.stack);
        mark(ledger, site->key.tag);
    } else if (name->type == AG_STACK) {
        const uint32_t *frames = ag_content(ledger, id);
        for (size_t at = 0; at < name->size / sizeof *frames; at++)
            mark(ledger, frames[at]);
    } else if (name->type == AG_FRAME) {
        const ag_frame *frame = ag_content(ledger, id);
        mark(ledger, frame->file);
        mark(ledger, frame->function);
    }
}

/* Comes first, so that it can count their tags. */
static void mark_sites_of_slots(ag_ledger *ledger) {
    ledger->live_tags = 0;
    for (ag_slot *slot = ag_slot_newest(ledger); slot; slot = ag_slot_older(ledger, slot)) {
        uint32_t tag = slot->site ? ((ag_site *)ag_content(ledger, slot->site))->key.tag : 0;
        ledger->live_tags += tag && !name_at(ledger, tag)->is_marked;
        mark(ledger, slot->site);
    }
}

static void mark_names_in_header(ag_ledger *ledger) {
    const ag_header *header = ledger->header;
    for (size_t at = 0; at < AG_MAX_THREADS; at++)
        mark(ledger, load_relaxed(&header->threads[at].stack));
    for (size_t at = 0; at < AG_MAX_STREAM_OPS; at++)
        mark(ledger, header->stream_ops[at].stack);
    for (size_t at = 0; at < header->finding_count; at++) {
        const ag_finding *finding = &header->findings[at];
        mark(ledger, finding->key.stack);
        mark(ledger, finding->key.site);
        mark(ledger, finding->key.other_stack);
        mark(ledger, finding->key.code);
        mark(ledger, finding->message);
    }
    for (size_t at = 0; at < AG_MAX_BLIND_CALLS; at++)
        mark(ledger, header->blind_calls[at].name);
    for (size_t at = 0; at < AG_MAX_SHORTAGES; at++) {
        mark(ledger, header->shortages[at].request.site);
        for (size_t holder = 0; holder < AG_MAX_HOLDERS; holder++)
            mark(ledger, header->shortages[at].holders[holder].site);
    }
}

/* What threads have cached is kept, so that a call needs no lock to use it. */
static void mark_what_the_writer_knows(ag_ledger *ledger) {
    for (const ag_thread *thread = ledger->threads; thread; thread = thread->next) {
        mark(ledger, (uint32_t)load_relaxed(&thread->scope));
        for (size_t at = 0; at < AG_KNOWN_NAMES; at++)
            mark(ledger, thread->known_names[at].id);
    }
    for (size_t set = 0; set < LENGTH(ledger->remembered); set++) {
        for (size_t way = 0; way < AG_REMEMBERED_WAYS; way++) {
            mark(ledger, ledger->remembered[set][way].site);
            mark(ledger, ledger->remembered[set][way].ending.stack);
        }
    }
    for (size_t at = 0; at < ledger->leases.count; at++)
        mark(ledger, ledger->leases.notes[at].home);
    mark(ledger, ledger->context_ending.stack);
    mark(ledger, ledger->last_binding.stack);
    for (size_t at = 0; at < AG_NAME_BUCKETS; at++)
        for (uint32_t id = ledger->name_buckets[at]; id; id = name_at(ledger, id)->next)
            if (name_at(ledger, id)->holds)
                mark(ledger, id);
}

static void free_name(ag_ledger *ledger, uint32_t id, size_t length) {
    ag_name *name = name_at(ledger, id);
    store_relaxed(&name->id, 0);
    fence(__ATOMIC_RELEASE); /* A reader that sees the content change must see this too. */
    memset(name + 1, 0, (length - 1) * sizeof *name);
    name->next = ledger->free_names[length];
    ledger->free_names[length] = id + NEXT_TENANT;
}

/* Returns how many bytes are still in use. */
static size_t free_unmarked(ag_ledger *ledger) {
    size_t kept = 0;
    ledger->sites = 0;
    for (size_t at = 0; at < AG_NAME_BUCKETS; at++) {
        for (uint32_t *link = &ledger->name_buckets[at], id; (id = *link);) {
            ag_name *name = name_at(ledger, id);
            size_t length = length_for(name->type, name->size);
            if (!name->is_marked) {
                *link = name->next;
                free_name(ledger, id, length);
                continue;
            }
            name->is_marked = false;
            kept += length * sizeof *name;
            list_if_site(ledger, id);
            link = &name->next;
        }
    }
    return kept;
}

/* The wait for the next sweep grows with the work of this one, so a name's share is constant. */
COLD static void sweep(ag_ledger *ledger) {
    store_release(ag_sweeps(ledger), *ag_sweeps(ledger) + 1);
    mark_sites_of_slots(ledger);
    mark_names_in_header(ledger);
    mark_what_the_writer_knows(ledger);
    size_t kept = free_unmarked(ledger);
    size_t work = kept / 2 + ledger->indexed * sizeof(ag_name);
    size_t room = (ledger->names.reserved - kept) / 4;
    ledger->bytes_until_sweep = (int64_t)(work < room ? work : room);
}

void ag_sweep_if_due(ag_ledger *ledger) {
    pthread_mutex_lock(&ledger->names_lock);
    if (ledger->bytes_until_sweep < -LEAST_BETWEEN_SWEEPS)
        sweep(ledger);
    pthread_mutex_unlock(&ledger->names_lock);
}
