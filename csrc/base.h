/* Small things that every file uses. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define COLD __attribute__((cold, noinline))
#define NOINLINE __attribute__((noinline))
/* For the few hot entry points: inline all that they call, but for those two. */
#define INLINE_ALL __attribute__((flatten))
#define LENGTH(array) (sizeof(array) / sizeof(array)[0])

#define load_relaxed(place) __atomic_load_n(place, __ATOMIC_RELAXED)
#define load_acquire(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define store_relaxed(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)
#define store_release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

/* The thread sanitizer cannot follow fences. The code that has them is read by other processes,
 * which it does not see either. */
#ifdef __SANITIZE_THREAD__
#define fence(order) ((void)0)
#else
#define fence(order) __atomic_thread_fence(order)
#endif

/* A thread that is cancelled in `open` or `close` would take our locks with it. Returns the state
 * to put back. */
static inline int hold_cancellation(void) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

enum { NS_PER_SECOND = 1000000000 };

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* The time of day to a few milliseconds, which costs a seventh of the exact one. */
static inline int64_t rough_time_ns(void) {
    return clock_ns(CLOCK_REALTIME_COARSE);
}

/* Fold two words into one in which every bit depends on both. */
static inline uint64_t hash_pair(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15u) * (b ^ 0xd1b54a32d192ed03u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t read_unaligned(const char *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* Blocks are folded independently, each with its distance from the end, so that their
 * multiplications overlap. The last block overlaps the one before it. */
static inline uint64_t hash_bytes(const void *data, size_t size) {
    const char *bytes = data;
    uint64_t a = 0, b = 0, sum = size * 0xff51afd7ed558ccdu;
    if (size >= 8) {
        for (; size > 16; bytes += 16, size -= 16)
            sum += hash_pair(read_unaligned(bytes, 8) + size * 0xc4ceb9fe1a85ec53u,
                             read_unaligned(bytes + 8, 8));
        a = read_unaligned(size >= 8 ? bytes : bytes + size - 8, 8);
        b = read_unaligned(bytes + size - 8, 8);
    } else if (size >= 4) {
        a = read_unaligned(bytes, 4);
        b = read_unaligned(bytes + size - 4, 4);
    } else if (size) {
        a = read_unaligned(bytes, 1) << 8 | read_unaligned(bytes + size / 2, 1);
        b = read_unaligned(bytes + size - 1, 1);
    }
    return sum + hash_pair(a, b);
}
