/* Threads acquire and release through the hooks while another reads the ledger. Each thread leaks
 * one block of LEAK_BYTES. */
#include "client.h"

enum { THREADS = 4, ROUNDS = 20, BATCH = 400, LEAK_BYTES = 1000, GROUPS = 1024 };

static bool is_over;

static void hand_off(void *producer, void *consumer) {
    void *event;
    OK(aclrtCreateEventExWithFlag(&event, 1));
    OK(aclrtRecordEvent(event, producer));
    OK(aclrtStreamWaitEvent(consumer, event));
    OK(aclrtSynchronizeStream(consumer));
    OK(aclrtDestroyEvent(event));
}

static void *churn(void *number) {
    void *blocks[BATCH], *host, *producer, *consumer;
    OK(aclrtSetDevice(0));
    for (unsigned round = 0; round < ROUNDS; round++) {
        label_with((unsigned)(size_t)number * ROUNDS + round);
        OK(aclrtCreateStream(&producer) || aclrtCreateStream(&consumer));
        OK(aclrtMallocHost(&host, 128));
        for (int at = 0; at < BATCH; at++)
            OK(aclrtMalloc(&blocks[at], 64, 0));
        hand_off(producer, consumer);
        for (int at = 0; at < BATCH; at++)
            OK(aclrtFree(blocks[at * 7 % BATCH]));
        OK(aclrtFreeHost(host) || aclrtDestroyStream(producer) || aclrtDestroyStream(consumer));
    }
    ag_set_thread_scope(0);
    OK(aclrtMalloc(&blocks[0], LEAK_BYTES, 0));
    OK(aclrtResetDevice(0));
    return NULL;
}

static void check_groups(const ag_group *groups, int64_t count) {
    CHECK(count >= 0);
    for (const ag_group *group = groups; group < groups + count; group++) {
        uint64_t each = group->bytes / group->count;
        CHECK(group->count <= BATCH && each * group->count == group->bytes);
        if (strcmp(ag_kind_of(group->kind)->name, "device_memory") == 0)
            CHECK(each == 64 || each == LEAK_BYTES);
        else
            CHECK(each == (strcmp(ag_kind_of(group->kind)->name, "host_memory") ? 0 : 128));
    }
}

/* Without the lock, as other processes read, and with it, as gates do. */
static void *read_ledger(void *unused) {
    static ag_group groups[GROUPS];
    static uint32_t index[AG_INDEX_WORDS * GROUPS];
    const ag_header *header = ag_own_header();
    while (!LOAD(&is_over)) {
        memset(index, 0, sizeof index);
        check_groups(groups,
                     ag_group_slots(header, LOAD(&header->slot_count), groups, index, GROUPS));
        memset(index, 0, sizeof index);
        uint64_t serial = ag_gate_open() / 2;
        check_groups(groups, ag_group_within(&serial, 1, groups, index, GROUPS));
        ag_anything_since(serial);
        ag_reset_peaks();
        ag_step();
        usleep(100);
    }
    return unused;
}

int main(void) {
    team writers = {0}, reader = {0};
    OK(aclrtSetDevice(0));
    start_threads(&reader, 1, read_ledger);
    start_threads(&writers, THREADS, churn);
    join_threads(&writers);
    STORE(&is_over, true);
    join_threads(&reader);
    CHECK(open_handles() == THREADS);
    OK(aclrtResetDevice(0));
}
