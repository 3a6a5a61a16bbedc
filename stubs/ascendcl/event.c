/* The public calls on events, and which of them each kind of event allows. */
#include "work.h"

enum { COMBINABLE_FLAGS = EVENT_SYNC | EVENT_PLAIN };

static aclError unsupported(const Event *event) {
    return decline("%s event with flag 0x%x does not support this operation",
                   event->is_ex ? "an Ex" : "an", event->flags);
}

static EventModel model_for(uint32_t flags, bool is_ex) {
    if (flags & (EVENT_DEVICE_USE_ONLY | EVENT_EXTERNAL))
        return ID_FOR_LIFE;
    if (flags == EVENT_PLAIN)
        return cann_has(RECORDS_TAKE_IDS) ? ID_PER_RECORD : ID_UNTIL_RESET;
    if (!(flags & (EVENT_SYNC | EVENT_OLD_SYNC | EVENT_IPC)))
        return UNWAITABLE;
    return is_ex ? ID_PER_RECORD : ID_FOR_LIFE;
}

static aclError create_event(aclrtEvent *handle, uint32_t flags, bool is_ex) {
    int device;
    REQUIRE(handle != NULL);
    bool is_sole =
        is_ex ? flags == EVENT_IPC : flags == EVENT_DEVICE_USE_ONLY || flags == EVENT_EXTERNAL;
    if (!flags || (!is_sole && (flags & ~(uint32_t)COMBINABLE_FLAGS)))
        return fail(RT_PARAM_INVALID, "0x%x is not a valid event flag", flags);
    if (flags == EVENT_IPC)
        TRY(require_feature(HAS_IPC_EVENTS));
    TRY(current_device(&device));
    Event *event = event_open(EVENT, device, model_for(flags, is_ex));
    event->flags = flags;
    event->is_ex = is_ex;
    aclError error = event->model == ID_FOR_LIFE ? event_take_id(event) : OK;
    if (error)
        object_close(event);
    else
        *handle = event;
    return error;
}

static aclError queueable_event(aclrtEvent handle, Event **event) {
    TRY(object_get(EVENT, handle, event));
    if ((*event)->flags == EVENT_DEVICE_USE_ONLY)
        return fail(RT_PARAM_INVALID, "the event is for the device's use only");
    return OK;
}

/* Find the stream that is to take one of the event's tasks. A bound stream runs its tasks many
 * times, so it cannot serve an event that takes an ID at each record. */
static aclError stream_for(const Event *event, aclrtStream handle, Stream **stream) {
    Context *context;
    TRY(stream_get(handle, stream));
    if (event->flags == EVENT_IPC && (*stream)->capture)
        return unsupported(event);
    TRY(current_context(&context));
    if ((*stream)->bound_to && (event->is_ex || event->flags == EVENT_PLAIN))
        return unsupported(event);
    return check_stream_context(*stream);
}

/* An EXTERNAL event links a graph to the world outside, so a capture stores its tasks as they are.
 */
static bool is_captured_on(const Stream *stream, const Event *event) {
    return stream->capture && event->flags != EVENT_EXTERNAL;
}

static aclError record_event(aclrtEvent handle, aclrtStream stream_handle) {
    Event *event;
    Stream *stream;
    TRY(queueable_event(handle, &event));
    TRY(stream_for(event, stream_handle, &stream));
    if (!is_captured_on(stream, event))
        return add_step(stream, (Step){queue_record, .subject = &event->object});
    if (!event->is_ex)
        return unsupported(event);
    if (event->model != UNWAITABLE)
        capture_record(event, stream);
    return OK;
}

static aclError wait_event(aclrtStream stream_handle, aclrtEvent handle, int32_t seconds) {
    Event *event;
    Stream *stream;
    TRY(queueable_event(handle, &event));
    if (event->model == UNWAITABLE)
        return unsupported(event);
    TRY(stream_for(event, stream_handle, &stream));
    if (event->capture)
        return capture_wait(event, stream);
    if (is_captured_on(stream, event) && !event->is_ex)
        return unsupported(event);
    if (is_captured_on(stream, event) && event->latest)
        return fail(RT_CAPTURE_DEPENDENCY,
                    "captured work cannot wait for work outside its capture");
    if (!event->latest && event->is_ex)
        return OK;
    if (!event->latest && !(event->flags & (EVENT_SYNC | EVENT_EXTERNAL)))
        return fail(RT_PARAM_INVALID, "the event has not been recorded");
    return add_step(stream, (Step){queue_wait, &event->object, .seconds = (uint32_t)seconds});
}

