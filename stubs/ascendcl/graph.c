/* What all graphs share: storing steps, running them, and the end of a graph's life. */
#include "graph.h"

#include <stdlib.h>

/* Queue the step, or store it if the stream's work goes to a graph. */
aclError add_step(Stream *stream, Step step) {
    Graph *graph = stream->capture ? stream->capture : stream->bound_to;
    if (!graph)
        return step.queue(stream, &step);
    if (graph->step_count == graph->step_capacity) {
        graph->step_capacity = graph->step_capacity * 2 + 4;
        graph->steps = must(realloc(graph->steps, graph->step_capacity * sizeof step));
    }
    step.bound = stream->capture ? NULL : object_hold(stream);
    if (step.subject)
        object_hold(step.subject);
    graph->steps[graph->step_count++] = step;
    stream->tail = (Tail){0};
    return OK;
}

/* Queue the steps: captured ones on `stream`, and the others on the head streams that took them. */
aclError replay(const Graph *graph, Stream *stream) {
    for (size_t index = 0; index < graph->step_count; index++) {
        Step step = graph->steps[index]; /* Queueing can block, and the graph grow meanwhile. */
        if (!step.bound || (step.bound->bound_to == graph && step.bound->is_head))
            TRY(step.queue(step.bound ? step.bound : stream, &step));
    }
    return OK;
}

static void on_graph_close(Object *object) {
    Graph *graph = (Graph *)object;
    if (graph->origin)
        stop_capturing(graph);
    close_conditions(graph);
    forget_graph_listeners(graph);
    unbind_streams(graph);
    card_give(object->device, STREAMS, graph->streams);
    card_give(object->device, EVENT_IDS, graph->event_ids);
    for (; graph->step_count; graph->step_count--) {
        const Step *step = &graph->steps[graph->step_count - 1];
        if (step->bound)
            object_drop(step->bound);
        if (step->subject)
            object_drop(step->subject);
    }
    free(graph->steps);
}

/* The program has no handle for a captured graph until its capture ends. */
Graph *graph_open(const Context *context, bool is_captured) {
    Graph *graph = object_new(GRAPH, sizeof *graph, context->object.device);
    object_set_internal(&graph->object, is_captured);
    graph->object.on_close = on_graph_close;
    graph->context = context;
    graph->is_captured = is_captured;
    return graph;
}

static Graph *first_graph_of(const Context *context) {
    Graph *graph;
    EACH(graph, GRAPH) {
        if (graph->context == context && !graph->is_branch)
            break;
    }
    return graph;
}

void close_graphs(const Context *context) {
    for (Graph *graph; (graph = first_graph_of(context));)
        object_reclaim(graph);
}

aclError graph_in_context(aclmdlRI handle, Graph **graph) {
    Context *context;
    TRY(object_get(GRAPH, handle, graph));
    TRY(current_context(&context));
    if ((*graph)->context != context)
        return fail(RT_MODEL_CONTEXT, "the graph is not in the current context");
    return OK;
}

static aclError check_not_branch(const Graph *graph) {
    if (graph->is_branch)
        return fail(RT_FEATURE_NOT_SUPPORT, "a branch runs and ends only with its parent");
    return OK;
}

static aclError check_capture_ended(const Graph *graph) {
    return graph->origin ? fail(RT_MODEL_CAPTURED, "the graph's capture has not ended") : OK;
}

static aclError destroy_graph(aclmdlRI handle) {
    Graph *graph;
    TRY(object_get(GRAPH, handle, &graph));
    TRY(check_not_branch(graph));
    TRY(graph_in_context(handle, &graph));
    TRY(check_capture_ended(graph));
    tell_graph_listeners(graph);
    object_close(graph);
    return OK;
}

static aclError execute(aclmdlRI handle, aclrtStream stream_handle) {
    Graph *graph;
    Stream *stream;
    REQUIRE(handle != NULL);
    TRY(stream_get(stream_handle, &stream));
    if (stream->bound_to)
        return fail(RT_PARAM_INVALID, "a graph cannot run on a bound stream");
    TRY(check_not_capturing(stream));
    TRY(graph_in_context(handle, &graph));
    TRY(check_not_branch(graph));
    TRY(check_capture_ended(graph));
    TRY(check_stream_context(stream));
    if (graph->is_captured && !stream_handle) /* The vendor's runtime crashes. */
        return fail(RT_PARAM_INVALID, "a captured graph cannot run on a NULL stream");
    return graph->is_captured ? replay(graph, stream) : run_bound_streams(graph, stream);
}

API aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
    return CALL(execute(modelRI, stream));
}

API aclError aclmdlRIDestroy(aclmdlRI modelRI) {
    return CALL(destroy_graph(modelRI));
}
