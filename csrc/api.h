/* What the core exports. cffi reads this header too, so it has no directives. */

/* ---- The table of calls ---- */

enum ag_action {
    AG_UNWATCHED, /* Looked up for our own use, and not hooked. */
    AG_ACQUIRE,
    AG_RELEASE,
    AG_USE,
    AG_ORDER,       /* Queues, or tells the host about, the row's `op`. */
    AG_NAME_STREAM, /* Gives a handle for the default stream. */
    AG_INIT,
    AG_FINALIZE,
    AG_SET_DEVICE,
    AG_RESET_DEVICE,
    AG_SET_CONTEXT,
    AG_UNLISTED /* Acquires or releases what we do not follow: it is left out, or newer. */
};

/* AG_CANN_6 stands for all from there to 8.3, which differ in the functions that they export. */
enum ag_generation { AG_CANN_5, AG_CANN_6, AG_CANN_8_5 };

enum ag_result { AG_RETURNS_CODE, AG_RETURNS_HANDLE, AG_RETURNS_NOTHING };

typedef struct {
    const char *name;
    uint8_t action, kind, op, returns;
    /* Which argument plays each role, from 1. 0 where there is none. */
    uint8_t out, out_id, handle, key, bytes, flags, device, status, members;
    uint8_t stream, event, other_event, memory, other_memory;
    uint8_t properties;    /* An aclrtPhysicalMemProp, which names the device. */
    uint8_t pages;         /* The physical memory that it maps, whose device it takes. */
    uint8_t direction;     /* An aclrtMemcpyKind. */
    uint8_t links_host;    /* The host may learn by it that the stream's earlier work has run. */
    uint8_t done_status;   /* The value of `*status` that means complete. */
    uint8_t needs_context; /* Fails on a thread that has none. */
    uint8_t same_context;  /* Fails unless the stream belongs to the current one. */
    uint8_t shared;        /* May give a handle that is already live; each needs a release. */
    uint8_t may_survive;   /* The driver decides whether what it gives outlives the device. */
    uint8_t forced;        /* Ignores the reference count. */
    uint8_t since;         /* The core and the guards do not call it on an older generation. */
    uint32_t sets, clears; /* Flags of the stream's slot. */
    const char *reason;    /* Why it is left out. */
} ag_row;

/* What a device, or the host, can run out of. */
enum ag_resource {
    AG_DEVICE_MEMORY = 0x1,
    AG_HOST_MEMORY = 0x2,
    AG_STREAMS = 0x4,
    AG_EVENTS = 0x8,
    AG_NOTIFIES = 0x10,
    AG_MODELS = 0x20
};

/* A row of kinds.def. */
typedef struct {
    const char *name;
    bool in_bytes;
    uint16_t release; /* A function, or 0. */
    uint8_t turn;
    uint8_t takes; /* Resources. */
    uint16_t traits;
} ag_kind_row;

/* Row `function`, or NULL past the last. Row 0 stands for no function. */
const ag_row *ag_row_of(int function);
/* Row `kind`, or NULL past the last. Row 0 stands for no kind. */
const ag_kind_row *ag_kind_of(int kind);
/* What has run out when `function` returns `code`, or 0 if nothing has. */
int ag_resource_behind(int code, int function);
/* A hash of the version, the ledger's layout, the tables and this header. Every version of the core
 * has this function, so that a binding can ask one that was preloaded. */
int ag_layout(void);
/* The same for the binding, which defines it. */
int ag_binding_layout(void);

/* ---- CANN ---- */

enum ag_feature {
    AG_EX_EVENTS,        /* Without them, a plain event stays set until a reset. */
    AG_COUNTED_RESETS,   /* Without them, one reset ends the device for everyone. */
    AG_DEFERRED_DESTROY, /* An Ex event may be destroyed while waits on it are queued. */
    AG_UNALIGNED_COPIES  /* A queued copy within a device needs no alignment. */
};

/* Whether the runtime has a feature, or a function. Known once any thread has had a context. */
bool ag_runtime_has(enum ag_feature feature);
bool ag_runtime_offers(int function);

enum ag_origin {
    AG_FROM_PROGRAM,
    AG_FROM_CANN,
    AG_FROM_MODEL_API /* CANN too, but it allocates outputs that the program must free. */
};

enum ag_origin ag_origin_of_library(const char *path);

/* ---- Attaching ---- */

/* Hook what is loaded, and from now on what gets loaded. Call only from a library initialiser. */
void ag_attach(void);
/* Make guards call the loaded library at `path`, which the caller keeps open. */
void ag_use_runtime(const char *path);
/* The file that provides `function`, or NULL if none does. */
const char *ag_provider(int function);
/* The hook that stands for a runtime function's address, or 0. */
uintptr_t ag_hook_for(uintptr_t address);
/* Leave Python frames from files under `folder` out of stacks. */
void ag_hide_frames(const char *folder);

