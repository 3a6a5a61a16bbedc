/* The card: how much of each device's streams, IDs and memory every process holds.
 *
 * With the `card` setting it is a mapped file, in which each process has a share. A process keeps
 * one byte of the file locked for as long as it lives, and stamps its share with the time, so the
 * others can tell both that it was killed and when. */
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SHARES = 256, TABLE_LOCK = SHARES, HEARTBEAT_MS = 50 };
static const char signature[16] = "acl_guard card 1";

typedef struct {
    _Atomic int64_t alive_at_ms; /* 0 in an unused share. */
    _Atomic int64_t held[MAX_DEVICES][RESOURCE_COUNT];
} Share;

typedef struct {
    char signature[sizeof signature];
    _Atomic int64_t shares_used;
    Share shares[SHARES];
} Card;

static Share private_share, *own = &private_share;
static Card *card;
static int locks = -1;
static bool beating;

static int64_t wall_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* Returns the type of lock that fcntl leaves in its request, or -1 if it fails. */
static int lock_byte(int file, int command, int type, off_t byte) {
    struct flock request = {.l_type = (short)type, .l_start = byte, .l_len = 1};
    while (fcntl(file, command, &request) < 0)
        if (errno != EINTR)
            return -1;
    return request.l_type;
}

static void clear_share(Share *share) {
    for (int device = 0; device < MAX_DEVICES; device++)
        for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
            share->held[device][resource] = 0;
    share->alive_at_ms = 0;
}

static bool holds_anything(Share *share) {
    for (int device = 0; device < MAX_DEVICES; device++)
        for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
            if (share->held[device][resource])
                return true;
    return false;
}

/* Clear the shares of processes that died long enough ago. Needs the table's lock. */
static void reclaim_dead(Card *table, int file) {
    for (int index = 0; index < table->shares_used; index++) {
        Share *share = &table->shares[index];
        if (share == own || !share->alive_at_ms ||
            lock_byte(file, F_OFD_GETLK, F_WRLCK, index) != F_UNLCK)
            continue;
        if ((double)(wall_ms() - share->alive_at_ms) >= settings.reclaim * 1e3 ||
            !holds_anything(share))
            clear_share(share);
    }
}

static void *beat(void *unused) {
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = HEARTBEAT_MS * 1000000}, NULL);
        lock();
        bool go_on = beating = card != NULL;
        if (go_on)
            own->alive_at_ms = wall_ms();
        unlock();
        if (!go_on)
            return unused;
    }
}

/* Map the card in `path`, making it if the file is empty. Needs the table's lock. The mapping has
 * a descriptor of its own: a forked child inherits it, and must not keep our locks alive by it. */
