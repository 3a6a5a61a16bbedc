/* Streams, the tasks queued on them, and the events and memory that tasks refer to. */
#pragma once

#include "sim.h"

/* How a stream's captured work ends, which says whether it has rejoined the capture's origin. */
typedef struct {
    uint64_t record; /* The serial of the record that is its last task, or 0. */
    bool is_awaited, is_awaited_by_origin;
} Tail;

struct Stream {
    Object object;
    Context *context; /* Valid while the stream is open. */
    LIST_ENTRY(Stream) busy;
    Tasks tasks;
    uint64_t submitted, finished;
    uint64_t searched;
    uint32_t id, flags;
    int64_t event_tasks;   /* Queued tasks that may be keeping an event ID in use. */
    int host_functions;    /* Queued by aclrtLaunchHostFunc. */
    int callbacks;         /* Queued by aclrtLaunchCallback. */
    int pauses;            /* No task runs while this is above zero. */
    aclError fault;        /* Sticky: no task runs or is accepted. */
    aclError unreported;   /* For the next synchronise, once. */
    bool stops_on_failure; /* Its fault spreads to its context. */
    bool has_worker;       /* A thread is serving its host functions. */
    bool hosting;          /* Its first task is running on a host thread. */
    Object *subscription;  /* Of the thread that runs its callbacks, or NULL. */
    uint64_t subscriber;   /* That thread's ID. */
    Graph *capture;        /* Takes its tasks, or NULL. */
    Tail tail;
    Graph *bound_to; /* Takes its tasks, or NULL. */
    bool is_head;    /* It starts when that graph does. */
};

/* One aclrtRecordEvent call. */
struct Record {
    int references;
    int id_users; /* The hardware ID, if it has one of its own, goes when the last of them does. */
    uint32_t id;
    int device;
    bool is_ex;
    Stream *stream;    /* NULL once the record has run. */
    uint64_t position; /* It has run when its stream has finished this many tasks. */
    double time;       /* 0 without a timestamp. */
};

typedef enum {
    UNWAITABLE,     /* No SYNC flag and no ID: only for timing and progress. */
    ID_PER_RECORD,  /* Ex and plain events: a wait is for the record before it. */
    ID_FOR_LIFE,    /* Flag events and notifies: a wait is for a signal that a reset clears. */
    ID_UNTIL_RESET, /* CANN 5's plain events: a signal too. */
} EventModel;

struct Event {
    Object object;
    EventModel model;
    uint32_t flags, id;
    bool is_ex, has_id, signalled;
    bool was_reset; /* A reset was queued after the latest record. */
    Record *latest;
    Tasks records, waits;     /* Those still queued. */
    Graph *capture;           /* Took the latest record and has not ended, or NULL. */
    uint64_t captured_record; /* The serial of that record. */
    uint64_t count;           /* Of a counting notify. */
};

/* Memory that the runtime knows: allocated, registered or reserved. */
struct Block {
    Object object;
    char *start;
    size_t size;
    int64_t charged; /* Against the device's memory or the host's. */
    Slot *slot;
    int queued; /* Ends of queued copies that lie in it. */
    bool is_pooled, is_managed;
    uint64_t writes; /* By tasks. */
};

/* A copy, or a memset if `source` is NULL. */
typedef struct {
    char *target;
    const char *source;
    size_t count;
    int value, direction;
    Block *target_block, *source_block; /* NULL for pageable memory. */
    uint32_t mark;
    bool watches_source, finishes_if_pageable;
    uint64_t digest, writes_seen;
} Transfer;

/* How long a queued wait lasts: `seconds` from its first attempt, or for ever if that is 0. */
typedef struct {
    uint32_t seconds;
    double expires;
} Timeout;

/* The writes and the first tests are in the order of a counting notify's modes. */
typedef enum {
    SET,
    ADD,
    OR,
    AND = 4,
    BELOW,
    EQUAL,
    ABOVE,
    AT_LEAST,
    ALL_BITS,
    ANY_BIT,
    ANY_BIT_IN_NEITHER,
} Operation;

/* A write to a 64-bit number, or a wait for one. */
typedef struct {
    void *address;
    uint64_t operand;
    Object *owner;
    Operation operation;
    uint32_t mark;
    bool clears;
    Timeout timeout;
} Word;

