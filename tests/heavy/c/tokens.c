/* Threads use guards' tokens while others close and replace them. The simulator would report any
 * stale handle that reached it. */
#include "client.h"

enum { USERS = 3, CLOSERS = 2, ROUNDS = 1500, PLACES = 4, BYTES = 256, ANY_DIRECTION = 4 };
enum { FILL = 16 };
enum { BUFFER, STREAM, EVENT, KINDS };

static uint64_t tokens[KINDS][PLACES];
static unsigned closers_left = CLOSERS, uses;

static uint64_t acquire(int kind) {
    static const char *const names[] = {"aclrtMalloc", "aclrtCreateStream",
                                        "aclrtCreateEventExWithFlag"};
    int64_t token = ag_guard_acquire(0, function_named(names[kind]), kind ? 1 : BYTES, 0, 0);
    CHECK(token > 0);
    return (uint64_t)token;
}

static bool was_made(int status) {
    CHECK(status == 0 || status == AG_CLOSED);
    return status == 0;
}

static void release(uint64_t token) {
    int status;
    ag_guard_flag(token, AG_CLOSING, 0);
    while ((status = ag_guard_release(token)) == AG_BUSY)
        usleep(1);
    was_made(status);
}

/* These threads never set a device: each call must bind its own context. */
static void *use(void *number) {
    unsigned seed = (unsigned)(size_t)number;
    int record = function_named("aclrtRecordEvent"),
        wait = function_named("aclrtSynchronizeStream");
    while (LOAD(&closers_left) || !LOAD(&uses)) {
        char bytes[BYTES];
        uint64_t buffer = LOAD(&tokens[BUFFER][rand_r(&seed) % PLACES]);
        uint64_t stream = LOAD(&tokens[STREAM][rand_r(&seed) % PLACES]);
        uint64_t event = LOAD(&tokens[EVENT][rand_r(&seed) % PLACES]);
        if (was_made(ag_guard_copy(buffer, 0, 0, 7, BYTES, FILL, 0)) &&
            was_made(ag_guard_copy(0, (uintptr_t)bytes, buffer, 0, BYTES, ANY_DIRECTION, 0))) {
            CHECK(bytes[0] == 7 && bytes[BYTES - 1] == 7);
            __atomic_fetch_add(&uses, 1, __ATOMIC_RELAXED);
        }
        was_made(ag_guard_order(record, event, stream));
        was_made(ag_guard_order(wait, 0, stream));
    }
    return NULL;
}

/* Each old token is released twice, and at times by two threads at once. */
static void *replace(void *number) {
    unsigned seed = 100 + (unsigned)(size_t)number;
    OK(aclrtSetDevice(0));
    for (int round = 0; round < ROUNDS; round++) {
        int kind = round % KINDS;
        uint64_t *place = &tokens[kind][rand_r(&seed) % PLACES];
        release(LOAD(place));
        release(__atomic_exchange_n(place, acquire(kind), __ATOMIC_ACQ_REL));
    }
    OK(aclrtResetDevice(0));
    __atomic_fetch_sub(&closers_left, 1, __ATOMIC_RELEASE);
    return NULL;
}

int main(void) {
    team crew = {0};
    OK(aclrtSetDevice(0));
    for (int at = 0; at < KINDS * PLACES; at++)
        tokens[at / PLACES][at % PLACES] = acquire(at / PLACES);
    start_threads(&crew, USERS, use);
    start_threads(&crew, CLOSERS, replace);
    join_threads(&crew);
    for (int at = 0; at < KINDS * PLACES; at++)
        release(tokens[at / PLACES][at % PLACES]);
    CHECK(open_handles() == 0);
    OK(aclrtResetDevice(0));
}
