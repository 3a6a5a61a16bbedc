/* Threads, forks and bulk on the simulator. Usage: stress COUNT. Also suits the sanitizers. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int aclrtSetDevice(int), aclrtResetDevice(int), aclrtSynchronizeDevice(void);
int aclrtMalloc(void **, size_t, int), aclrtFree(void *);
int aclrtMallocHost(void **, size_t), aclrtFreeHost(void *);
int aclrtCreateStream(void **), aclrtDestroyStream(void *), aclrtSynchronizeStream(void *);
int aclrtCreateEventExWithFlag(void **, uint32_t), aclrtDestroyEvent(void *);
int aclrtRecordEvent(void *, void *), aclrtStreamWaitEvent(void *, void *);
int aclrtMemsetAsync(void *, size_t, int, size_t, void *);
int aclrtMemcpyAsync(void *, size_t, const void *, size_t, int, void *);
int aclrtLaunchHostFunc(void *, void (*)(void *), void *);

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))
#define OK(call) CHECK((call) == 0)

enum { THREADS = 4, ROUNDS = 200, FORKS = 10, SIZE = 256, SYNC = 1, ANY_DIRECTION = 4 };

static long peak_kibibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void hand_off(void *producer, void *consumer) {
    void *event;
    OK(aclrtCreateEventExWithFlag(&event, SYNC));
    OK(aclrtRecordEvent(event, producer));
    OK(aclrtStreamWaitEvent(consumer, event));
    OK(aclrtDestroyEvent(event));
}

static void hand_offs_stay_flat(long count) {
    void *producer, *consumer;
    OK(aclrtCreateStream(&producer));
    OK(aclrtCreateStream(&consumer));
    long before = peak_kibibytes();
    for (long index = 0; index < count; index++)
        hand_off(producer, consumer);
    CHECK(count < 1000000 ||
          peak_kibibytes() - before < 4096); /* A sanitizer keeps freed memory. */
}

static void allocations_stay_small(long count) {
    void **blocks = calloc((size_t)count, sizeof *blocks);
    long before = peak_kibibytes();
    for (long index = 0; index < count; index++)
        OK(aclrtMalloc(&blocks[index], 64, 0));
    CHECK(count < 1000000 || (peak_kibibytes() - before) * 1024 / count < 256);
    for (long index = 0; index < count; index++)
        OK(aclrtFree(blocks[index]));
    free(blocks);
}

static void add_one(void *bytes) {
    ++*(unsigned char *)bytes;
}

static void *run_pipelines(void *unused) {
    OK(aclrtSetDevice(0));
    for (int round = 0; round < ROUNDS; round++) {
        void *producer, *consumer, *device, *host;
        OK(aclrtCreateStream(&producer));
        OK(aclrtCreateStream(&consumer));
        OK(aclrtMalloc(&device, SIZE, 0));
        OK(aclrtMallocHost(&host, SIZE));
        OK(aclrtMemsetAsync(device, SIZE, round, SIZE, producer));
        hand_off(producer, consumer);
        OK(aclrtMemcpyAsync(host, SIZE, device, SIZE, ANY_DIRECTION, consumer));
        OK(aclrtLaunchHostFunc(consumer, add_one, host));
        OK(round % 2 ? aclrtSynchronizeStream(consumer) : aclrtSynchronizeDevice());
        CHECK(*(unsigned char *)host == round + 1);
        OK(aclrtFreeHost(host) || aclrtFree(device));
        OK(aclrtDestroyStream(producer) || aclrtDestroyStream(consumer));
    }
    OK(aclrtResetDevice(0));
    return unused;
}

static void threads_and_forks_never_hang(void) {
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        OK(pthread_create(&threads[index], NULL, run_pipelines, NULL));
    for (int index = 0, status; index < FORKS; index++) {
        if (fork() == 0)
            _exit(aclrtSynchronizeDevice() == 0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    for (int index = 0; index < THREADS; index++)
        OK(pthread_join(threads[index], NULL));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    OK(aclrtSetDevice(0));
    hand_offs_stay_flat(atol(argv[1]));
    OK(aclrtResetDevice(0));
    threads_and_forks_never_hang();
    OK(aclrtSetDevice(0));
    allocations_stay_small(atol(argv[1]));
    return aclrtResetDevice(0) != 0;
}
