/* Captured graphs. A graph holds a stream for each one that joined its capture, and an event ID for
 * each wait between them; the program sees those only in the available counts. */
#include "work.h"

#include <stdlib.h>

/* A host function, or a transfer if `function` is NULL. */
typedef struct {
    Transfer transfer;
    aclrtCallback function;
    void *argument;
} Node;

struct Graph {
    Object object;
    const Context *context;
    uint64_t serial;
    Stream *origin; /* NULL once the capture has ended. */
    pthread_t thread;
    int mode;
    int64_t streams, event_ids;
    Node *nodes; /* In the order captured, which satisfies every wait between them. */
    size_t node_count, node_capacity;
};

static _Thread_local int thread_mode = CAPTURE_GLOBAL;

static Graph *capture_of(const Event *event) {
    Graph *graph = NULL;
    if (event->capture && sim.captures)
        EACH(graph, GRAPH) {
            if (graph->origin && graph->serial == event->capture)
                break;
        }
    return graph;
}

bool is_being_captured(const Event *event) {
    return capture_of(event) != NULL;
}

bool capture_forbids_blocking(void) {
    Graph *graph;
    if (!sim.captures || thread_mode == CAPTURE_RELAXED)
        return false;
    EACH(graph, GRAPH) {
        if (!graph->origin || graph->mode == CAPTURE_RELAXED)
            continue;
        if (pthread_equal(graph->thread, pthread_self()) ||
            (graph->mode == CAPTURE_GLOBAL && thread_mode == CAPTURE_GLOBAL))
            return true;
    }
    return false;
}

static void stop_capturing(Graph *graph) {
    Stream *stream;
    EACH(stream, STREAM) {
        if (stream->capture == graph)
            stream->capture = NULL;
    }
    graph->origin = NULL;
    sim.captures--;
}

static void on_graph_close(Object *object) {
    Graph *graph = (Graph *)object;
    if (graph->origin)
        stop_capturing(graph);
    card_give(object->device, STREAMS, graph->streams);
    card_give(object->device, EVENT_IDS, graph->event_ids);
}

static void on_graph_free(Object *object) {
    free(((Graph *)object)->nodes);
}

void close_graphs(const Context *context) {
    Graph *graph = (Graph *)LIST_FIRST(&sim.objects[GRAPH]);
    while (graph) {
        Graph *next = (Graph *)LIST_NEXT(&graph->object, of_kind);
        if (graph->context == context)
            object_reclaim(graph);
        graph = next;
    }
}

static Graph *graph_open(const Context *context) {
    Graph *graph = object_new(GRAPH, sizeof *graph, context->object.device);
    graph->object.on_close = on_graph_close;
    graph->object.on_free = on_graph_free;
    graph->context = context;
    graph->serial = ++sim.serial;
    return graph;
}

static aclError join(Graph *graph, Stream *stream) {
    if (!card_take(graph->object.device, STREAMS, 1))
        return exhausted(graph->object.device, STREAMS);
    graph->streams++;
    stream->capture = graph;
    return OK;
}

static aclError add_node(Graph *graph, Node node) {
    if (graph->node_count == graph->node_capacity) {
        graph->node_capacity = graph->node_capacity * 2 + 4;
        graph->nodes = must(realloc(graph->nodes, graph->node_capacity * sizeof node));
    }
    graph->nodes[graph->node_count++] = node;
    return OK;
}

/* The graph keeps only addresses, which are looked up again at each run. */
aclError capture_transfer(Stream *stream, Transfer transfer) {
    return add_node(stream->capture, (Node){.transfer = transfer});
}

aclError capture_host_function(Stream *stream, aclrtCallback function, void *argument) {
    return add_node(stream->capture, (Node){.function = function, .argument = argument});
}

aclError capture_record(Event *event, Stream *stream) {
    event->capture = event->is_ex ? stream->capture->serial : 0;
    return OK;
}

