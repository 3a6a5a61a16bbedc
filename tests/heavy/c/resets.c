/* Two threads each reset a device of their own, and two end contexts on a third, over and over.
 * Every round leaves one stream behind. */
#include "client.h"

enum { ROUNDS = 300 };

static void *reset_devices(void *number) {
    int device = (int)(size_t)number;
    for (int round = 0; round < ROUNDS; round++) {
        void *stream, *block;
        OK(aclrtSetDevice(device));
        OK(aclrtCreateStream(&stream) || aclrtMalloc(&block, 64, 0) || aclrtFree(block));
        OK(aclrtResetDevice(device));
    }
    return NULL;
}

static void *end_contexts(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        void *context, *stream;
        OK(aclrtCreateContext(&context, 2) || aclrtCreateStream(&stream));
        OK(aclrtDestroyContext(context));
    }
    return unused;
}

int main(void) {
    team crew = {0};
    start_threads(&crew, 2, reset_devices);
    start_threads(&crew, 2, end_contexts);
    join_threads(&crew);
    CHECK(open_handles() == 0);
    CHECK(ag_own_header()->slot_count < 32); /* Leaks of one site share a slot. */
}
