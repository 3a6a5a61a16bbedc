/* Holds many blocks on a second thread, and leaks the last. Usage: leaker BLOCKS [MISHAP]. */
#include <sys/resource.h>

#include "client.h"

enum { NOBODY = 65534 };

static int block_count;

static void *leak(void *unused) {
    void **blocks = calloc((size_t)block_count, sizeof *blocks);
    OK(aclrtSetDevice(0));
    for (int at = 0; at < block_count; at++)
        OK(aclrtMalloc(&blocks[at], 64, 0));
    for (int at = 0; at < block_count - 1; at++)
        OK(aclrtFree(blocks[at]));
    free(blocks);
    return unused;
}

static void delete_own_ledger(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.ledger", getenv("ACL_GUARD_DIR"), ag_own_id());
    OK(unlink(path));
}

static void meet(const char *mishap) {
    if (strcmp(mishap, "another-user") == 0)
        OK(setuid(NOBODY));
    else if (strcmp(mishap, "another-user-later") == 0)
        OK(aclrtSetDevice(0) || setuid(NOBODY));
    else if (strcmp(mishap, "no-descriptors") == 0)
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    else if (strcmp(mishap, "no-environment") == 0)
        OK(clearenv());
    else if (strcmp(mishap, "ledger-deleted") == 0)
        delete_own_ledger();
    else
        CHECK(!"a known mishap");
}

int main(int argc, char **argv) {
    block_count = atoi(argv[1]);
    if (argc > 2)
        meet(argv[2]);
    team crew = {0};
    start_threads(&crew, 1, leak);
    join_threads(&crew);
    CHECK(write(STDOUT_FILENO, "done\n", 5) == 5);
}
