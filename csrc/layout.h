/* The ledger's two files. cffi reads this header too, so it has no directives.
 *
 * NAME.ledger is an ag_header followed by slots that never move. NAME.names starts with a count of
 * sweeps, and then has an ag_name before each record. One process writes them; any may read,
 * without a lock. Change AG_LAYOUT with any change here or to the table of calls. */

enum {
    AG_MAGIC = 0x4c474341,
    AG_LAYOUT = 9,
    AG_MAX_FUNCTIONS = 1024,
    AG_MAX_KINDS = 256,
    AG_MAX_DEVICES = 64,
    AG_MAX_THREADS = 256,
    AG_MAX_FINDINGS = 2048,
    AG_MAX_BLIND_CALLS = 32,
    AG_MAX_SHORTAGES = 8,
    AG_MAX_HOLDERS = 5,
    AG_MAX_STREAM_OPS = 2048,
    AG_NO_DEVICE = -1,
    AG_UNKNOWN = -1
};

/* Why a reader cannot vouch for a ledger. Each has a name id in ag_header.gap_details. */
enum ag_gap {
    AG_GAP_FILE_FULL,        /* The process knows more than its file does. */
    AG_GAP_LOST_RECORDS,     /* It had no memory for a record. */
    AG_GAP_LATE_ATTACH,      /* The runtime was loaded before we were. */
    AG_GAP_LOST_HOOKS,       /* A library exports a tracked function that we cannot follow. */
    AG_GAP_UNKNOWN_FUNCTION, /* An acquire function that the table lacks was called. */
    AG_GAP_UNSEEN_CALLS,     /* A handle came or went without a call that we saw. */
    AG_GAP_GUARDS_ONLY,      /* ACL_GUARD_INTERPOSE=0. */
    AG_GAP_NO_PYTHON_STACKS, /* Only a note: every handle is still counted. */
    AG_GAP_REFUSED_CALLS,    /* The simulator refused a call that it does not simulate. */
    AG_GAP_LOST_NAMES,       /* It had no room for a stack, a label or a site. */
    AG_GAP_LOST_FINDINGS,    /* One finding had to make way for another. */
    AG_GAP_MANY_DEVICES, /* It used a device past AG_MAX_DEVICES, whose resets are not followed. */
    AG_GAP_MANY_THREADS, /* Only a note: some thread's last call is not shown. */
    AG_GAP_COUNT
};

enum ag_slot_flag {
    /* What became of the handle. Readers group by these. */
    AG_RECLAIMED = 0x1, /* Gone without its release call; the slot is now a tally of such leaks. */
    AG_DROPPED = 0x2,   /* Its guard was garbage-collected while open. */
    AG_TORN_DOWN = 0x4, /* Its guard was still open when its Device or Context closed. */
    AG_VIEWED = 0x8,    /* Its guard is closed, but a numpy view holds the memory. */
    AG_STUCK = 0x10,    /* Its guard is closed, but the wait for queued work failed. */
    AG_OUTCOME = 0x1f,

    AG_BORROWED = 0x20,  /* Stands for something that we did not see acquired; never reported. */
    AG_RELEASING = 0x40, /* Its release call is in flight. */
    AG_RESETTING = 0x80, /* A reset that will take it is in flight. */
    AG_GUARDED = 0x100,  /* A guard owns it. */
    AG_MARKED = 0x200,   /* Python has a record of it, so the usual close will not do. */
    AG_CLOSING = 0x400,  /* Guards may only wait on it and release it. */
    AG_REVOKED = 0x800,  /* Its device was closed, so guards may not pass it on. */

    AG_LATCHING = 0x1000,   /* An event that stays set from a record until a reset. */
    AG_RECORDED = 0x2000,   /* An event with a record since its creation or last reset. */
    AG_RERECORDED = 0x4000, /* An event with two. */
    AG_EXTERNAL = 0x8000,   /* An event that a graph or another process may record. */
    AG_AWAITABLE = 0x10000, /* An event that its present guard has recorded, and not reset. */
    AG_LENT = 0x100000,     /* An event that goes back to a pool. */

    AG_DEFAULT_STREAM = 0x20000, /* The runtime's handle for the stream that NULL names too. */
    AG_IN_MODEL = 0x40000,       /* A stream whose tasks run later, when its model is executed. */
    AG_IN_BRANCH = 0x80000       /* A stream that captures a branch, which the parent graph owns. */
};

typedef struct {
    uint64_t serial; /* Rises with each acquisition; 0 while the slot is free. Written last. */
    uint64_t handle;
    uint64_t bytes;
    uint64_t context;
    uint32_t site;
    uint32_t gate;
    uint32_t flags;
    uint8_t kind;
    int8_t device;
    uint16_t pins; /* The writer's own: guard calls in flight. */
    union {
        uint32_t tally;       /* When AG_RECLAIMED: how many handles. */
        uint32_t last_record; /* An event's position in the stream ops. */
        uint32_t last_link;   /* A stream's: the host may have waited for its ops before this. */
    };
    /* The writer's own: the list by age, and the hash chain or free list. */
    uint32_t older, newer, next;
} ag_slot;

/* The low bits of a name's id are its place, counted in ag_names, and the rest count the names that
 * were there before it. Id 0 means "none", and no name has the id AG_LOST_NAME. */
enum { AG_PLACE_BITS = 24, AG_LOST_NAME = 0x1000000 };

/* A stack is an array of frame ids, innermost first, with 0 where frames were cut out. A tag is the
 * text "LABEL\0KEEP REASON". */
enum ag_name_type { AG_TEXT, AG_FRAME, AG_STACK, AG_SITE };

