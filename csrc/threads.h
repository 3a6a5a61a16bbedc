/* What the core keeps for each thread, and how it reads that thread's stack. */
#pragma once

#include "ledger.h"

/* Python frames and native ones are counted apart. A longer stack loses its middle. */
enum { AG_MAX_FRAMES = 256, AG_OUTER_FRAMES = 64, AG_MAX_UNWOUND = 1024 };
enum { AG_KNOWN_NAMES = 2048 };

/* Whose code a call comes from, by the place that it returns to. */
typedef struct {
    uint8_t origin;
    bool is_inner; /* Inside a watched call, this is CANN at work and not a callback. */
} ag_caller;

/* A name id, cached in a place that something else may since have taken. */
typedef struct {
    uint64_t fingerprint; /* Of all that the id depends on. */
    uint32_t id;
    ag_caller caller; /* Of a native frame. */
} ag_known_name;

typedef struct ag_thread {
    ag_ledger *ledger;
    ag_thread_record *record; /* In the file, unless that has no entry left. */
    struct ag_call *call;     /* The innermost in flight. */
    uint64_t scope;
    uint64_t context;       /* The current one, as far as we have seen. */
    uint64_t context_epoch; /* When that was last known to be alive. */
    int device;
    bool is_main, is_waiting;
    int64_t waiting_since_ns;
    struct {
        ag_function function;
        int status;
    } latest; /* Call. */
    ag_thread_record spare_record;
    ag_known_name known_frames[AG_KNOWN_NAMES];
    /* Stacks and sites, by their own hashes. Sweeps read these, so a change needs the lock. */
    ag_known_name known_names[AG_KNOWN_NAMES];
    struct ag_thread *next, **link; /* In the ledger's list. */
    void *unwound[AG_MAX_UNWOUND];  /* Here, as a thread's own stack may be small. */
} ag_thread;

static inline void ag_note_result(ag_thread *thread, ag_function function, int status) {
    thread->latest.function = function;
    thread->latest.status = status;
}

/* The calling thread's state, made on first use. NULL if there is no memory for it. */
ag_thread *ag_thread_get(void);

/* The id of the calling thread's stack: `caller`, unless NULL, then the Python frames. Call
 * without the lock. The thread's cache keeps the id from being swept away during the call. */
uint32_t ag_stack(ag_thread *thread, const void *caller);

/* Whose code made the call that returns to `caller`. */
ag_caller ag_caller_at(ag_thread *thread, const void *caller);

/* Look for an interpreter whose frames we can read. Takes the loader's lock. */
void ag_python_find(void);

typedef struct {
    size_t count; /* Of all that were added. */
    bool has_lost;
    uint32_t ids[AG_MAX_FRAMES]; /* The last AG_OUTER_FRAMES are a ring. */
} ag_frames;

static inline size_t ag_frame_place(size_t depth) {
    const size_t inner = AG_MAX_FRAMES - AG_OUTER_FRAMES;
    return depth < inner ? depth : inner + (depth - inner) % AG_OUTER_FRAMES;
}

static inline void ag_frames_add(ag_frames *frames, uint32_t id) {
    frames->has_lost |= id == AG_LOST_NAME;
    if (id)
        frames->ids[ag_frame_place(frames->count++)] = id;
}

/* A hash of the content of the thread's Python frames. Unless `frames` is NULL, their ids are added
 * to it, innermost first, which needs the lock; only then is the hash fit to keep. Takes no GIL and
 * no reference. */
uint64_t ag_python_frames(ag_thread *thread, ag_frames *frames);

static inline ag_known_name *ag_known_frame_at(ag_thread *thread, uintptr_t address) {
    return &thread->known_frames[address * 0x9e3779b97f4a7c15u >> 53];
}

static inline ag_known_name *ag_known_name_at(ag_thread *thread, uint64_t hash) {
    return &thread->known_names[hash % AG_KNOWN_NAMES];
}
