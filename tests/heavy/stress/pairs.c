/* Churns until it is killed, in a way that lets a reader prove a record wrong. Usage: pairs FILE.
 *
 * Site n is labelled n, and holds at most one block, of 64 * (n + 1) bytes. Sites 2k and 2k + 1
 * never hold one together. Byte n of FILE is the truth about site n. */
#include <fcntl.h>
#include <sys/mman.h>

#include "client.h"

enum { THREADS = 2, PAIRS = 32, SITES = THREADS * PAIRS * 2, BALLAST = 32 };
enum { FREE, CHANGING, LIVE };

static uint8_t *truth;

static void *churn(void *number) {
    unsigned first = (unsigned)(size_t)number * PAIRS * 2, seed = (unsigned)getpid() + first;
    unsigned side[PAIRS] = {0};
    void *blocks[PAIRS] = {0}, *ballast;
    OK(aclrtSetDevice(0));
    for (unsigned turn = 0;; turn++) {
        unsigned pair = turn < PAIRS ? turn : (unsigned)rand_r(&seed) % PAIRS;
        unsigned site = first + 2 * pair + side[pair];
        label_with(site);
        __atomic_store_n(&truth[site], CHANGING, __ATOMIC_SEQ_CST);
        if (blocks[pair]) {
            OK(aclrtFree(blocks[pair]));
            blocks[pair] = NULL;
            side[pair] ^= 1;
        } else {
            OK(aclrtMalloc(&blocks[pair], 64 * (site + 1), 0));
        }
        STORE(&truth[site], blocks[pair] ? LIVE : FREE);

        /* Spreads the slots out, so that much can happen during one scan. */
        ag_set_thread_scope(0);
        for (int count = 0; turn < PAIRS && count < BALLAST; count++)
            OK(aclrtMalloc(&ballast, 1, 0));
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(300);
    truth = mmap(NULL, SITES, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    CHECK(truth != MAP_FAILED);
    team crew = {0};
    start_threads(&crew, THREADS, churn);
    join_threads(&crew);
}