typedef struct {
    uint32_t id;   /* Written last, and cleared first when the name is swept away. */
    uint16_t size; /* Of the content, which never changes. A site's is its key. */
    uint8_t type;
    /* The writer's own. */
    uint8_t is_marked;
    uint32_t holds;
    uint32_t next; /* In the hash chain or the free list. */
} ag_name;

typedef struct {
    uint32_t file;     /* For native code: the library's path, a NUL, and which build it was. */
    uint32_t function; /* 0 for native code. */
    uint64_t position; /* A line, or for native code a return address as the library has it. */
} ag_frame;

typedef struct {
    uint64_t count, bytes, peak_count, peak_bytes;
} ag_usage;

typedef struct {
    uint32_t stack;
    uint32_t tag;
    uint16_t function;
    uint16_t kind;
    int16_t device;
    uint16_t by_cann; /* One of CANN's libraries acquired it for itself. */
} ag_site_key;

typedef struct {
    ag_site_key key;
    ag_usage usage;
    uint32_t tally_slot; /* The writer's own, as is the list of sites. */
    uint32_t next;
} ag_site;

enum ag_misuse {
    AG_DOUBLE_RELEASE,
    AG_UNKNOWN_RELEASE,
    AG_WRONG_RELEASE,
    AG_USE_AFTER_RELEASE,
    AG_RELEASE_AFTER_RESET,
    AG_NO_CONTEXT,
    AG_WRONG_CONTEXT,
    AG_WAIT_WITHOUT_RECORD,
    AG_EARLY_EVENT_REUSE,
    AG_CALL_AFTER_FORK,
    AG_VIOLATION /* The simulator's. */
};

/* Occurrences with equal keys are one finding. */
typedef struct {
    uint32_t misuse;
    uint32_t gate;
    uint32_t function;
    uint32_t stack;
    uint32_t site;           /* Where the handle was acquired, without the tag. */
    uint32_t other_function; /* The earlier call that makes this one wrong, or 0. */
    uint32_t other_stack;
    uint32_t code; /* A violation's, as a name. */
} ag_finding_key;

typedef struct {
    ag_finding_key key;
    uint64_t count;  /* Written last; 0 when the entry is free or was retracted. */
    uint64_t serial; /* Of the latest occurrence. */
    uint32_t thread, other_thread;
    uint32_t message; /* A violation's, as a name. */
    uint32_t family;  /* The writer's own: equal for one mistake on one line, whoever called it. */
} ag_finding;

/* A function that is not tracked, or that the simulator refused, and when it was last called. */
typedef struct {
    uint64_t serial; /* Written last; 0 while the entry is free. */
    uint32_t gap;
    uint32_t gate;
    uint32_t name;
} ag_blind_call;

typedef struct {
    uint64_t count, bytes;
    uint32_t site;
} ag_holder;

typedef struct {
    int64_t time_ns;
    int32_t code;
    uint32_t recovered; /* A later request of the same sort succeeded. */
    ag_holder request;
    ag_holder holders[AG_MAX_HOLDERS];
} ag_shortage;

typedef struct {
    uint32_t id; /* The kernel's thread id; 0 if the entry was never used. */
    uint32_t taken;
    uint32_t function;
    uint32_t stack;
    uint32_t in_flight;
    int64_t started_ns;
    uint64_t stream, event;
    char name[16];
} ag_thread_record;

enum ag_op {
    AG_OP_RECORD,
    AG_OP_WAIT,
    AG_OP_RESET,
    AG_OP_STREAM_DONE,
    AG_OP_EVENT_DONE,
    AG_OP_WAITS_DONE,
    AG_OP_CONTEXT_DONE,
    AG_OP_CREATED
};

typedef struct {
    /* A default stream goes by its context's handle. A notify or a value in memory is event 0. */
    uint64_t stream, event, context;
    uint32_t stack;
    uint16_t function;
    uint8_t op;
    uint8_t latching;
} ag_stream_op;

typedef struct {
    uint32_t used;
    uint32_t set_count;
    uint32_t contexts;
    uint64_t default_context;
    int64_t sampled_ns;
    /* AG_UNKNOWN until known. */
    int64_t free_bytes, total_bytes, free_streams, free_events, torch_allocated, torch_reserved;
} ag_device;

typedef struct {
    uint32_t magic; /* Written last. */
    uint32_t layout;
    uint32_t pid;
    uint32_t exited;
    uint32_t is_simulated; /* Known once it has had a device. */
    int64_t started_ns;
    char host[72], program[16], chip[32], rank[16], attempt[16], visible_devices[256];

    uint64_t serial; /* The latest given to a slot or a finding. */
    uint32_t slot_count;
    uint32_t names_size;
    uint32_t finding_count; /* The entries past these were never used. */
    uint32_t init_count;
    uint32_t gaps; /* A bit for each ag_gap. */
    uint32_t gap_details[AG_GAP_COUNT];
    uint64_t step;
    uint64_t call_count;
    uint64_t last_finding;
    uint64_t last_lost_finding;
    uint64_t shortage_count;
    uint64_t stream_op_count;

    uint64_t successes[AG_MAX_FUNCTIONS];
    ag_usage usage[AG_MAX_KINDS];
    ag_device devices[AG_MAX_DEVICES];
    ag_thread_record threads[AG_MAX_THREADS];
    ag_finding findings[AG_MAX_FINDINGS];
    ag_blind_call blind_calls[AG_MAX_BLIND_CALLS];
    ag_shortage shortages[AG_MAX_SHORTAGES];
    ag_stream_op stream_ops[AG_MAX_STREAM_OPS]; /* A ring. */
} ag_header;