/* Why the calls of a program, or of those that it starts, would not reach its job. */
enum ag_escape {
    AG_NO_ESCAPE,
    AG_ESCAPE_ENVIRONMENT, /* It lacks LD_PRELOAD or the job's variables. */
    AG_ESCAPE_STATIC,      /* Or it is for another kind of machine. */
    AG_ESCAPE_PRIVILEGED,
    AG_ESCAPE_SANDBOX /* The core's file is out of its reach, or every way to the job is. */
};

/* The escape that follows from the program's file alone. */
enum ag_escape ag_escape_of(const char *path);

/* ---- Reading ---- */

enum { AG_COHORTS = 16, AG_INDEX_WORDS = 8 };

typedef struct {
    uint64_t count, bytes, last_serial;
    uint32_t site, gate;
    uint16_t outcome;
    uint8_t kind;
    int8_t device;
    /* In a snapshot, the totals by when they were acquired: in which equal part of all serials. */
    uint64_t cohort_counts[AG_COHORTS], cohort_bytes[AG_COHORTS];
} ag_group;

/* This process's ledger, made on first use, after a check for lost hooks. NULL without memory. */
ag_header *ag_own_header(void);
const char *ag_own_names(void);
const char *ag_own_id(void);
/* Group a ledger's first `slot_count` slots, which may be changing, into `groups`. `capacity` is a
 * power of two, and `index` has AG_INDEX_WORDS zeroed words for each. Returns how many groups there
 * are, or -1 if `capacity` is too small. */
int64_t ag_group_slots(const ag_header *header, size_t slot_count, ag_group *groups,
                       uint32_t *index, size_t capacity);
/* The same, for this process's handles that are newer than an odd number of `bounds`: rising
 * serials, at least one. Handles older than all of them add nothing to the cost. */
int64_t ag_group_within(const uint64_t *bounds, size_t count, ag_group *groups, uint32_t *index,
                        size_t capacity);

/* Copy a header that may be changing, without the findings that are half written. Returns the first
 * position in the ring of stream ops that the copy still has. */
uint64_t ag_copy_header(const ag_header *header, ag_header *copy);

/* ---- Scopes and gates. A scope is a gate's number << 32 | a tag's name id. ---- */

/* Keep a name from being swept away, until ag_let_go. The low half of a hold is the name's id. */
uint64_t ag_hold(uint32_t id);
void ag_let_go(uint64_t hold);
/* A hold on a tag. */
uint64_t ag_tag(const char *text, size_t size);
/* False while thousands of tags have live handles, each of which is a site for readers to read. */
bool ag_has_room_for_label(void);
/* Set the scope of the calls that this thread makes without guards. */
void ag_set_thread_scope(uint64_t scope);
/* Returns the serial that everything from now on will be newer than. */
uint64_t ag_gate_open(void);
/* Whether any handle or finding is newer than `serial`, or there is a gap. */
bool ag_anything_since(uint64_t serial);
/* Start each kind's peaks in the header again from its present use. */
void ag_reset_peaks(void);
void ag_step(void);

/* Let `after` calls pass and fail the next, counting acquisitions of `kind` (0: of any kind), or
 * else calls of `function`. `code` 0 is the kind's usual one. False if a fault is set already. */
bool ag_fault_set(int kind, int function, int64_t after, int code);
/* The function that the fault now set has failed, or 0. */
int ag_fault_fired(void);
void ag_fault_clear(void);

/* ---- Guards ----
 * A token names a slot and its serial. Each call pins its tokens, runs under their context, and
 * puts the caller's back. A status is 0, the runtime's code, or one of these. */

enum ag_status {
    AG_CLOSED = 1,         /* A token is stale or closing. */
    AG_BUSY = 2,           /* Another thread is using the handle. */
    AG_PENDING = 3,        /* The work has not finished. */
    AG_MISSING = 4,        /* The runtime lacks the function. */
    AG_NO_ROOM = 5,        /* The ledger has no memory. */
    AG_CAPTURED = 6,       /* The calls succeeded, but went into a graph that is being captured. */
    AG_OVERLAP = 7,        /* The two sides of a copy share bytes. */
    AG_ELSEWHERE = 8,      /* The stream is on another device than the memory. */
    AG_WRONG_KIND = 9,     /* The handle is live as something else. */
    AG_OTHER_CONTEXT = 10, /* An event and a stream belong to different contexts. */
    AG_UNRECORDED = 11,    /* The event to wait for is not AG_AWAITABLE. */
    AG_UNUSUAL = 12        /* No call was made, as the notes of a lease cannot hold it. */
};

/* Call `function(&handle, a, b)` in the context of the token `place`, or if that is 0 in the
 * thread's. Returns a token, or a negated status. */
int64_t ag_guard_acquire(uint64_t place, int function, uint64_t a, uint64_t b, uint64_t scope);
/* A token for someone else's handle, which goes stale when that is seen released. A stream's is
 * refused if it was destroyed, or is live as another kind. */
