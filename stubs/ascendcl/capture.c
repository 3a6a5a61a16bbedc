/* Capturing a graph. It holds a stream for each one that joined its capture, and an event ID for
 * each wait between them; the program sees those only in the available counts. */
#include "graph.h"

enum { NO_CAPTURE = CAPTURE_RELAXED + 1 };

static _Thread_local int tolerance = CAPTURE_GLOBAL; /* From aclmdlRICaptureThreadExchangeMode. */
static _Thread_local int begun[NO_CAPTURE];          /* This thread's captures, by mode. */

static int strictest_mode_in(const Context *context) {
    Graph *graph;
    int mode = NO_CAPTURE;
    if (sim.captures)
        EACH(graph, GRAPH) {
            if (graph->origin && graph->context == context && graph->mode < mode)
                mode = graph->mode;
        }
    return mode;
}

/* Only a capture in the caller's context forbids anything. */
bool capture_forbids_blocking(const Context *context) {
    int mode = strictest_mode_in(context);
    if (mode == NO_CAPTURE || tolerance == CAPTURE_RELAXED)
        return false;
    if (tolerance == CAPTURE_THREAD_LOCAL)
        return begun[CAPTURE_GLOBAL] || begun[CAPTURE_THREAD_LOCAL];
    return mode == CAPTURE_GLOBAL || (!begun[CAPTURE_GLOBAL] && begun[CAPTURE_THREAD_LOCAL]);
}

/* A captured record only orders steps, and they are already in order. */
static aclError skip_record(Stream *stream, const Step *step) {
    return OK;
}

/* The end frees every event that the capture recorded, even one that another has recorded since. */
void stop_capturing(Graph *graph) {
    Stream *stream;
    for (size_t index = 0; index < graph->step_count; index++)
        if (graph->steps[index].queue == skip_record)
            ((Event *)graph->steps[index].subject)->capture = NULL;
    EACH(stream, STREAM) {
        if (stream->capture == graph)
            stream->capture = NULL;
    }
    begun[graph->mode] -= begun[graph->mode] > 0;
    graph->origin = NULL;
    graph->state = COMPLETE;
    sim.captures--;
}

static aclError check_capturable(const Stream *stream) {
    if (stream->flags & (STREAM_CPU_SCHEDULE | STREAM_DEVICE_USE_ONLY))
        return fail(RT_INTERNAL_ERROR, "a stream with flag 0x%x cannot be captured", stream->flags);
    return OK;
}

static aclError join(Graph *graph, Stream *stream) {
    if (graph->state == SPOILED)
        return fail(RT_INTERNAL_ERROR, "an earlier error has spoiled the capture");
    if (!card_take(graph->object.device, STREAMS, 1))
        return exhausted(graph->object.device, STREAMS);
    graph->streams++;
    stream->capture = graph;
    stream->tail = (Tail){0};
    return OK;
}

void capture_record(Event *event, Stream *stream) {
    add_step(stream, (Step){skip_record, .subject = &event->object});
    event->capture = stream->capture;
    event->captured_record = ++sim.serial;
    stream->tail = (Tail){.record = event->captured_record};
}

static aclError follow_record(Graph *graph, const Event *event, Stream *waiter) {
    Stream *stream;
    if (!waiter->capture)
        TRY(join(graph, waiter));
    if (waiter->capture != graph)
        return fail(STREAM_CAPTURE_CONFLICT, "the event and the stream are in different captures");
    if (!card_take(graph->object.device, EVENT_IDS, 1))
        return exhausted(graph->object.device, EVENT_IDS);
    graph->event_ids++;
    waiter->tail = (Tail){0};
    EACH(stream, STREAM) {
        if (stream->capture == graph && stream->tail.record == event->captured_record) {
            stream->tail.is_awaited = true;
            stream->tail.is_awaited_by_origin |= waiter == graph->origin;
        }
    }
    return OK;
}

/* Wait for an event that is being captured. A failure spoils the captures of both. */
aclError capture_wait(Event *event, Stream *stream) {
    Graph *graph = event->capture;
    TRY(check_capturable(stream));
    if (stream->object.internal)
        return fail(RT_STREAM_CAPTURE_IMPLICIT, "the default stream cannot join a capture");
    aclError error = follow_record(graph, event, stream);
    if (error)
        graph->state = SPOILED;
    if (error && stream->capture)
        stream->capture->state = SPOILED;
    return error;
}

static aclError check_origin(const Stream *stream) {
    TRY(check_stream_context(stream));
    if (stream->bound_to)
        return fail(RT_STREAM_MODEL, "stream %u is bound to a graph", stream->id);
    if (stream->object.internal)
        return fail(RT_FEATURE_NOT_SUPPORT, "the default stream cannot be captured");
    return OK;
}