aclError capture_wait(Event *event, Stream *stream) {
    Graph *graph = capture_of(event);
    if (!graph && (event->flags == EVENT_EXTERNAL || (event->is_ex && !event->latest)))
        return OK;
    if (!graph || (stream->capture && stream->capture != graph))
        return fail(RT_CAPTURE_DEPENDENCY,
                    "captured work cannot wait for work outside its capture");
    if (!stream->capture)
        TRY(join(graph, stream));
    if (!card_take(graph->object.device, EVENT_IDS, 1))
        return exhausted(graph->object.device, EVENT_IDS);
    graph->event_ids++;
    return OK;
}

static aclError begin_capture(aclrtStream handle, int mode) {
    Stream *stream;
    TRY(require_feature(HAS_CAPTURE));
    TRY(stream_in_context(handle, &stream));
    if (stream->object.internal || mode < CAPTURE_GLOBAL || mode > CAPTURE_RELAXED)
        return fail(RT_PARAM_INVALID, "the default stream or the mode %d cannot be used", mode);
    if (stream->capture)
        return fail(RT_STREAM_CAPTURED, "stream is in capture mode, stream_id=%u", stream->id);
    Graph *graph = graph_open(stream->context);
    object_set_internal(&graph->object,
                        true); /* The program has no handle until the capture ends. */
    aclError error = join(graph, stream);
    if (error) {
        object_close(graph);
        return error;
    }
    graph->origin = stream;
    graph->thread = pthread_self();
    graph->mode = mode;
    sim.captures++;
    return OK;
}

static aclError end_capture(aclrtStream handle, aclmdlRI *result) {
    Stream *stream;
    REQUIRE(result != NULL);
    TRY(stream_in_context(handle, &stream));
    Graph *graph = stream->capture;
    if (!graph || graph->origin != stream)
        return fail(RT_STREAM_NOT_CAPTURED, "no capture began on stream %u", stream->id);
    stop_capturing(graph);
    object_set_internal(&graph->object, false);
    *result = graph;
    return OK;
}

static aclError get_capture_info(aclrtStream handle, int *status, aclmdlRI *graph) {
    Stream *stream;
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
    REQUIRE(mode != NULL && *mode >= CAPTURE_GLOBAL && *mode <= CAPTURE_RELAXED);
    int before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return OK;
}

static aclError begin_build(aclmdlRI *result) {
    Context *context;
    REQUIRE(result != NULL);
    TRY(current_context(&context));
    *result = graph_open(context);
    return OK;
}

static aclError graph_in_context(aclmdlRI handle, Graph **graph) {
    Context *context;
    TRY(object_get(GRAPH, handle, graph));
    TRY(current_context(&context));
    if ((*graph)->context != context)
        return fail(RT_MODEL_CONTEXT, "the graph is not in the current context");
    return OK;
}

static aclError destroy_graph(aclmdlRI handle) {
    Graph *graph;
    TRY(graph_in_context(handle, &graph));
    object_close(graph);
    return OK;
}

static aclError execute(aclmdlRI handle, aclrtStream stream_handle) {
    Graph *graph;
    Stream *stream;
    TRY(graph_in_context(handle, &graph));
    TRY(stream_in_context(stream_handle, &stream));
    if (graph->origin || stream->capture)
        return fail(RT_STREAM_CAPTURED,
                    "a graph cannot run during its own or the stream's capture");
    for (const Node *node = graph->nodes; node && node < graph->nodes + graph->node_count; node++)
        TRY(node->function ? queue_host_function(stream, node->function, node->argument)
                           : queue_transfer(stream, node->transfer));
    return OK;
}

API aclError aclmdlRICaptureBegin(aclrtStream stream, int mode) {
    return CALL(begin_capture(stream, mode));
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

API aclError aclmdlRIBuildBegin(aclmdlRI *modelRI, uint32_t flag) {
    return CALL(begin_build(modelRI));
}

API aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
    return CALL(execute(modelRI, stream));
}

API aclError aclmdlRIDestroy(aclmdlRI modelRI) {
    return CALL(destroy_graph(modelRI));
}
