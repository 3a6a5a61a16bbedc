/* The lock, the frame round every public call, waiting, fork and exit. */
#include "sim.h"

#include <assert.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A blocked call looks again this often, since a stream's wait can expire unannounced. */
#define RECHECK_SECONDS 0.05

Simulator sim;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t calendar = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool inherited; /* This process was forked from one that had used the runtime. */

static _Thread_local Call call;

static void make_condition(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* A child has none of its parent's handles. Their state is abandoned unread, so a fork need not
 * take the lock, and so cannot deadlock against the observer's own fork handlers. */
static void start_afresh_in_child(void) {
    static Simulator abandoned __attribute__((used)); /* Keeps leak checkers quiet. */
    pthread_mutex_init(&mutex, NULL);
    make_condition();
    card_forget();
    forget_context();
    inherited |= sim.serial > 0;
    abandoned = sim;
    memset(&sim, 0, sizeof sim);
}

static void lock_calendar(void) {
    pthread_mutex_lock(&calendar);
}

static void unlock_calendar(void) {
    pthread_mutex_unlock(&calendar);
}

/* localtime_r has a lock inside, which a child would find taken for ever if forked meanwhile. */
void local_time(time_t time, struct tm *local) {
    lock_calendar();
    localtime_r(&time, local);
    unlock_calendar();
}

static void set_up_process(void) {
    make_condition();
    pthread_atfork(lock_calendar, unlock_calendar, unlock_calendar);
    pthread_atfork(NULL, NULL, start_afresh_in_child);
}

__attribute__((destructor)) static void at_exit(void) {
    pthread_mutex_lock(&mutex);
    if (sim.ready) {
        if (!inherited || strstr(settings.report, "%p"))
            write_report();
        card_leave();
    }
    pthread_mutex_unlock(&mutex);
}

void lock(void) {
    pthread_once(&once, set_up_process);
    pthread_mutex_lock(&mutex);
    if (!sim.ready) {
        sim.ready = true;
        settings_load();
    }
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

void enter(const char *function) {
    lock();
    call.function = function;
}

Call suspend_call(void) {
    Call outer = call;
    call = (Call){0};
    unlock();
    return outer;
}

void resume_call(Call outer) {
    lock();
    call = outer;
}

/* End the call that `enter` began, counting it or publishing its error. Returns `result`. */
aclError leave(aclError result) {
    while (call.held_count)
        object_drop(call.held[--call.held_count]);
    if (result == OK)
        count_call(call.function);
    else
        publish_error(call.function, result);
    call.function = NULL;
    unlock();
    return result;
}

bool is_absent(void) {
    return !cann_has_function(call.function);
}

/* A real library would lack the symbol, so there is no log line and no last error. */
aclError refuse_absent(void) {
    return decline("CANN %s has no %s", settings.cann->name, call.function);
}

const char *current_function(void) {
    return call.function ? call.function : "the device";
}

/* Keep `object` in memory until this call returns, even if another thread closes it meanwhile. */
void hold_for_call(Object *object) {
    assert(call.held_count < sizeof call.held / sizeof *call.held);
    call.held[call.held_count++] = object_hold(object);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double deadline_after(int32_t milliseconds) {
    return milliseconds < 0 ? INFINITY : now() + milliseconds / 1e3;
}

void announce_change(void) {
    pthread_cond_broadcast(&changed);
}

/* Block until something may have changed. Returns false, at once, if `deadline` has passed. */
bool await_change(double deadline) {
    double wake = now();
    if (wake >= deadline)
        return false;
    wake = deadline - wake < RECHECK_SECONDS ? deadline : wake + RECHECK_SECONDS;
    struct timespec time = {(time_t)wake, (long)((wake - (double)(time_t)wake) * 1e9)};
    pthread_cond_timedwait(&changed, &mutex, &time);
    return true;
}

/* Start a detached thread that takes none of the program's signals. */
bool start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

/* The simulator cannot go on without memory for its own records. */
void *must(void *allocated) {
    if (!allocated) {
        fputs("acl_guard's simulated runtime has run out of host memory\n", stderr);
        abort();
    }
    return allocated;
}
