/* Forks while other threads are inside the core. Usage: forks THREADS FORKS. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "client.h"

static bool is_over;

static void *stay_busy(void *unused) {
    while (!LOAD(&is_over)) {
        void *block;
        OK(aclrtSetDevice(0) || aclrtMalloc(&block, 64, 0));
        for (int gate = 0; gate < 50; gate++)
            ag_anything_since(0);
        OK(aclrtFree(block) || aclrtResetDevice(0));
    }
    return unused;
}

/* Each of these needs a lock, ours or the loader's, that a lost thread may have held. */
static void be_a_child(int number, uint64_t parents_token) {
    alarm(300);
    if (number % 4 == 1)
        CHECK(dlopen("libm.so.6", RTLD_NOW));
    if (number % 4 == 2)
        CHECK(ag_guard_release(parents_token) == AG_CLOSED && open_handles() == 0);
    if (number % 4 == 3)
        _exit(0);
    exit(0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    team crew = {0};
    OK(aclrtSetDevice(0));
    int64_t token = ag_guard_acquire(0, function_named("aclrtMalloc"), 64, 0, 0);
    start_threads(&crew, (size_t)atoi(argv[1]), stay_busy);
    for (int number = 0, status; number < atoi(argv[2]); number++) {
        if (fork() == 0)
            be_a_child(number, (uint64_t)token);
        CHECK(wait(&status) > 0 && status == 0);
    }
    STORE(&is_over, true);
    join_threads(&crew);
    CHECK(!ag_own_header()->exited && open_handles() == 1);
    OK(ag_guard_release((uint64_t)token) || aclrtResetDevice(0));
}
