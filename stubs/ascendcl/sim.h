/* The simulator's state, and what its files offer one another.
 *
 * One lock guards everything. A public function is one `CALL(...)`, and all that is declared here
 * runs with the lock held. Only functions that are said to block let go of it. */
#pragma once

#include "acl.h"
#include "settings.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/queue.h>

enum {
    NO_DEVICE = -1,
    CALL_SLOTS = 1021,
    MAX_VIOLATIONS = 1000,
    MAX_LOGGED = 1000,
    SIZE_CLASSES = 48
};

/* The head of everything that has a handle. */
typedef struct Object {
    struct Object *next_in_bucket;
    LIST_ENTRY(Object) of_kind;
    void (*on_close)(struct Object *); /* Gives back what the handle holds. May be NULL. */
    void (*on_free)(struct Object *);  /* Runs when the last reference goes. May be NULL. */
    uintptr_t key;
    Kind kind;
    int device; /* Closing this device closes the object. */
    int references;
    bool open;
    bool internal; /* The runtime's own, so left out of the program's counts. */
} Object;

typedef struct Block Block;
typedef struct Event Event;
typedef struct Graph Graph;
typedef struct Listener Listener;
typedef struct Record Record;
typedef struct Slot Slot;
typedef struct Span Span;
typedef struct Stream Stream;
typedef struct Task Task;
typedef TAILQ_HEAD(, Task) Tasks;

typedef struct {
    Object object;
    uint64_t serial; /* Tells this context from a later one at the same address. */
    Stream *default_stream;
    int hidden_streams;
    aclError fault; /* Spread from a stream that stops on failure. */
} Context;

typedef struct {
    uint32_t *spare, spare_count, capacity, next;
} Ids;

typedef struct {
    Context primary;
    int set_count;
    int contexts; /* The device is open while there is one. */
    Ids ids[RESOURCE_COUNT];
    struct {
        uint32_t *ids;
        size_t count, capacity;
        int64_t refusals;
    } late; /* Event IDs that are no longer in use, and have yet to come back. */
} Device;

typedef struct {
    const char *code;
    char *message;
} Violation;

typedef struct {
    bool ready;
    bool finalized;
    uint64_t init_count;
    char *first_config; /* The text that the first aclInit read, or NULL. */
    bool has_default_device;
    int default_device;
    Device devices[MAX_DEVICES];
    int open_devices;
    uint64_t serial;

    Object **buckets;
    size_t bucket_count, object_count;
    LIST_HEAD(, Object) objects[KIND_COUNT];

    Span **spans; /* By address. */
    size_t span_count, span_capacity, scribbled;
    Slot *spare_slots[2][SIZE_CLASSES];
    int pages_file; /* Backs physical memory; 0 until needed. */
    uint64_t pages_end;

    LIST_HEAD(, Stream) busy_streams;
    uint64_t search;     /* Numbers each walk along the waits. */
    aclError obstacle;   /* The fault of a stream that the last walk met. */
    uint64_t host_calls; /* Host functions started. */
    int hosting_threads; /* Host functions running. */
    uint64_t pageable_writes;
    int open_gates; /* Queued waits that were ahead of their record. */
    int captures;
    Listener *stream_listeners;
    uint32_t op_wait_seconds;

    int64_t live[KIND_COUNT], reclaimed[KIND_COUNT];
    int64_t held[RESOURCE_COUNT], peak[RESOURCE_COUNT], host_bytes;
    struct {
        const char *name;
        uint64_t count;
    } calls[CALL_SLOTS];
    Violation violations[MAX_VIOLATIONS];
    size_t violation_count;
    char *logged[MAX_LOGGED];
    size_t logged_count;
} Simulator;

extern Simulator sim;

/* Exports a function, under a name of our own, to the other libraries of the split layout. */
#define SHARED(name) __asm__("aclsim_" #name) API

