/* Running queued tasks, as late as the contract allows: only when something needs them. */
#include "work.h"

#include <math.h>
#include <stdlib.h>

aclError stream_fault(const Stream *stream) {
    return stream->fault || !stream->object.open ? stream->fault : stream->context->fault;
}

aclError report_fault(aclError fault) {
    return fault ? fail(fault, "a task on the device failed, runtime result = %d", fault) : OK;
}

/* The attempt of a task that waits for nothing, and does its work on release. */
Outcome run_at_once(Task *task) {
    return RAN;
}

/* The outcome of a wait that nothing can satisfy now. */
Outcome give_up_when_due(Task *wait, Timeout *timeout) {
    if (timeout->seconds && !timeout->expires)
        timeout->expires = now() + timeout->seconds;
    if (!timeout->expires || now() < timeout->expires)
        return BLOCKED;
    wait->stream->unreported = RT_WAIT_TIMEOUT;
    if (wait->stream->stops_on_failure)
        wait->stream->fault = wait->stream->context->fault = RT_WAIT_TIMEOUT;
    return RAN;
}

/* Take the first task off the queue, whether or not it has run. */
void finish_first(Stream *stream) {
    Task *task = TAILQ_FIRST(&stream->tasks);
    TAILQ_REMOVE(&stream->tasks, task, in_stream);
    if (TAILQ_EMPTY(&stream->tasks))
        LIST_REMOVE(stream, busy);
    stream->finished++;
    if (task->type->release)
        task->type->release(task);
    free(task);
    announce_change();
}

/* Run the stream's first task, or else one that it waits for. Returns whether any task ran. Each
 * stream is tried once in a search, which is what ends a cycle of waits. */
bool advance(Stream *stream) {
    Task *task = TAILQ_FIRST(&stream->tasks);
    if (!task || stream->searched == sim.search)
        return false;
    stream->searched = sim.search;
    if (stream_fault(stream)) {
        sim.obstacle = stream_fault(stream);
        return false;
    }
    Outcome outcome = stream->pauses || stream->hosting ? BLOCKED : task->type->attempt(task);
    if (outcome == RAN)
        finish_first(stream);
    return outcome != BLOCKED;
}

/* Begin a search. If it finds nothing to run, `sim.obstacle` has the fault in its way, if any. */
bool advance_afresh(Stream *stream) {
    sim.search++;
    sim.obstacle = OK;
    return advance(stream);
}

/* Block until the stream has finished that many tasks in its life. */
aclError run_until(Stream *stream, uint64_t finished, double deadline) {
    while (stream->finished < finished) {
        if (advance_afresh(stream))
            continue;
        TRY(report_fault(sim.obstacle));
        if (!await_change(deadline))
            return fail(RT_STREAM_SYNC_TIMEOUT, "Stream synchronize timeout, stream_id=%u",
                        stream->id);
    }
    return OK;
}

/* Block until the stream can take another task, or say why it cannot. */
aclError make_room(Stream *stream) {
    while (stream->submitted - stream->finished >= (uint64_t)settings.queue && stream->object.open)
        TRY(run_until(stream, stream->finished + 1, INFINITY));
    return stream->object.open ? report_fault(stream_fault(stream)) : stale(STREAM, stream);
}

/* Add a task for the caller to fill in. `make_room` must have succeeded since the last block. */
Task *submit(Stream *stream, const TaskType *type) {
    Task *task = must(malloc(sizeof *task));
    *task = (Task){.type = type, .stream = stream};
    if (TAILQ_EMPTY(&stream->tasks))
        LIST_INSERT_HEAD(&sim.busy_streams, stream, busy);
    TAILQ_INSERT_TAIL(&stream->tasks, task, in_stream);
    stream->submitted++;
    announce_change();
    return task;
}

void discard_tasks(Stream *stream) {
    while (!TAILQ_EMPTY(&stream->tasks))
        finish_first(stream);
}
