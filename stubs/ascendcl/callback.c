/* Host functions, which run on a thread of the runtime's, and callbacks, which run on the thread
 * that the program subscribed. All but a NO_BLOCK callback hold up their stream until they return.
 */
#include "work.h"

#include <stdlib.h>

/* A program may wait for a host function by means of its own, so one cannot be put off for ever. */
#define HOST_FUNCTION_DELAY 0.05

typedef struct {
    Object object;
    Stream *stream;
    bool is_ready; /* It has callbacks for the aclrtProcessReport call under way. */
    Tasks posted;  /* NO_BLOCK callbacks that the stream has gone past. */
} Subscription;

/* Only the serving thread may run these tasks. Another that needs one says so, and waits. */
static Outcome ask_host_thread(Task *task) {
    if (!task->is_needed)
        announce_change();
    task->is_needed = true;
    return BLOCKED;
}

static Outcome post(Task *task) {
    Subscription *subscription = (Subscription *)task->stream->subscription;
    if (subscription) {
        Task *posted = must(malloc(sizeof *posted));
        *posted = *task;
        TAILQ_INSERT_TAIL(&subscription->posted, posted, in_stream);
    }
    return RAN;
}

static Task take_posted(Subscription *subscription) {
    Task *first = TAILQ_FIRST(&subscription->posted), task = *first;
    TAILQ_REMOVE(&subscription->posted, first, in_stream);
    free(first);
    return task;
}

static void release_host_function(Task *task) {
    task->stream->host_functions--;
}

static void release_callback(Task *task) {
    task->stream->callbacks--;
}

static const TaskType host_function = {ask_host_thread, release_host_function};
static const TaskType callback = {ask_host_thread, release_callback};
static const TaskType posting = {post, release_callback};

/* The stream's first task, if it is of that type and free to run. */
static Task *runnable(const Stream *stream, const TaskType *type) {
    Task *task = TAILQ_FIRST(&stream->tasks);
    bool is_stopped = stream->pauses || stream->hosting || stream_fault(stream);
    return task && task->type == type && !is_stopped ? task : NULL;
}

/* Blocks. */
static void call_out(Task task) {
    const char *caller = current_function();
    sim.host_calls++;
    sim.hosting_threads++;
    unlock();
    task.function(task.argument);
    enter(caller);
    sim.hosting_threads--;
}

/* Call the stream's first task. Blocks; the caller holds the stream. */
static void call_first(Stream *stream) {
    stream->hosting = true;
    call_out(*TAILQ_FIRST(&stream->tasks));
    stream->hosting = false;
    if (stream->object.open)
        finish_first(stream);
}

static void *serve_host_functions(void *held_stream) {
    Stream *stream = held_stream;
    lock();
    double due = now() + HOST_FUNCTION_DELAY;
    while (stream->host_functions) {
        Task *task = runnable(stream, &host_function);
        bool is_due = now() >= due;
        if (task && (task->is_needed || is_due))
            call_first(stream);
        else if (!is_due || !advance_afresh(stream))
            await_change(is_due ? deadline_after(-1) : due);
    }
    stream->has_worker = false;
    object_drop(stream);
    unlock();
    return NULL;
}

static void submit_call(Stream *stream, const TaskType *type, const Step *step) {
    Task *task = submit(stream, type);
    task->function = step->function;
    task->argument = step->argument;
}

static aclError queue_host_function(Stream *stream, const Step *step) {
    TRY(make_room(stream));
    if (!stream->has_worker) {
        if (!start_thread(serve_host_functions, stream))
            return fail(RT_INTERNAL_ERROR, "no thread could be started for the host function");
        object_hold(stream);
        stream->has_worker = true;
    }
    submit_call(stream, &host_function, step);
    stream->host_functions++;
    return OK;
}

static void on_subscription_close(Object *object) {
    Subscription *subscription = (Subscription *)object;
    while (!TAILQ_EMPTY(&subscription->posted))
        take_posted(subscription);
    subscription->stream->subscription = NULL;
    announce_change();
}

static void open_subscription(Stream *stream, uint64_t thread, bool by_runtime) {
    Subscription *subscription = object_new(SUBSCRIPTION, sizeof *subscription, NO_DEVICE);
    object_set_internal(&subscription->object, by_runtime);
    subscription->object.on_close = on_subscription_close;
    subscription->stream = stream;
    TAILQ_INIT(&subscription->posted);
    stream->subscription = &subscription->object;
    stream->subscriber = thread;
}

/* Find a stream whose calls the runtime's thread serves, or one whose calls it does not. The vendor
 * checks this only for a handle, so a default stream that is given as NULL takes both kinds. */
static aclError stream_served(aclrtStream handle, bool by_runtime, Stream **stream) {
    TRY(stream_get(handle, stream));
    const Object *subscription = (*stream)->subscription;
    if (handle && subscription && subscription->internal != by_runtime)
        return fail(RT_STREAM_SUBSCRIBE, "a stream cannot have both host functions and callbacks");
    return OK;
}

static aclError queue_callback(Stream *stream, const Step *step) {
    TRY(make_room(stream));
    submit_call(stream, step->blocks ? &callback : &posting, step);
    stream->callbacks++;
    return OK;
}

