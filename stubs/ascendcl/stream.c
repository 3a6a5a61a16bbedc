/* Streams: their lives, synchronising with them, and the controls that pause and break them. */
#include "work.h"

#include <math.h>
#include <stdlib.h>

static void on_stream_close(Object *object) {
    Stream *stream = (Stream *)object;
    discard_tasks(stream);
    if (stream->subscription)
        object_reclaim(stream->subscription);
    id_give(object->device, STREAMS, stream->id);
    announce_change();
}

aclError stream_open(Context *context, uint32_t flags, Stream **opened) {
    int device = context->object.device;
    uint32_t id;
    if (!id_take(device, STREAMS, &id))
        return exhausted(device, STREAMS);
    Stream *stream = *opened = object_new(STREAM, sizeof *stream, device);
    stream->object.on_close = on_stream_close;
    stream->context = context;
    stream->id = id;
    stream->flags = flags;
    TAILQ_INIT(&stream->tasks);
    return OK;
}

/* Find a program's stream. NULL stands for the current context's default one. */
aclError stream_get(aclrtStream handle, Stream **stream) {
    if (!handle) {
        Context *context;
        TRY(current_context(&context));
        handle = context->default_stream;
    }
    return object_get(STREAM, handle, stream);
}

/* As `stream_get`, for the calls that blame the NULL when there is no context to resolve it. */
aclError stream_given(aclrtStream handle, Stream **stream) {
    aclError error = stream_get(handle, stream);
    return error == RT_CONTEXT_NULL ? RT_PARAM_INVALID : error;
}

aclError check_stream_context(const Stream *stream) {
    Context *context;
    TRY(current_context(&context));
    if (stream->context != context)
        return fail(RT_STREAM_CONTEXT, "stream is not in current ctx, stream_id=%u", stream->id);
    return OK;
}

aclError stream_in_context(aclrtStream handle, Stream **stream) {
    TRY(stream_get(handle, stream));
    return check_stream_context(*stream);
}

aclError check_not_capturing(const Stream *stream) {
    if (stream->capture)
        return fail(RT_STREAM_CAPTURED, "stream is in capture mode, stream_id=%u", stream->id);
    return OK;
}

static bool is_special(const Stream *stream) {
    return stream->flags & (STREAM_PERSISTENT | STREAM_CPU_SCHEDULE | STREAM_DEVICE_USE_ONLY);
}

static aclError create_stream(aclrtStream *handle, uint32_t flags) {
    Context *context;
    Stream *stream = NULL;
    REQUIRE(handle != NULL);
    TRY(current_context(&context));
    TRY(stream_open(context, flags, &stream));
    hold_for_call(&stream->object);
    tell_stream_listeners(stream, STREAM_CREATED);
    *handle = stream;
    return OK;
}

static aclError destroy_stream(aclrtStream handle, bool force) {
    Stream *stream;
    TRY(object_get(STREAM, handle, &stream));
    TRY(check_not_capturing(stream));
    TRY(check_stream_context(stream));
    if (stream->object.internal)
        return fail(RT_PARAM_INVALID, "a default stream cannot be destroyed");
    if (stream->bound_to)
        return fail(RT_STREAM_MODEL, "stream %u is bound to a graph", stream->id);
    tell_stream_listeners(stream, STREAM_ENDING);
    if (!force && !is_special(stream))
        run_until(stream, stream->submitted, INFINITY);
    if (stream->subscription)
        object_close(stream->subscription);
    object_close(stream);
    return OK;
}

/* Destroy the streams of a context that is going away, running only what can run at once. */
void close_streams(const Context *context) {
    Stream *stream = (Stream *)LIST_FIRST(&sim.objects[STREAM]);
    while (stream) {
        Stream *next = (Stream *)LIST_NEXT(&stream->object, of_kind);
        if (stream->context == context) {
            while (!is_special(stream) && advance_afresh(stream))
                continue;
            object_reclaim(stream);
        }
        stream = next;
    }
}

aclError check_timeout(int32_t timeout) {
    unsigned traces = ERROR_TEXT | LOG_LINES | (timeout ? 0 : LAST_ERROR);
    if (timeout == 0 || timeout < -1)
        return fail_leaving(traces, RT_PARAM_INVALID, "timeout=%d is neither -1 nor above 0",
                            timeout);
    return OK;
}

static aclError take_error(Stream *stream) {
    aclError error = stream->unreported;
    stream->unreported = OK;
    return report_fault(stream_fault(stream) ? stream_fault(stream) : error);
}

static aclError synchronize_stream(aclrtStream handle, int32_t timeout) {
    Context *context;
    Stream *stream;
    TRY(check_timeout(timeout));
    TRY(stream_get(handle, &stream));
    TRY(check_not_capturing(stream));
    if (is_special(stream))
        return OK;
    TRY(current_context(&context));
    if (stream->context != context) /* The vendor switches to the stream's context and back. */
        bind_thread(context, false);
    TRY(run_until(stream, stream->submitted, deadline_after(timeout)));
    return take_error(stream);
}