/* Capture into `branch`, or into a new graph if that is NULL. */
static aclError begin_capture(aclrtStream handle, Graph *branch, int mode) {
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(require_feature(HAS_CAPTURE));
    TRY(stream_get(handle, &stream));
    if (mode < CAPTURE_GLOBAL || mode > CAPTURE_RELAXED)
        return fail(RT_PARAM_INVALID, "%d is not a capture mode", mode);
    TRY(check_capturable(stream));
    if (branch && !branch->is_branch)
        return fail(RT_PARAM_INVALID, "the graph is not a branch from aclmdlRIAddCondTask");
    TRY(check_origin(stream));
    if (branch && branch->state != BUILDING)
        return fail(RT_MODEL_CAPTURED, "the branch has already been captured");
    TRY(check_not_capturing(stream));
    Graph *graph = branch ? branch : graph_open(stream->context, true);
    aclError error = join(graph, stream);
    if (error && !branch)
        object_close(graph);
    TRY(error);
    graph->state = CAPTURING;
    graph->origin = stream;
    graph->thread = pthread_self();
    graph->mode = mode;
    begun[mode]++;
    sim.captures++;
    return OK;
}

static aclError begin_branch(aclrtStream handle, aclmdlRI branch_handle, int mode) {
    Graph *branch;
    TRY(object_get(GRAPH, branch_handle, &branch));
    return begin_capture(handle, branch, mode);
}

/* Every other stream must end in a record that is waited for, and one of those by the origin. */
static bool has_rejoined(const Graph *graph) {
    Stream *stream;
    bool has_forked = false, reaches_origin = false;
    EACH(stream, STREAM) {
        if (stream->capture != graph || stream == graph->origin)
            continue;
        if (!stream->tail.is_awaited)
            return false;
        has_forked = true;
        reaches_origin |= stream->tail.is_awaited_by_origin;
    }
    return reaches_origin || !has_forked;
}

static aclError check_capture(const Graph *graph) {
    if (graph->mode != CAPTURE_RELAXED && !pthread_equal(graph->thread, pthread_self()))
        return fail(RT_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (graph->state == SPOILED)
        return fail(RT_STREAM_CAPTURE_INVALIDATED, "an earlier error has spoiled the capture");
    if (has_unfinished_branch(graph))
        return fail(RT_SUB_ACLGRAPH_IS_CAPTURING, "the capture of a branch has not ended");
    if (!has_rejoined(graph))
        return fail(RT_STREAM_UNJOINED, "a stream that joined the capture was not waited for");
    return OK;
}

/* A capture that fails its checks ends too, and gives no graph. */
static aclError end_capture(aclrtStream handle, aclmdlRI *result) {
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(require_feature(HAS_CAPTURE));
    TRY(stream_get(handle, &stream));
    TRY(check_capturable(stream));
    Graph *graph = stream->capture;
    if (graph && !graph->is_branch && !result)
        return fail(RT_PARAM_INVALID, "there is nowhere to put the graph");
    TRY(check_origin(stream));
    if (!graph)
        return fail(RT_STREAM_NOT_CAPTURED, "stream %u is not being captured", stream->id);
    if (graph->origin != stream)
        return fail(RT_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    aclError error = check_capture(graph);
    stop_capturing(graph);
    if (result && !(error && graph->is_branch))
        *result = error ? NULL : graph;
    if (graph->is_branch)
        return error;
    if (error)
        object_close(graph);
    else
        object_set_internal(&graph->object, false);
    return error;
}

static aclError get_capture_info(aclrtStream handle, int *status, aclmdlRI *graph) {
    Stream *stream;
    REQUIRE(handle != NULL);
    REQUIRE(status != NULL || graph != NULL);
    TRY(require_feature(HAS_CAPTURE));
    TRY(stream_get(handle, &stream));
    if (status)
        *status = stream->capture != NULL;
    if (graph)
        *graph = stream->capture;
    return OK;
}

static aclError exchange_mode(int *mode) {
    Context *context;
    REQUIRE(mode != NULL);
    if (*mode < CAPTURE_GLOBAL || *mode > CAPTURE_RELAXED)
        return fail(RT_PARAM_INVALID, "%d is not a capture mode", *mode);
    TRY(current_context(&context));
    int before = tolerance;
    tolerance = *mode;
    *mode = before;
    return OK;
}

API aclError aclmdlRICaptureBegin(aclrtStream stream, int mode) {
    return CALL(begin_capture(stream, NULL, mode));
}

API aclError aclmdlRICaptureToModelRIBegin(aclrtStream stream, aclmdlRI modelRI, int mode) {
    return CALL(begin_branch(stream, modelRI, mode));
}

API aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *modelRI) {
    return CALL(end_capture(stream, modelRI));
}

API aclError aclmdlRICaptureGetInfo(aclrtStream stream, int *status, aclmdlRI *modelRI) {
    return CALL(get_capture_info(stream, status, modelRI));
}

API aclError aclmdlRICaptureThreadExchangeMode(int *mode) {
    return CALL(exchange_mode(mode));
}