static aclError wait_event_for(aclrtStream stream, aclrtEvent handle, int32_t seconds) {
    if (seconds < 0)
        return fail_leaving(ERROR_TEXT | LOG_LINES, RT_PARAM_INVALID, "timeout=%d is below 0",
                            seconds);
    return handle ? wait_event(stream, handle, seconds)
                  : fail(RT_PARAM_INVALID, "the event is NULL");
}

static aclError reset_event(aclrtEvent handle, aclrtStream stream_handle) {
    Context *context;
    Event *event;
    Stream *stream;
    TRY(queueable_event(handle, &event));
    if (event->model == UNWAITABLE || event->flags == EVENT_IPC)
        return unsupported(event);
    TRY(current_context(&context));
    if (event->is_ex)
        return unsupported(event);
    TRY(stream_for(event, stream_handle, &stream));
    if (is_captured_on(stream, event))
        return unsupported(event);
    return add_step(stream, (Step){queue_reset, .subject = &event->object});
}

static aclError destroy_event(aclrtEvent handle) {
    Event *event;
    TRY(object_get(EVENT, handle, &event));
    const Task *wait = TAILQ_FIRST(&event->waits);
    if (wait && !cann_has(DEFERS_EVENT_DESTROY) && !stream_fault(wait->stream))
        violation("freed-while-queued", 0,
                  "event %p was destroyed while a wait for it was queued on stream %p, which CANN "
                  "%s does not allow",
                  handle, (void *)wait->stream, settings.cann->name);
    object_close(event);
    return OK;
}

static aclError check_not_captured(const Event *event) {
    if (event->capture)
        return fail(RT_EVENT_CAPTURED, "the event was recorded in a capture that has not ended");
    return OK;
}

static aclError observable_event(aclrtEvent handle, Event **event) {
    TRY(object_get(EVENT, handle, event));
    return (*event)->flags == EVENT_EXTERNAL ? unsupported(*event) : check_not_captured(*event);
}

/* For the older queries, which no Ex event answers. */
static aclError queryable_event(aclrtEvent handle, Event **event) {
    TRY(object_get(EVENT, handle, event));
    return (*event)->is_ex || (*event)->flags == EVENT_EXTERNAL ? unsupported(*event) : OK;
}

/* The stream on which the latest record is still queued, or NULL. */
static Stream *pending_on(const Event *event) {
    return event->latest ? event->latest->stream : NULL;
}

static aclError synchronize_event(aclrtEvent handle, int32_t timeout) {
    Event *event;
    REQUIRE(handle != NULL || timeout < -1);
    TRY(check_timeout(timeout));
    TRY(observable_event(handle, &event));
    Stream *stream = pending_on(event);
    if (!stream)
        return OK;
    hold_for_call(&stream->object);
    aclError error = run_until(stream, event->latest->position, deadline_after(timeout));
    if (error == RT_STREAM_SYNC_TIMEOUT)
        return fail(RT_EVENT_SYNC_TIMEOUT, "Event synchronize timeout, stream_id=%u", stream->id);
    return error;
}

/* A query that answers "not ready" moves things on by one task, so that polling ends. */
static aclError nudge(Stream *stream) {
    return !stream || advance_afresh(stream) ? OK : report_fault(sim.obstacle);
}

static aclError query_recorded(aclrtEvent handle, int *complete) {
    Event *event;
    REQUIRE(complete != NULL);
    TRY(observable_event(handle, &event));
    *complete = event->latest ? !pending_on(event) : event->is_ex;
    return nudge(pending_on(event));
}

static aclError query_event(aclrtEvent handle, int *not_ready) {
    Event *event;
    REQUIRE(not_ready != NULL);
    TRY(queryable_event(handle, &event));
    *not_ready = !event->latest || pending_on(event);
    return nudge(pending_on(event));
}

