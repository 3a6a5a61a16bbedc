/* What records, waits and resets do when they run, and when each kind of event holds an ID. */
#include "work.h"

#include <stdlib.h>

static Resource id_resource(const Event *event) {
    return event->object.kind == EVENT ? EVENT_IDS : NOTIFIES;
}

static Record *record_hold(Record *record, bool uses_id) {
    record->references++;
    record->id_users += uses_id;
    return record;
}

static void record_drop(Record *record, bool used_id) {
    if (used_id && --record->id_users == 0)
        id_give(record->device, EVENT_IDS, record->id);
    if (--record->references == 0)
        free(record);
}

/* A plain event keeps the ID of its latest record even when idle. An Ex event does not. */
static void set_latest(Event *event, Record *record) {
    bool keeps_id = event->model == ID_PER_RECORD && !event->is_ex;
    if (event->latest)
        record_drop(event->latest, keeps_id);
    event->latest = record ? record_hold(record, keeps_id) : NULL;
}

static void give_event_id(Event *event) {
    if (event->has_id)
        id_give(event->object.device, id_resource(event), event->id);
    event->has_id = false;
}

/* Tasks hold their event, so a destroyed event keeps its ID until they have run. */
static void on_event_free(Object *object) {
    set_latest((Event *)object, NULL);
    give_event_id((Event *)object);
}

Event *event_open(Kind kind, int device, EventModel model) {
    Event *event = object_new(kind, sizeof *event, device);
    event->object.on_free = on_event_free;
    event->model = model;
    TAILQ_INIT(&event->records);
    TAILQ_INIT(&event->waits);
    return event;
}

/* Run one task of a stream whose queue keeps an ID in use. Returns false if none can run. */
static bool reap(int device) {
    Stream *stream;
    LIST_FOREACH(stream, &sim.busy_streams, busy) {
        if (stream->object.device == device && stream->event_tasks && advance_afresh(stream))
            return true;
    }
    return false;
}

/* Hardware would long since have run the tasks that are queued here, so run them before failing. */
static aclError take_id(int device, Resource resource, uint32_t *id) {
    while (!id_take(device, resource, id))
        if (!reap(device))
            return exhausted(device, resource);
    return OK;
}

aclError event_take_id(Event *event) {
    uint32_t id;
    TRY(take_id(event->object.device, id_resource(event), &id));
    event->id = id;
    event->has_id = true;
    return OK;
}

static Task *submit_for(Event *event, Stream *stream, const TaskType *type) {
    Task *task = submit(stream, type);
    task->event = object_hold(event);
    stream->event_tasks += event->model != UNWAITABLE;
    return task;
}

static void release_event(Task *task) {
    task->stream->event_tasks -= task->event->model != UNWAITABLE;
    if (task->record)
        record_drop(task->record, task->uses_id);
    object_drop(task->event);
}

/* A record that is discarded with its stream completes too, as one that the vendor recycles does.
 */
static void release_record(Task *task) {
    task->record->stream = NULL;
    task->record->time = task->event->flags & EVENT_TIME_LINE ? now() : 0;
    task->event->signalled = true;
    TAILQ_REMOVE(&task->event->records, task, of_event);
    release_event(task);
}

static aclError make_room_for(Event *event, Stream *stream) {
    TRY(make_room(stream));
    return event->object.open ? OK : stale(event->object.kind, event);
}

aclError queue_record(Event *event, Stream *stream) {
    static const TaskType recording = {run_at_once, release_record};
    uint32_t id = 0;
    TRY(make_room_for(event, stream));
    if (event->model == ID_PER_RECORD)
        TRY(take_id(event->object.device, EVENT_IDS, &id));
    if (event->model == ID_UNTIL_RESET && !event->has_id)
        TRY(event_take_id(event));
    Record *record = must(malloc(sizeof *record));
    *record = (Record){.id = id, .device = event->object.device, .stream = stream};
    Task *task = submit_for(event, stream, &recording);
    record->position = stream->submitted;
    task->uses_id = event->model == ID_PER_RECORD;
    task->record = record_hold(record, task->uses_id);
    TAILQ_INSERT_TAIL(&event->records, task, of_event);
    set_latest(event, record);
    event->was_reset = false;
    event->capture = 0;
    return OK;
}

/* Advance whichever stream has a record that would let this wait pass. */
static bool advance_records(const Task *wait) {
    if (wait->record)
        return advance(wait->record->stream);
    Task *recording;
    TAILQ_FOREACH(recording, &wait->event->records, of_event) {
        if (advance(recording->stream))
            return true;
    }
    return false;
}

static bool has_expired(Task *wait) {
    if (wait->timeout_seconds && !wait->expires)
        wait->expires = now() + wait->timeout_seconds;
    return wait->expires && now() >= wait->expires;
}

static Outcome attempt_wait(Task *wait) {
    if (wait->record ? !wait->record->stream : wait->event->signalled) {
        wait->event->signalled &= !wait->resets;
        return RAN;
    }
    if (advance_records(wait))
        return PROGRESS;
    if (!has_expired(wait))
        return BLOCKED;
    wait->stream->unreported = RT_WAIT_TIMEOUT;
    if (wait->stream->stops_on_failure)
        wait->stream->fault = wait->stream->context->fault = RT_WAIT_TIMEOUT;
    return RAN;
}

static void release_wait(Task *wait) {
    sim.open_gates -= wait->is_gate;
    TAILQ_REMOVE(&wait->event->waits, wait, of_event);
    release_event(wait);
}

aclError queue_wait(Event *event, Stream *stream, uint32_t timeout_seconds, bool then_reset) {
    static const TaskType waiting = {attempt_wait, release_wait};
    TRY(make_room_for(event, stream));
    bool is_for_record = event->model == ID_PER_RECORD && !event->was_reset;
    if (is_for_record && (!event->latest || !event->latest->stream))
        return OK;
    Task *task = submit_for(event, stream, &waiting);
    task->timeout_seconds = timeout_seconds ? timeout_seconds : sim.op_wait_seconds;
    task->resets = then_reset;
    task->uses_id = is_for_record;
    task->record = is_for_record ? record_hold(event->latest, true) : NULL;
    task->is_gate = !event->latest || event->was_reset;
    sim.open_gates += task->is_gate;
    event->was_reset |= then_reset;
    TAILQ_INSERT_TAIL(&event->waits, task, of_event);
    return OK;
}

static Outcome run_reset(Task *task) {
    Event *event = task->event;
    event->signalled = false;
    if (event->model == ID_UNTIL_RESET && TAILQ_EMPTY(&event->records))
        give_event_id(event);
    return RAN;
}

aclError queue_reset(Event *event, Stream *stream) {
    static const TaskType resetting = {run_reset, release_event};
    TRY(make_room_for(event, stream));
    submit_for(event, stream, &resetting);
    event->was_reset = true;
    return OK;
}
