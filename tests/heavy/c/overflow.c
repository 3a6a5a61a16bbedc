/* Fills each of the ledger's bounded tables past its end. Usage: overflow TABLE. */
#include <sys/resource.h>

#include "client.h"

enum { MANY_THREADS = AG_MAX_THREADS + 8, MANY_NAMES = 20000, MANY_SLOTS = 20000 };

static pthread_barrier_t all_started;

static void *hold_a_block(void *unused) {
    void *block;
    OK(aclrtSetDevice(0) || aclrtMalloc(&block, 64, 0));
    pthread_barrier_wait(&all_started);
    OK(aclrtFree(block) || aclrtResetDevice(0));
    return unused;
}

static void fill_threads(void) {
    team crew = {0};
    pthread_barrier_init(&all_started, NULL, MANY_THREADS);
    start_threads(&crew, MANY_THREADS, hold_a_block);
    join_threads(&crew);
}

/* Each thread's names are swept while the others are in their calls. */
static void *use_up_names(void *thread) {
    OK(aclrtSetDevice(0));
    for (unsigned number = 0; number < MANY_NAMES; number++) {
        void *block;
        label_with(4 * number + (unsigned)(size_t)thread);
        OK(aclrtMalloc(&block, 64, 0) || aclrtFree(block));
    }
    OK(aclrtResetDevice(0));
    return NULL;
}

static void fill_names(void) {
    team crew = {0};
    start_threads(&crew, 4, use_up_names);
    join_threads(&crew);
    CHECK(ag_own_header()->names_size < 4 << 20);
}

static void fill_findings(void) {
    for (uint64_t gate = 1; gate < AG_MAX_FINDINGS + 100; gate++) {
        void *block;
        ag_set_thread_scope(gate << 32);
        OK(aclrtMalloc(&block, 64, 0) || aclrtFree(block));
        CHECK(aclrtFree(block) != 0);
    }
}

static void fill_shortages(void) {
    void *block;
    for (int count = 0; count < 3 * AG_MAX_SHORTAGES; count++)
        CHECK(aclrtMalloc(&block, (size_t)1 << 40, 0) != 0);
}

static void *fill_slots(void *unused) {
    static void *blocks[MANY_SLOTS];
    for (int at = 0; at < MANY_SLOTS; at++)
        OK(aclrtMalloc(&blocks[at], 64, 0));
    CHECK(open_handles() == MANY_SLOTS);
    for (int at = 0; at < MANY_SLOTS; at++)
        OK(aclrtFree(blocks[at]));
    return unused;
}

/* The file grows under the lock, through calls at which a thread can be cancelled. */
static void *fill_slots_while_cancelled(void *unused) {
    OK(aclrtSetDevice(0));
    pthread_cancel(pthread_self());
    fill_slots(unused);
    OK(aclrtResetDevice(0));
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    OK(aclrtSetDevice(0));
    if (strcmp(argv[1], "threads") == 0) {
        fill_threads();
    } else if (strcmp(argv[1], "names") == 0) {
        fill_names();
    } else if (strcmp(argv[1], "findings") == 0) {
        fill_findings();
    } else if (strcmp(argv[1], "shortages") == 0) {
        fill_shortages();
    } else if (strcmp(argv[1], "slots") == 0) {
        team crew = {0};
        start_threads(&crew, 1, fill_slots_while_cancelled);
        join_threads(&crew);
    } else {
        CHECK(strcmp(argv[1], "file") == 0);
        OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 19, 1 << 19}));
        fill_slots(NULL);
    }
    CHECK(open_handles() == 0);
    OK(aclrtResetDevice(0));
}