/* A stream with no subscriber gets a thread of the runtime's, for good. In a capture that goes to
 * the graph's own stream. */
static aclError add_call(Stream *stream, Step step) {
    if (!stream->subscription && !stream->capture)
        open_subscription(stream, 0, true);
    bool is_hosted = stream->capture || stream->subscription->internal;
    step.queue = is_hosted ? queue_host_function : queue_callback;
    return add_step(stream, step);
}

static void do_nothing(void *unused) {}

/* Hold the stream up as one of the runtime's own host functions does. */
aclError add_runtime_call(Stream *stream) {
    return add_call(stream, (Step){.function = do_nothing, .blocks = true});
}

static aclError launch(aclrtStream handle, Step step, bool by_runtime) {
    Stream *stream;
    if (!step.function)
        return fail(RT_PARAM_INVALID, "the function is NULL");
    TRY(stream_served(handle, by_runtime, &stream));
    TRY(check_stream_context(stream));
    if (!stream->subscription && !by_runtime)
        return fail(RT_STREAM_NO_CB_REG, "no thread is subscribed to stream %u", stream->id);
    return add_call(stream, step);
}

static aclError launch_callback(aclrtCallback function, void *argument, int block_type,
                                aclrtStream handle) {
    REQUIRE(block_type == 0 || block_type == 1);
    return launch(handle, (Step){.function = function, .argument = argument, .blocks = block_type},
                  false);
}

static bool serves_another_device(uint64_t thread, int device) {
    Subscription *subscription;
    EACH(subscription, SUBSCRIPTION) {
        const Stream *stream = subscription->stream;
        if (!subscription->object.internal && stream->subscriber == thread &&
            stream->object.device != device)
            return true;
    }
    return false;
}

static aclError subscribe(uint64_t thread, aclrtStream handle) {
    Context *context;
    Stream *stream;
    TRY(stream_served(handle, false, &stream));
    TRY(current_context(&context));
    if (stream->subscription)
        return fail(RT_STREAM_SUBSCRIBE, "stream %u already has a subscriber", stream->id);
    if (serves_another_device(thread, stream->object.device))
        return fail(RT_THREAD_SUBSCRIBE, "that thread serves a stream of another device");
    open_subscription(stream, thread, false);
    return OK;
}

static aclError unsubscribe(uint64_t thread, aclrtStream handle) {
    Stream *stream;
    TRY(stream_served(handle, false, &stream));
    if (!stream->subscription)
        return fail(RT_STREAM_SUBSCRIBE, "stream %u has no subscriber", stream->id);
    if (stream->subscription->internal || stream->subscriber != thread)
        return fail(RT_THREAD_SUBSCRIBE, "that thread is not subscribed to stream %u", stream->id);
    object_close(stream->subscription);
    return OK;
}

/* Bring this thread's streams as far as their callbacks. */
static aclError find_callbacks(void) {
    Subscription *subscription;
    bool is_subscribed = false;
    EACH(subscription, SUBSCRIPTION) {
        Stream *stream = subscription->stream;
        if (stream->subscriber != (uint64_t)pthread_self())
            continue;
        is_subscribed = true;
        while (stream->callbacks && advance_afresh(stream))
            continue;
        subscription->is_ready = !TAILQ_EMPTY(&subscription->posted) || runnable(stream, &callback);
    }
    return is_subscribed ? OK : fail(RT_THREAD_SUBSCRIBE, "this thread has no subscribed stream");
}

static Subscription *next_ready(void) {
    Subscription *subscription;
    EACH(subscription, SUBSCRIPTION) {
        if (subscription->is_ready && subscription->stream->subscriber == (uint64_t)pthread_self())
            break;
    }
    return subscription;
}

/* Run the callbacks that one stream has reached. Blocks. */
static void run_callbacks(Subscription *subscription) {
    Stream *stream = object_hold(subscription->stream);
    object_hold(subscription);
    subscription->is_ready = false;
    while (!TAILQ_EMPTY(&subscription->posted))
        call_out(take_posted(subscription));
    if (subscription->object.open && runnable(stream, &callback))
        call_first(stream);
    object_drop(subscription);
    object_drop(stream);
}

static aclError process_report(int32_t timeout) {
    REQUIRE(timeout == -1 || timeout > 0);
    double deadline = deadline_after(timeout);
    do
        TRY(find_callbacks());
    while (!next_ready() && await_change(deadline));
    if (!next_ready())
        return fail_leaving(LAST_ERROR, RT_REPORT_TIMEOUT, "no callback arrived");
    for (Subscription *ready; (ready = next_ready());)
        run_callbacks(ready);
    return OK;
}

API aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtCallback fn, void *args) {
    return CALL(launch(stream, (Step){.function = fn, .argument = args, .blocks = true}, true));
}

API aclError aclrtLaunchCallback(aclrtCallback fn, void *userData, int blockType,
                                 aclrtStream stream) {
    return CALL(launch_callback(fn, userData, blockType, stream));
}

API aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream) {
    return CALL(subscribe(threadId, stream));
}

API aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream) {
    return CALL(unsubscribe(threadId, stream));
}

API aclError aclrtProcessReport(int32_t timeout) {
    return CALL(process_report(timeout));
}
