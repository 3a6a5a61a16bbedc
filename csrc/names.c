/* Strings, frames, stacks and sites, each stored once and known by its offset. */
#include "ledger.h"

/* The last of the room is for sites, which say whether a handle is kept on purpose. */
enum { MOST_PLAIN_NAMES = AG_NAME_BUCKETS / 2, MOST_NAMES = AG_NAME_BUCKETS / 4 * 3 };
enum { MOST_TEXT = 1024 };

/* The bucket that holds this content's id, or the empty one where it belongs. */
static inline uint32_t *find_bucket(ag_ledger *ledger, const void *content, size_t size,
                                    size_t extra, uint32_t *id) {
    for (uint64_t at = hash_bytes(content, size);; at++) {
        uint32_t *bucket = &ledger->name_buckets[at % AG_NAME_BUCKETS];
        if (!(*id = load_acquire(bucket)))
            return bucket;
        const ag_name *name = (const ag_name *)(ledger->names.base + *id);
        if (name->size == size && name->extra == extra && memcmp(name + 1, content, size) == 0)
            return bucket;
    }
}

COLD static uint32_t add_name(ag_ledger *ledger, const void *content, size_t size, size_t extra) {
    pthread_mutex_lock(&ledger->names_lock);
    uint32_t id, *bucket = find_bucket(ledger, content, size, extra, &id);
    size_t start = ledger->header->names_size;
    size_t end = start + (sizeof(ag_name) + size + extra + 7) / 8 * 8;
    if (!id && ledger->name_count < (extra ? MOST_NAMES : MOST_PLAIN_NAMES) &&
        ag_region_grow(&ledger->names, end)) {
        id = (uint32_t)start;
        *(ag_name *)(ledger->names.base + id) = (ag_name){(uint32_t)size, (uint32_t)extra};
        memcpy(ag_content(ledger, id), content, size);
        ledger->name_count++;
        store_release(&ledger->header->names_size, (uint32_t)end);
        store_release(bucket, id);
    }
    if (!ledger->names.in_file)
        ag_note_gap(ledger, AG_GAP_FILE_FULL);
    pthread_mutex_unlock(&ledger->names_lock);
    return id;
}

uint32_t ag_intern(ag_ledger *ledger, const void *content, size_t size, size_t extra) {
    uint32_t id;
    find_bucket(ledger, content, size, extra, &id);
    return id ? id : add_name(ledger, content, size, extra);
}

uint32_t ag_intern_text(ag_ledger *ledger, const char *text) {
    return ag_intern(ledger, text, strnlen(text, MOST_TEXT), 0);
}