int64_t ag_guard_borrow(int kind, uint64_t handle);
/* A token for a handle that Python will release. `kind` 0 is any whose handles are addresses. */
int64_t ag_guard_own(int kind, uint64_t handle, uint64_t scope);
/* Put the handle down to the caller's stack and `scope`. Returns a new token; the old one is stale.
 * If `pool` is not 0, this is a lease from the pool of that number, and the core keeps notes of it.
 */
int64_t ag_guard_transfer(uint64_t token, uint64_t scope, uint64_t pool);
/* Take as many notes of a pool's leases as fit, and return how many words they have. Each is
 * the event's token, the stream that recorded it and the stream that waited for it, or 0. One with
 * only a waiter has ended, and its token is the pool's again. */
size_t ag_guard_collect(uint64_t pool, uint64_t *words, size_t capacity);
/* Exchange the events behind two tokens, unless one is AG_BUSY. Each keeps its site. */
int ag_guard_swap(uint64_t token, uint64_t other);

/* Release the handle, unless it is AG_BUSY. */
int ag_guard_release(uint64_t token);
/* The same for the usual close, to which a handle is also AG_BUSY if it is marked or closing, or is
 * a stream with work left. Any error of that work is returned. */
int ag_guard_close(uint64_t token);
/* Give up a token from ag_guard_borrow or ag_guard_own, calling nothing. A handle that the hooks
 * saw acquired stays in the ledger, with no guard. */
void ag_guard_forget(uint64_t token);
/* Change a slot's flags. Returns AG_BUSY while it is pinned, though the change is made. */
int ag_guard_flag(uint64_t token, int set, int clear);
/* The handle, or 0 if the token is stale or closing. */
uint64_t ag_guard_handle(uint64_t token);
/* The context that the handle belongs to, or 0. */
uint64_t ag_guard_context_of(uint64_t token);
/* Whether a call that ends the token's handle is in flight. A stream's work may still be running.
 */
bool ag_guard_is_ending(uint64_t token);
/* A copy of the token's slot, all zero if it is stale. */
ag_slot ag_guard_slot(uint64_t token);
/* Write up to `capacity` tokens of the guards in a context, newest first; return their number.
 * Those whose own context is gone count as `device`'s, unless that is AG_NO_DEVICE. */
size_t ag_guard_tokens(uint64_t context, int device, uint64_t *tokens, size_t capacity);
/* The same for all guarded streams and contexts, at a cost that other handles do not add to. */
size_t ag_guard_queues(uint64_t *tokens, size_t capacity);
/* The kind of the live handle at an address, or 0. */
int ag_kind_at(uint64_t address);
/* Whether a handle that no guard owns would be harmed by a reset of `device`. */
bool ag_device_has_others(int device);

/* Make the context of a token's handle the thread's current one, and leave it so. */
int ag_guard_enter(uint64_t token);

/* Each side is a token and an offset, or token 0 and an address. With a stream, it is queued.
 * `direction` is an aclrtMemcpyKind, or 16 or 17 to fill with the byte `from_offset`. */
int ag_guard_copy(uint64_t to, uint64_t to_offset, uint64_t from, uint64_t from_offset,
                  uint64_t bytes, int direction, uint64_t stream);
/* Call an AG_ORDER function with the tokens that it takes. A query may give AG_PENDING. */
int ag_guard_order(int function, uint64_t event, uint64_t stream);
/* Record `event` on `producer`, then make `waiter` wait for it. Either may be 0. A record
 * by itself makes the event AG_AWAITABLE, which a wait by itself needs. */
int ag_guard_hand_off(uint64_t event, uint64_t producer, uint64_t waiter);
/* One of the two, as an event's guard asks for it: for a lease it is noted, or else AG_UNUSUAL. */
int ag_guard_link(uint64_t event, uint64_t producer, uint64_t waiter);
/* Whether work on the stream now goes into a graph. */
bool ag_guard_is_capturing(uint64_t stream);
/* Repeat a query of an event for up to `seconds`. Readers see the thread as blocked, from the first
 * such call until ag_guard_stop_waiting. */
int ag_guard_poll(int query, uint64_t event, double seconds);
/* Wait up to `seconds` for a stream to be empty, and return any error of its tasks. Readers see the
 * thread as blocked, and unless this returns 0 they do until ag_guard_stop_waiting. */
int ag_guard_finish(uint64_t stream, double seconds);
/* Make the runtime's own wait for a stream on behalf of the thread at `stack`, out of sight. */
int ag_guard_block(uint64_t stream, uint32_t stack);
void ag_guard_stop_waiting(void);
/* The name id of the calling thread's stack. */
uint32_t ag_guard_stack(void);
int ag_guard_elapsed(float *ms, uint64_t start, uint64_t end);
/* Call a function that takes no token. Returns its result as it is, or AG_MISSING. */
uint64_t ag_guard_call(int function, uint64_t a, uint64_t b, uint64_t c);
/* Whether this thread has a live context. Asking has no side effect. */
bool ag_guard_has_context(void);
/* This thread's latest watched call, if that failed with `status`; else 0. */
int ag_guard_failed_function(int status);
