#include "threads.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(AG_KNOWN_NAMES == 1 << (64 - 53), "ag_known_frame_at spreads over all of them");

static _Thread_local ag_thread *current;
static pthread_key_t exit_key;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static bool has_exit_key;

/* The record keeps the thread's last call until another thread needs it. */
static void end_thread(void *state) {
    ag_thread *thread = state;
    if (thread->ledger == ag_ledger_if_any()) {
        ag_lock(thread->ledger);
        if ((*thread->link = thread->next))
            thread->next->link = thread->link;
        ag_unlock(thread->ledger);
        thread->record->in_flight = 0;
        store_release(&thread->record->taken, 0);
    }
    current = NULL;
    free(thread);
}

static void make_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, end_thread) == 0;
}

static ag_thread_record *take_record(ag_ledger *ledger) {
    ag_thread_record *stalest = NULL;
    ag_lock(ledger);
    for (int at = 0; at < AG_MAX_THREADS; at++) {
        ag_thread_record *record = &ledger->header->threads[at];
        if (!load_acquire(&record->taken) && (!stalest || record->started_ns < stalest->started_ns))
            stalest = record;
    }
    if (stalest)
        *stalest = (ag_thread_record){.taken = 1};
    else
        ag_note_gap(ledger, AG_GAP_MANY_THREADS);
    ag_unlock(ledger);
    return stalest;
}

static void add_to_list(ag_ledger *ledger, ag_thread *thread) {
    ag_lock(ledger);
    if ((thread->next = ledger->threads))
        thread->next->link = &thread->next;
    thread->link = &ledger->threads;
    ledger->threads = thread;
    ag_unlock(ledger);
}

COLD static ag_thread *start_thread(void) {
    ag_ledger *ledger = ag_ledger_get();
    if (!ledger)
        return NULL;
    ag_thread *thread = current; /* Left from the parent, if this is a forked child. */
    if (thread) {
        memset(thread, 0, sizeof *thread);
    } else if (!(thread = calloc(1, sizeof *thread))) {
        ag_gap(ledger, AG_GAP_LOST_RECORDS, "");
        return NULL;
    }
    ag_thread_record *record = take_record(ledger);
    thread->record = record ? record : &thread->spare_record;
    thread->record->id = (uint32_t)syscall(SYS_gettid);
    prctl(PR_GET_NAME, thread->record->name);
    thread->ledger = ledger;
    thread->device = AG_NO_DEVICE;
    thread->is_main = thread->record->id == ledger->header->pid;
    add_to_list(ledger, thread);

    pthread_once(&exit_key_once, make_exit_key);
    if (has_exit_key)
        pthread_setspecific(exit_key, thread);
    return current = thread;
}

ag_thread *ag_thread_get(void) {
    ag_thread *thread = current;
    return thread && thread->ledger == ag_ledger_if_any() ? thread : start_thread();
}
