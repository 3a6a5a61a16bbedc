/* What the test programs share. Each runs with the core preloaded, and exits 0 if all went well. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "layout.h"
/* It needs the types above. */
#include "api.h"

int aclrtSetDevice(int), aclrtResetDevice(int);
int aclrtCreateContext(void **, int), aclrtDestroyContext(void *);
int aclrtMalloc(void **, size_t, int), aclrtFree(void *);
int aclrtMallocHost(void **, size_t), aclrtFreeHost(void *);
int aclrtCreateStream(void **), aclrtDestroyStream(void *), aclrtSynchronizeStream(void *);
int aclrtCreateEventExWithFlag(void **, uint32_t), aclrtDestroyEvent(void *);
int aclrtRecordEvent(void *, void *), aclrtStreamWaitEvent(void *, void *);

#define CHECK(holds)                                                                               \
    ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #holds), exit(1)))
#define OK(call) CHECK((call) == 0)
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

enum { MOST_THREADS = 512 };

typedef struct {
    pthread_t threads[MOST_THREADS];
    size_t count;
} team;

/* Each thread is given its number. */
static inline void start_threads(team *crew, size_t count, void *(*work)(void *)) {
    for (size_t at = 0; at < count; at++)
        OK(pthread_create(&crew->threads[crew->count++], NULL, work, (void *)at));
}

static inline void join_threads(team *crew) {
    while (crew->count)
        OK(pthread_join(crew->threads[--crew->count], NULL));
}

static inline int function_named(const char *name) {
    int function = 0;
    while (strcmp(ag_row_of(function)->name, name) != 0)
        function++;
    return function;
}

/* Label the calling thread's handles with a number. Each number makes a site of its own. */
static inline void label_with(unsigned number) {
    char text[16];
    uint64_t hold = ag_tag(text, (size_t)snprintf(text, sizeof text, "%u", number));
    ag_set_thread_scope((uint32_t)hold);
    ag_let_go(hold);
}

static inline uint64_t open_handles(void) {
    const ag_header *header = ag_own_header();
    uint64_t count = 0;
    for (int kind = 0; kind < AG_MAX_KINDS; kind++)
        count += header->usage[kind].count;
    return count;
}