/* runtime.c */
#define CALL(work) (enter(__func__), leave(is_absent() ? refuse_absent() : (work)))
void enter(const char *function) SHARED(enter);
aclError leave(aclError result) SHARED(leave);
bool is_absent(void) SHARED(is_absent);
aclError refuse_absent(void) SHARED(refuse_absent);
void lock(void);
void unlock(void) SHARED(unlock);
const char *current_function(void) SHARED(current_function);
void hold_for_call(Object *object);
typedef struct {
    const char *function;
    Object *held[12];
    size_t held_count;
} Call;
/* Let go of the lock, so that the program's code can make calls of its own on this thread. */
Call suspend_call(void);
void resume_call(Call outer);
double now(void);
void local_time(time_t time, struct tm *local);
double deadline_after(int32_t milliseconds);
void announce_change(void);
bool await_change(double deadline);
bool start_thread(void *(*run)(void *), void *argument);
void *must(void *allocated) SHARED(must) __attribute__((returns_nonnull));

/* errors.c */
/* What a failure leaves behind. Most leave all three. */
enum { NO_TRACE = 0, ERROR_TEXT = 1, LOG_LINES = 2, LAST_ERROR = 4 };
void explain(unsigned traces, const char *format, ...) SHARED(explain)
    __attribute__((format(printf, 2, 3)));
#define fail_leaving(traces, code, ...) (explain(traces, __VA_ARGS__), (code))
#define fail(code, ...) fail_leaving(ERROR_TEXT | LOG_LINES | LAST_ERROR, code, __VA_ARGS__)
/* The vendor logs most of what it does not support as a warning. */
#define decline(...) fail_leaving(ERROR_TEXT, RT_FEATURE_NOT_SUPPORT, __VA_ARGS__)
void publish_error(const char *function, aclError code);
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(INVALID_PARAM, "the argument check `%s` failed", #condition);              \
    } while (0)

/* usage.c */
extern const char *const kind_names[KIND_COUNT];
void count_call(const char *function);
void violation(const char *code, uint32_t mark, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
uint32_t observer_mark(void);
API void aclsimNoteRefusal(const char *function);
/* Fail for want of simulation. What a chip or a generation lacks is not refused, but declined. */
#define not_simulated(what, ...) (aclsimNoteRefusal(what), fail(API_NOT_SUPPORT, __VA_ARGS__))
void write_report(void);
void write_json_string(FILE *out, const char *text);

/* objects.c */
void *object_new(Kind kind, size_t size, int device) SHARED(object_new);
void object_open(Object *object, Kind kind, uintptr_t key, int device) SHARED(object_open);
void object_set_internal(Object *object, bool internal) SHARED(object_set_internal);
void *object_find(Kind kind, uintptr_t key) SHARED(object_find);
aclError object_get(Kind kind, const void *handle, void *out) SHARED(object_get);
void note_stale(Kind kind, const void *handle) SHARED(note_stale);
#define stale(kind, handle) (note_stale(kind, handle), RT_INVALID_HANDLE)
void *object_hold(void *object);
void object_drop(void *object);
void object_close(void *object) SHARED(object_close);
void object_reclaim(void *object);
aclError object_destroy(Kind kind, const void *handle) SHARED(object_destroy);
#define EACH(item, kind)                                                                           \
    for (item = (void *)LIST_FIRST(&sim.objects[kind]); item;                                      \
         item = (void *)LIST_NEXT((Object *)item, of_kind))

/* card.c */
const char *card_join(const char *path);
void card_leave(void);
void card_forget(void);
bool card_take(int device, Resource resource, int64_t amount);
void card_give(int device, Resource resource, int64_t amount);
int64_t card_available(int device, Resource resource);
aclError exhausted(int device, Resource resource);
bool id_take(int device, Resource resource, uint32_t *id);
void id_give(int device, Resource resource, uint32_t id);

/* json.c */
bool json_is_valid(const char *text);
const char *json_member(const char *object, const char *name);

/* device.c */
aclError check_settings(void);
aclError check_device(int32_t device);
aclError require_feature(unsigned feature);
aclError get_device(int32_t *device);
bool has_lost_device(void);
aclError bound_context(Context **context);
aclError current_context(Context **context);
aclError current_device(int *device) SHARED(current_device);
void bind_thread(Context *context, bool by_set_device);
void forget_context(void);