static aclError query_waits(aclrtEvent handle, int *not_ready) {
    Event *event;
    Task *wait;
    REQUIRE(not_ready != NULL);
    TRY(queryable_event(handle, &event));
    *not_ready = !TAILQ_EMPTY(&event->waits);
    TAILQ_FOREACH(wait, &event->waits, of_event) {
        if (advance_afresh(wait->stream))
            break;
        TRY(report_fault(sim.obstacle));
    }
    return OK;
}

static aclError elapsed_time(float *milliseconds, aclrtEvent from, aclrtEvent to) {
    Event *start, *end;
    REQUIRE(milliseconds != NULL);
    TRY(object_get(EVENT, from, &start));
    TRY(object_get(EVENT, to, &end));
    TRY(check_not_captured(start));
    TRY(check_not_captured(end));
    if ((start->flags | end->flags) & (EVENT_EXTERNAL | EVENT_IPC))
        return decline("an EXTERNAL or IPC event has no time");
    if (!start->latest || !end->latest)
        return fail(RT_INTERNAL_ERROR, "an event has not been recorded");
    if (!start->latest->time || !end->latest->time)
        return fail(RT_EVENT_TIMESTAMP_INVALID, "an event is unfinished, or lacks TIME_LINE");
    *milliseconds = (float)((end->latest->time - start->latest->time) * 1e3);
    return OK;
}

static aclError get_event_id(aclrtEvent handle, uint32_t *id) {
    Event *event;
    REQUIRE(id != NULL);
    TRY(object_get(EVENT, handle, &event));
    if (event->flags == EVENT_IPC)
        return unsupported(event);
    if (!event->has_id && !(event->latest && event->latest->id_users))
        return fail(RT_INTERNAL_ERROR, "the event holds no ID");
    *id = event->has_id ? event->id : event->latest->id;
    return OK;
}

static aclError set_op_wait_timeout(uint32_t seconds) {
    TRY(require_feature(HAS_WAIT_TIMEOUT));
    sim.op_wait_seconds = seconds;
    return OK;
}

API aclError aclrtCreateEvent(aclrtEvent *event) {
    return CALL(create_event(event, EVENT_PLAIN, false));
}

API aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag) {
    return CALL(create_event(event, flag, false));
}

API aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag) {
    return CALL(create_event(event, flag, true));
}

/* The event is this process's own: it hears nothing of the exporter's records. */
API aclError aclrtIpcOpenEventHandle(aclrtIpcEventHandle handle, aclrtEvent *event) {
    return CALL(create_event(event, EVENT_IPC, true));
}

API aclError aclrtDestroyEvent(aclrtEvent event) {
    return CALL(destroy_event(event));
}

API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
    return CALL(record_event(event, stream));
}

API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
    return CALL(reset_event(event, stream));
}

API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
    return CALL(wait_event(stream, event, 0));
}

API aclError aclrtStreamWaitEventWithTimeout(aclrtStream stream, aclrtEvent event,
                                             int32_t timeout) {
    return CALL(wait_event_for(stream, event, timeout));
}

API aclError aclrtSetOpWaitTimeout(uint32_t timeout) {
    return CALL(set_op_wait_timeout(timeout));
}

API aclError aclrtSynchronizeEvent(aclrtEvent event) {
    return CALL(synchronize_event(event, -1));
}

API aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout) {
    return CALL(synchronize_event(event, timeout));
}

API aclError aclrtQueryEvent(aclrtEvent event, int *status) {
    return CALL(query_event(event, status));
}

API aclError aclrtQueryEventStatus(aclrtEvent event, int *status) {
    return CALL(query_recorded(event, status));
}

API aclError aclrtQueryEventWaitStatus(aclrtEvent event, int *status) {
    return CALL(query_waits(event, status));
}

API aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent) {
    return CALL(elapsed_time(ms, startEvent, endEvent));
}

API aclError aclrtGetEventId(aclrtEvent event, uint32_t *eventId) {
    return CALL(get_event_id(event, eventId));
}
