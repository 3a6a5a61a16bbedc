/* Graphs that are built by binding streams to them. A bound stream stores its work, so the order
 * in which the host gives work to different streams means nothing. */
#include "graph.h"

enum { HEAD_STREAM = 0, ACTIVATED_STREAM = 0x7FFFFFFF };

static Outcome attempt_follow(Task *task) {
    if (task->leader->finished >= task->leader_position)
        return RAN;
    return advance(task->leader) ? PROGRESS : BLOCKED;
}

static void release_follow(Task *task) {
    object_drop(task->leader);
}

/* Hold `stream` up until `leader` has run what it has now. */
static void follow(Stream *stream, Stream *leader) {
    static const TaskType following = {attempt_follow, release_follow};
    Task *task = submit(stream, &following);
    task->leader = object_hold(leader);
    task->leader_position = leader->submitted;
}

aclError run_bound_streams(const Graph *graph, Stream *stream) {
    Stream *bound;
    if (!graph->last_stream)
        return fail(RT_MODEL_EXECUTE, "the graph has no aclmdlRIEndTask");
    TRY(make_room(stream));
    EACH(bound, STREAM) {
        if (bound->bound_to == graph)
            follow(bound, stream);
    }
    TRY(replay(graph, stream));
    TRY(make_room(stream));
    EACH(bound, STREAM) {
        if (bound->bound_to == graph)
            follow(stream, bound);
    }
    return OK;
}

static void unbind(Stream *stream) {
    if (stream->bound_to->last_stream == stream)
        stream->bound_to->last_stream = NULL;
    stream->bound_to = NULL;
}

void unbind_streams(const Graph *graph) {
    Stream *stream;
    EACH(stream, STREAM) {
        if (stream->bound_to == graph)
            unbind(stream);
    }
}

static aclError begin_build(aclmdlRI *result, uint32_t flag) {
    Context *context;
    REQUIRE(result != NULL);
    if (flag)
        return fail_leaving(ERROR_TEXT | LOG_LINES, RT_PARAM_INVALID, "the flag must be 0");
    TRY(current_context(&context));
    *result = graph_open(context, false);
    return OK;
}

static aclError check_built(aclmdlRI handle) {
    Graph *graph;
    TRY(object_get(GRAPH, handle, &graph));
    return graph->is_captured ? fail(RT_PARAM_INVALID, "the graph is a captured one") : OK;
}

static aclError bind_stream(aclmdlRI handle, aclrtStream stream_handle, uint32_t flag) {
    Graph *graph;
    Stream *stream;
    REQUIRE(handle != NULL);
    if (flag != HEAD_STREAM && flag != ACTIVATED_STREAM)
        return fail_leaving(ERROR_TEXT | LOG_LINES, RT_PARAM_INVALID,
                            "0x%x is not a flag for binding", flag);
    TRY(stream_given(stream_handle, &stream));
    if (stream_handle && !(stream->flags & STREAM_PERSISTENT))
        return fail(RT_PARAM_INVALID, "only a PERSISTENT stream can be bound");
    if (stream->bound_to)
        return fail(RT_STREAM_MODEL, "stream %u is already bound", stream->id);
    TRY(check_built(handle));
    TRY(check_not_capturing(stream));
    if (!stream_handle || stream->stops_on_failure)
        return fail(RT_FEATURE_NOT_SUPPORT, "the stream is the default one, or stops on failure");
    TRY(graph_in_context(handle, &graph));
    TRY(check_stream_context(stream));
    stream->bound_to = graph;
    stream->is_head = flag == HEAD_STREAM;
    return OK;
}

static aclError unbind_stream(aclmdlRI handle, aclrtStream stream_handle) {
    Graph *graph;
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(stream_given(stream_handle, &stream));
    TRY(check_built(handle));
    TRY(check_not_capturing(stream));
    TRY(graph_in_context(handle, &graph));
    if (stream->bound_to != graph)
        return fail(RT_STREAM_MODEL, "stream %u is not bound to that graph", stream->id);
    unbind(stream);
    return OK;
}

static aclError end_tasks(aclmdlRI handle, aclrtStream stream_handle) {
    Context *context;
    Graph *graph;
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(stream_given(stream_handle, &stream));
    TRY(current_context(&context));
    TRY(check_built(handle));
    TRY(check_not_capturing(stream));
    TRY(check_stream_context(stream));
    TRY(graph_in_context(handle, &graph));
    if (stream->bound_to != graph)
        return fail(RT_INTERNAL_ERROR, "stream %u is not bound to that graph", stream->id);
    graph->last_stream = stream;
    return OK;
}

static aclError end_build(aclmdlRI handle, const void *reserved) {
    Graph *graph;
    REQUIRE(reserved == NULL);
    TRY(check_built(handle));
    TRY(graph_in_context(handle, &graph));
    graph->state = COMPLETE;
    return OK;
}

static aclError execute_now(aclmdlRI handle, int32_t timeout) {
    Graph *graph;
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(check_timeout(timeout));
    TRY(check_built(handle));
    TRY(graph_in_context(handle, &graph));
    TRY(stream_get(NULL, &stream));
    TRY(run_bound_streams(graph, stream));
    return run_until(stream, stream->submitted, deadline_after(timeout));
}

API aclError aclmdlRIBuildBegin(aclmdlRI *modelRI, uint32_t flag) {
    return CALL(begin_build(modelRI, flag));
}

API aclError aclmdlRIBindStream(aclmdlRI modelRI, aclrtStream stream, uint32_t flag) {
    return CALL(bind_stream(modelRI, stream, flag));
}

API aclError aclmdlRIUnbindStream(aclmdlRI modelRI, aclrtStream stream) {
    return CALL(unbind_stream(modelRI, stream));
}

API aclError aclmdlRIEndTask(aclmdlRI modelRI, aclrtStream stream) {
    return CALL(end_tasks(modelRI, stream));
}

API aclError aclmdlRIBuildEnd(aclmdlRI modelRI, void *reserve) {
    return CALL(end_build(modelRI, reserve));
}

API aclError aclmdlRIExecute(aclmdlRI modelRI, int32_t timeout) {
    return CALL(execute_now(modelRI, timeout));
}
