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

/* The vendor takes an Ex record's ID back on a thread of its own, some time after its last use. */
static void give_record_id(const Record *record) {
    Device *device = &sim.devices[record->device];
    if (!record->is_ex || !settings.late_ids || !device->contexts) {
        id_give(record->device, EVENT_IDS, record->id);
        return;
    }
    if (device->late.count == device->late.capacity) {
        device->late.capacity = device->late.capacity * 2 + 16;
        device->late.ids =
            must(realloc(device->late.ids, device->late.capacity * sizeof record->id));
    }
    device->late.ids[device->late.count++] = record->id;
}

void return_late_ids(int device) {
    Device *state = &sim.devices[device];
    while (state->late.count)
        id_give(device, EVENT_IDS, state->late.ids[--state->late.count]);
    state->late.refusals = 0;
}

/* Late IDs come back once `late_ids` calls have failed for want of them. */
static bool recycle(int device) {
    if (!sim.devices[device].late.count || sim.devices[device].late.refusals++ < settings.late_ids)
        return false;
    return_late_ids(device);
    return true;
}

static void record_drop(Record *record, bool used_id) {
    if (used_id && --record->id_users == 0)
        give_record_id(record);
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
        if (!reap(device) && !(resource == EVENT_IDS && recycle(device)))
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

aclError queue_record(Stream *stream, const Step *step) {
    static const TaskType recording = {run_at_once, release_record};
    Event *event = (Event *)step->subject;
    uint32_t id = 0;
    TRY(make_room_for(event, stream));
    if (event->model == ID_PER_RECORD)
        TRY(take_id(event->object.device, EVENT_IDS, &id));
    if (event->model == ID_UNTIL_RESET && !event->has_id)
        TRY(event_take_id(event));
    Record *record = must(malloc(sizeof *record));
    *record =
        (Record){.id = id, .device = event->object.device, .is_ex = event->is_ex, .stream = stream};
    Task *task = submit_for(event, stream, &recording);
    record->position = stream->submitted;
    task->uses_id = event->model == ID_PER_RECORD;
    task->record = record_hold(record, task->uses_id);
    TAILQ_INSERT_TAIL(&event->records, task, of_event);
    set_latest(event, record);
    event->was_reset = false;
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

static Outcome attempt_wait(Task *wait) {
    if (wait->record ? !wait->record->stream : wait->event->signalled) {
        wait->event->signalled &= !wait->resets;
        return RAN;
    }
    return advance_records(wait) ? PROGRESS : give_up_when_due(wait, &wait->timeout);
}

static void release_wait(Task *wait) {
    sim.open_gates -= wait->is_gate;
    TAILQ_REMOVE(&wait->event->waits, wait, of_event);
    release_event(wait);
}

aclError queue_wait(Stream *stream, const Step *step) {
    static const TaskType waiting = {attempt_wait, release_wait};
    Event *event = (Event *)step->subject;
    bool then_reset = event->object.kind == NOTIFY;
    TRY(make_room_for(event, stream));
    bool is_for_record = event->model == ID_PER_RECORD && !event->was_reset;
    if (is_for_record && (!event->latest || !event->latest->stream))
        return OK;
    Task *task = submit_for(event, stream, &waiting);
    task->timeout.seconds = step->seconds ? step->seconds : sim.op_wait_seconds;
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

aclError queue_reset(Stream *stream, const Step *step) {
    static const TaskType resetting = {run_reset, release_event};
    Event *event = (Event *)step->subject;
    TRY(make_room_for(event, stream));
    submit_for(event, stream, &resetting);
    event->was_reset = true;
    return OK;
}