/* Work in a form that a graph can store, and queue any number of times. */
typedef struct Step {
    aclError (*queue)(Stream *, const struct Step *);
    Object *subject; /* Its event or notify, or NULL. */
    Stream *bound;   /* The bound stream that it was given to, or NULL. */
    union {
        Transfer transfer; /* Only addresses, which are looked up again at each run. */
        Word word;
        uint32_t seconds;
        struct {
            aclrtCallback function;
            void *argument;
            bool blocks;
        };
    };
} Step;

typedef enum {
    BLOCKED,  /* Nothing that the task needs can run now. */
    PROGRESS, /* A task that it needs ran instead. */
    RAN,
} Outcome;

typedef struct {
    Outcome (*attempt)(Task *);
    void (*release)(Task *); /* When the task leaves its queue, run or not. May be NULL. */
} TaskType;

struct Task {
    const TaskType *type;
    Stream *stream;
    TAILQ_ENTRY(Task) in_stream;
    union {
        Transfer transfer;
        struct {
            Event *event;
            Record *record;
            TAILQ_ENTRY(Task) of_event;
            Timeout timeout;
            bool uses_id, is_gate, resets;
        };
        struct {
            aclrtCallback function;
            void *argument;
            bool is_needed;
        };
        struct {
            Stream *leader;
            uint64_t leader_position;
        };
        Word word;
        Block *block;
    };
};

/* queue.c */
bool advance(Stream *stream);
bool advance_afresh(Stream *stream);
aclError stream_fault(const Stream *stream);
aclError report_fault(aclError fault);
aclError make_room(Stream *stream);
Task *submit(Stream *stream, const TaskType *type);
Outcome run_at_once(Task *task);
Outcome give_up_when_due(Task *wait, Timeout *timeout);
void finish_first(Stream *stream);
aclError run_until(Stream *stream, uint64_t finished, double deadline);
void discard_tasks(Stream *stream);

/* stream.c */
aclError stream_open(Context *context, uint32_t flags, Stream **opened);
aclError stream_get(aclrtStream handle, Stream **stream);
aclError stream_given(aclrtStream handle, Stream **stream);
aclError stream_in_context(aclrtStream handle, Stream **stream);
aclError check_stream_context(const Stream *stream);
aclError check_not_capturing(const Stream *stream);
aclError synchronize_context(Context *context, int32_t timeout);
aclError check_timeout(int32_t timeout);
void close_streams(const Context *context);

/* event_tasks.c */
Event *event_open(Kind kind, int device, EventModel model);
aclError event_take_id(Event *event);
void return_late_ids(int device);
aclError queue_record(Stream *stream, const Step *step);
aclError queue_wait(Stream *stream, const Step *step);
aclError queue_reset(Stream *stream, const Step *step);

/* heap.c */
Slot *heap_take(bool on_host, size_t size, Block *owner, char **start);
void heap_give(Slot *slot);
bool heap_find(const void *address, Block **owner);

/* memory.c */
aclError allocate(Kind kind, void **pointer, size_t size, size_t padding) SHARED(allocate);
aclError allocate_padded(void **pointer, size_t size);
Block *block_open(Kind kind, int device, size_t size);
aclError release_memory(Kind kind, void *pointer) SHARED(release_memory);

/* copy.c */
bool overlaps(const char *first, size_t first_size, const char *second, size_t second_size);
aclError locate(Transfer *transfer, const char *address, Block **found);
bool is_on_host(const Block *block);
bool transfer_writes(const Task *task, const char *start, size_t size);
void cancel_transfers(const Block *block, const char *start, size_t size);

/* virtual.c */
bool is_mapped(const char *start, size_t size);

/* callback.c */
aclError add_runtime_call(Stream *stream);

/* listeners.c */
typedef enum { STREAM_CREATED = 1, STREAM_ENDING } StreamState;
void tell_stream_listeners(Stream *stream, StreamState state);
void tell_graph_listeners(Graph *graph);
void forget_graph_listeners(Graph *graph);

/* graph.c */
aclError add_step(Stream *stream, Step step);
void close_graphs(const Context *context);

/* capture.c */
void capture_record(Event *event, Stream *stream);
aclError capture_wait(Event *event, Stream *stream);
bool capture_forbids_blocking(const Context *context);