/* Block until the context's streams have run what is queued on them now. */
aclError synchronize_context(Context *context, int32_t timeout) {
    typedef struct {
        Stream *stream;
        uint64_t goal;
    } Goal;
    TRY(check_timeout(timeout));
    Stream *stream;
    size_t count = 0;
    EACH(stream, STREAM) {
        if (stream->context == context)
            TRY(check_not_capturing(stream));
        count++;
    }
    Goal *goals = must(calloc(count + 1, sizeof *goals)), *end = goals;
    EACH(stream, STREAM) {
        if (stream->context == context && !is_special(stream))
            *end++ = (Goal){object_hold(stream), stream->submitted};
    }
    double deadline = deadline_after(timeout);
    aclError first_error = OK;
    while (end > goals) {
        end--;
        aclError error = run_until(end->stream, end->goal, deadline);
        error = error ? error : take_error(end->stream);
        first_error = first_error ? first_error : error;
        object_drop(end->stream);
    }
    free(goals);
    return first_error;
}

static aclError synchronize_device(int32_t timeout) {
    Context *context;
    TRY(check_timeout(timeout));
    TRY(current_context(&context));
    return synchronize_context(context, timeout);
}

static aclError query_stream(aclrtStream handle, int *not_ready) {
    Context *context;
    Stream *stream;
    REQUIRE(not_ready != NULL);
    TRY(stream_get(handle, &stream));
    TRY(check_not_capturing(stream));
    *not_ready = false;
    if (is_special(stream))
        return OK;
    TRY(current_context(&context));
    TRY(report_fault(stream_fault(stream)));
    *not_ready = !TAILQ_EMPTY(&stream->tasks);
    return *not_ready && !advance_afresh(stream) ? report_fault(sim.obstacle) : OK;
}

static aclError get_stream_id(aclrtStream handle, int32_t *id) {
    Stream *stream;
    REQUIRE(id != NULL);
    TRY(stream_get(handle, &stream));
    *id = (int32_t)stream->id;
    return OK;
}

static aclError set_failure_mode(aclrtStream handle, uint64_t mode) {
    Context *context;
    Stream *stream;
    TRY(stream_given(handle, &stream));
    if (stream->flags & STREAM_DEVICE_USE_ONLY)
        return decline("the stream is for the device's use only");
    TRY(current_context(&context));
    if (stream->bound_to || (stream->stops_on_failure && !(mode & 1)))
        return fail_leaving(ERROR_TEXT | LOG_LINES, RT_FEATURE_NOT_SUPPORT,
                            "the stream is bound, or already stops on failure");
    if (stream->stops_on_failure == (mode & 1))
        return OK;
    TRY(check_stream_context(stream));
    stream->stops_on_failure = true;
    return OK;
}

API aclError aclrtCreateStream(aclrtStream *stream) {
    return CALL(create_stream(stream, 0));
}

API aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag) {
    return CALL(create_stream(stream, flag));
}

API aclError aclrtCreateStreamV2(aclrtStream *stream, const void *config) {
    return CALL(create_stream(stream, 0));
}

API aclError aclrtDestroyStream(aclrtStream stream) {
    return CALL(destroy_stream(stream, false));
}

API aclError aclrtDestroyStreamForce(aclrtStream stream) {
    return CALL(destroy_stream(stream, true));
}

API aclError aclrtSynchronizeStream(aclrtStream stream) {
    return CALL(synchronize_stream(stream, -1));
}

API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
    return CALL(synchronize_stream(stream, timeout));
}

API aclError aclrtSynchronizeDevice(void) {
    return CALL(synchronize_device(-1));
}

API aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout) {
    return CALL(synchronize_device(timeout));
}

API aclError aclrtStreamQuery(aclrtStream stream, int *status) {
    return CALL(query_stream(stream, status));
}

API aclError aclrtStreamGetId(aclrtStream stream, int32_t *streamId) {
    return CALL(get_stream_id(stream, streamId));
}

API aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
    return CALL(set_failure_mode(stream, mode));
}

/* As `stream_get`, for controls: a bad handle is NULL, and no violation. */
static Stream *controlled_stream(aclrtStream handle) {
    Context *context;
    if (handle)
        return object_find(STREAM, (uintptr_t)handle);
    return bound_context(&context) ? NULL : context->default_stream;
}

/* Add `change`, 1 or -1, to the stream's pauses. Returns its real handle, or NULL if it has none.
 */
API aclrtStream aclsimPauseStream(aclrtStream handle, int change) {
    lock();
    Stream *stream = controlled_stream(handle);
    if (stream && stream->pauses + change >= 0)
        stream->pauses += change;
    announce_change();
    unlock();
    return stream;
}

/* Give the stream a sticky error, or clear it with 0. Returns as aclsimPauseStream does. */
API aclrtStream aclsimFailStream(aclrtStream handle, aclError code) {
    lock();
    Stream *stream = controlled_stream(handle);
    if (stream)
        stream->fault = code;
    if (stream && stream->stops_on_failure)
        stream->context->fault = code;
    announce_change();
    unlock();
    return stream;
}