static const char *map_card(const char *path, Card **table) {
    struct stat status;
    char found[sizeof signature];
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return strerror(errno);
    const char *problem = NULL;
    if (fstat(file, &status) || !S_ISREG(status.st_mode))
        problem = "it is not a regular file";
    else if (!status.st_size && write(file, signature, sizeof signature) < 0)
        problem = strerror(errno);
    else if (pread(file, found, sizeof found, 0) != sizeof found ||
             memcmp(found, signature, sizeof found))
        problem = "the file holds something else. Name a new or an empty one";
    else if (ftruncate(file, sizeof(Card)) ||
             (*table = mmap(NULL, sizeof(Card), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) ==
                 MAP_FAILED)
        problem = strerror(errno);
    close(file);
    return problem;
}

static Share *claim_share(Card *table, int file) {
    reclaim_dead(table, file);
    for (int index = 0; index < SHARES; index++) {
        Share *share = &table->shares[index];
        if (share->alive_at_ms || lock_byte(file, F_OFD_SETLK, F_WRLCK, index) < 0)
            continue;
        share->alive_at_ms = wall_ms();
        if (index >= table->shares_used)
            table->shares_used = index + 1;
        return share;
    }
    return NULL;
}

/* Move to the card in `path`, or to a private one if that is empty. The process must hold nothing.
 * Returns NULL, or why it stays where it was. */
const char *card_join(const char *path) {
    if (!*path) {
        card_leave();
        return NULL;
    }
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return strerror(errno);
    Card *table = NULL;
    Share *share = NULL;
    const char *problem = lock_byte(file, F_OFD_SETLKW, F_WRLCK, TABLE_LOCK) < 0
                              ? strerror(errno)
                              : map_card(path, &table);
    if (!problem && !(share = claim_share(table, file))) {
        problem = "too many processes are using it";
        munmap(table, sizeof *table);
    }
    lock_byte(file, F_OFD_SETLK, F_UNLCK, TABLE_LOCK);
    if (problem) {
        close(file);
        return problem;
    }
    card_leave();
    card = table;
    own = share;
    locks = file;
    beating = beating || start_thread(beat, NULL);
    return NULL;
}

static void detach(void) {
    if (card) {
        munmap(card, sizeof *card);
        close(locks);
    }
    card = NULL;
    own = &private_share;
}

/* Give back this process's whole share. */
void card_leave(void) {
    if (card)
        clear_share(own);
    detach();
}

/* In a forked child: let go of the parent's share, leaving it as it is. */
void card_forget(void) {
    detach();
    clear_share(own);
    beating = false;
}

static int64_t held_by_all(int device, Resource resource) {
    int physical = physical_device(device);
    if (!card)
        return own->held[physical][resource];
    int64_t total = 0;
    for (int index = 0; index < card->shares_used; index++)
        total += card->shares[index].held[physical][resource];
    return total;
}

/* Taking before looking means that two processes can never both have the last one. */
static bool try_take(int device, Resource resource, int64_t amount) {
    _Atomic int64_t *held = &own->held[physical_device(device)][resource];
    *held += amount;
    if (held_by_all(device, resource) <= settings.limits[resource])
        return true;
    *held -= amount;
    return false;
}

bool card_take(int device, Resource resource, int64_t amount) {
    if (amount > settings.limits[resource])
        return false;
    bool taken = try_take(device, resource, amount);
    if (!taken && card) {
        lock_byte(locks, F_OFD_SETLKW, F_WRLCK, TABLE_LOCK);
        reclaim_dead(card, locks);
        taken = try_take(device, resource, amount);
        lock_byte(locks, F_OFD_SETLK, F_UNLCK, TABLE_LOCK);
    }
    if (taken && (sim.held[resource] += amount) > sim.peak[resource])
        sim.peak[resource] = sim.held[resource];
    return taken;
}

void card_give(int device, Resource resource, int64_t amount) {
    own->held[physical_device(device)][resource] -= amount;
    sim.held[resource] -= amount;
}

int64_t card_available(int device, Resource resource) {
    if (card) {
        lock_byte(locks, F_OFD_SETLKW, F_WRLCK, TABLE_LOCK);
        reclaim_dead(card, locks);
        lock_byte(locks, F_OFD_SETLK, F_UNLCK, TABLE_LOCK);
    }
    int64_t left = settings.limits[resource] - held_by_all(device, resource);
    return left > 0 ? left : 0;
}

/* The error for a `card_take` that was refused. */
aclError exhausted(int device, Resource resource) {
    static const struct {
        aclError code;
        const char *name, *plural;
    } kinds[] = {
        [STREAMS] = {RT_NO_STREAM_RESOURCE, "Stream", "streams"},
        [EVENT_IDS] = {RT_NO_EVENT_RESOURCE, "Event", "events"},
        [NOTIFIES] = {RT_NO_NOTIFY_RESOURCE, "Notify", "notifies"},
    };
    if (resource == BYTES)
        return fail(
            RT_MEMORY_ALLOCATION,
            "Failed to allocate memory requested by APP module, device_id=%d, free=%" PRId64,
            device, card_available(device, BYTES));
    return fail(kinds[resource].code,
                "Alloc %s resource failed. Reason: Too many %s are created, device_id=%d, "
                "range[0, %" PRId64 ")",
                kinds[resource].name, kinds[resource].plural, device, settings.limits[resource]);
}

/* Take one of a numbered resource. The number is unique within this process. */
bool id_take(int device, Resource resource, uint32_t *id) {
    if (!card_take(device, resource, 1))
        return false;
    Ids *ids = &sim.devices[device].ids[resource];
    *id = ids->spare_count ? ids->spare[--ids->spare_count] : ids->next++;
    return true;
}

void id_give(int device, Resource resource, uint32_t id) {
    Ids *ids = &sim.devices[device].ids[resource];
    if (ids->spare_count == ids->capacity) {
        ids->capacity = ids->capacity * 2 + 16;
        ids->spare = must(realloc(ids->spare, ids->capacity * sizeof *ids->spare));
    }
    ids->spare[ids->spare_count++] = id;
    card_give(device, resource, 1);
}
