/* One call into the runtime, as the core follows it. */
#pragma once

#include "threads.h"

typedef struct ag_call {
    ag_function function;
    const ag_row *row;
    const ag_word *args; /* From [1]; [0] is 0, which is what a role that the row lacks reads. */
    ag_thread *thread;
    uint64_t scope;
    uint32_t stack;
    bool by_guard;    /* Guards refuse misuse themselves, with an exception. */
    bool by_cann;     /* One of CANN's libraries makes it for itself. */
    bool is_nested;   /* And does so inside another watched call. */
    bool in_callback; /* The program makes it, inside another watched call. */
    bool has_finding;
    bool is_unknown; /* If it succeeds, it was given a handle that we never saw acquired. */
    bool is_late;    /* If this release fails, a reset had taken its handle. */
    bool ends_context, ends_device;
    uint64_t token;  /* Of the handle that it acquired, or is releasing. */
    ag_slot *slot;   /* The one that it is releasing. */
    uint64_t stream; /* The one that it names, or 0 for NULL. See ag_stream_of. */
    uint32_t stream_flags;
    uint64_t context; /* The one that it may end. */
    int device;
    uint32_t references; /* To the device, that it gives up. */
    uint32_t turn;       /* Its place among the calls on devices; 0 if one was in flight. */
    int default_state;   /* Whether the default context is alive afterwards, or AG_UNKNOWN. */
    ag_suspicion suspicion;
} ag_call;

static inline ag_ending ag_ending_of(const ag_call *call) {
    return (ag_ending){call->function, call->stack};
}

/* The stream that a call names. A default stream goes by its context's handle. */
static inline uint64_t ag_stream_of(const ag_call *call) {
    return call->stream || !call->row->stream ? call->stream : call->thread->context;
}

static inline bool ag_sees_every_call(const ag_ledger *ledger) {
    unsigned harmless = 1u << AG_GAP_FILE_FULL | 1u << AG_GAP_NO_PYTHON_STACKS |
                        1u << AG_GAP_REFUSED_CALLS | 1u << AG_GAP_LOST_FINDINGS |
                        1u << AG_GAP_MANY_THREADS;
    return !(load_relaxed(&ledger->header->gaps) & ~harmless);
}

/* ---- watch.c ---- */

/* What every hook does: watch a call to `target` from `caller`, and return its result. */
ag_word ag_watch_hooked(ag_function function, ag_address target, const ag_word *args,
                        const void *caller);
/* Watch and make a call whose fields up to `by_guard` are set. Enter with the lock held; it is
 * released on return. */
ag_word ag_watch_locked(ag_call *call, ag_address target);
/* Tell readers that the thread is in this call. */
void ag_show_call(const ag_call *call);

/* ---- track.c ---- */

/* The device that a call asks for something on. Needs the lock. */
int ag_device_of(const ag_call *call);
/* As ag_site_id, through the thread's cache. */
uint32_t ag_site_of(ag_thread *thread, ag_site_key key);
/* Enter a handle at the call's site. Needs the lock. */
ag_slot *ag_track(const ag_call *call, ag_kind kind, uint64_t handle, uint64_t bytes,
                  unsigned flags);

/* ---- findings.c: all but the simulator's two need the lock ---- */

/* Write a finding about `call`. `site` is where the handle came from, and `earlier` the call that
 * makes this one wrong; either may be zero. */
ag_suspicion ag_find(ag_call *call, enum ag_misuse misuse, uint32_t site, ag_ending earlier);
void ag_retract(ag_suspicion suspicion);
uint32_t ag_simulator_mark(void);
void ag_simulator_report(const char *code, const char *message, uint32_t mark);

/* ---- blind_calls.c ---- */

/* Note a call to `function`, and the gap that it leaves. Needs the lock. */
COLD void ag_note_blind_call(ag_thread *thread, enum ag_gap gap, const char *function);
void ag_simulator_refusal(const char *function);

/* ---- misuse.c: all need the lock ---- */

/* Check the call's thread and the handles that it uses. */
void ag_check_use(ag_call *call);
/* Say what is wrong with releasing a handle that is not live. */
void ag_check_dead_release(ag_call *call, uint64_t handle);
/* Suspect the release of a handle that may have gone with its device. */
COLD void ag_check_late_release(ag_call *call);
/* Keep or retract what was suspected, now that the call has returned `code`. */
void ag_settle(ag_call *call, int code);

/* ---- cann.c ---- */

/* Whose code is in the module at `path`, which is loaded at `base`. */
ag_caller ag_caller_in(const char *path, uintptr_t base);
/* Whether the program may hold handles from the rt* functions, which lie below the ones that we
 * watch. Needs the lock. */
bool ag_may_use_lower_layer(ag_ledger *ledger);

/* ---- generation.c ---- */

/* Ask the runtime for its version. Needs no lock. */
void ag_learn_generation(void);

/* ---- init.c ---- */

/* Count an aclInit or aclFinalize that has returned `code`, and return the code that its caller
 * would have had if no guard had come first. Needs no lock. */
int ag_count_init(const ag_call *call, int code);

/* ---- streams.c: all need the lock ---- */

/* Set the call's `stream` and `stream_flags`. */
void ag_resolve_stream(ag_call *call);
/* Set and clear the flags that the call's row names. */
void ag_flag_stream(const ag_call *call);
/* Note that `handle` is the default stream of the thread's context. */
void ag_name_default_stream(const ag_call *call, uint64_t handle);
/* Note that a stream is destroyed, and its subscriptions with it. */
void ag_end_stream(const ag_call *call, uint64_t stream);

/* ---- shortages.c ---- */

/* If `code` says that something ran out, keep the request and the top holders. Needs the lock. */
void ag_note_shortage(const ag_call *call, int code);

/* The code with which a call usually fails when what it needs has run out. */
int ag_shortage_code(const ag_row *row);

/* Mark the shortages that the success of `call` has put right. Needs the lock. */
COLD void ag_note_recovery(const ag_call *call);

/* ---- ordering.c: all need the lock ---- */

/* The slot flags of the event that a call creates. */
unsigned ag_event_flags(const ag_call *call);
void ag_check_order(ag_call *call);
/* Note an AG_ORDER call that has succeeded. */
void ag_finish_order(ag_call *call);
/* Note a call with `links_host` that has succeeded. */
void ag_finish_link(const ag_call *call);
/* Keep the call's suspicion until its event is recorded. False if the wait does not block. */
bool ag_await_record(ag_call *call);
/* Add a step to the ring of stream ops. `event_slot` may be NULL. */
void ag_note_op(const ag_call *call, enum ag_op op, uint64_t stream, uint64_t event,
                ag_slot *event_slot);

/* ---- devices.c ---- */

/* Ask the runtime for the thread's context, and its device if that is news. Needs no lock. */
void ag_learn_context(ag_thread *thread);
/* Whether the thread's context has not been seen to end. Needs the lock. */
bool ag_has_context(ag_thread *thread);
/* Count references to devices, and mark what a reset or a context's end will take. Needs the lock.
 */
void ag_devices_before(ag_call *call);
/* After a call that has succeeded, ask what is left of its device. Needs no lock. */
void ag_devices_ask(ag_call *call);
/* Reclaim what was marked, or undo all that. Needs the lock. */
void ag_devices_after(ag_call *call, bool succeeded);
/* About once a second, ask what the thread's device has left. Needs no lock. */
void ag_sample_device(ag_thread *thread);

/* ---- faults.c ---- */

/* Count a call against the injected fault; return the code to fail it with, or 0. Needs the lock.
 */
int ag_fault_due(ag_fault *fault, ag_function function);
