/* Callbacks that run on the caller's thread, inside the call that creates or destroys a handle. */
#include "graph.h"

#include <stdlib.h>
#include <string.h>

struct Listener {
    Listener *next;
    void (*on_stream)(aclrtStream, int, void *);
    void (*on_graph)(void *);
    void *argument;
    char name[];
};

static void append(Listener **list, Listener listener, const char *name) {
    while (*list)
        list = &(*list)->next;
    *list = must(malloc(sizeof listener + strlen(name) + 1));
    **list = listener;
    strcpy((*list)->name, name);
}

static const Listener *listener_at(const Listener *list, size_t index) {
    while (list && index--)
        list = list->next;
    return list;
}

/* Blocks. The list may change meanwhile, so it is walked afresh for each callback. */
static void tell(Listener *const *list, aclrtStream stream, int state) {
    const Listener *found;
    for (size_t index = 0; (found = listener_at(*list, index)); index++) {
        Listener listener = *found;
        Call outer = suspend_call();
        if (listener.on_stream)
            listener.on_stream(stream, state, listener.argument);
        else
            listener.on_graph(listener.argument);
        resume_call(outer);
    }
}

void tell_stream_listeners(Stream *stream, StreamState state) {
    tell(&sim.stream_listeners, stream, (int)state);
}

void tell_graph_listeners(Graph *graph) {
    tell(&graph->listeners, NULL, 0);
}

static void remove_first(Listener **list) {
    Listener *first = *list;
    *list = first->next;
    free(first);
}

void forget_graph_listeners(Graph *graph) {
    while (graph->listeners)
        remove_first(&graph->listeners);
}

static aclError listen_to_streams(const char *name, void (*callback)(aclrtStream, int, void *),
                                  void *argument) {
    REQUIRE(name != NULL);
    Listener **link = &sim.stream_listeners;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    if (callback && *link)
        return fail(RT_PARAM_INVALID, "a callback named %s is already registered", name);
    if (callback)
        append(link, (Listener){.on_stream = callback, .argument = argument}, name);
    else if (*link)
        remove_first(link);
    return OK;
}

static aclError listen_to_graph(aclmdlRI handle, void (*callback)(void *), void *argument) {
    Graph *graph;
    REQUIRE(callback != NULL);
    TRY(object_get(GRAPH, handle, &graph));
    for (const Listener *listener = graph->listeners; listener; listener = listener->next)
        if (listener->on_graph == callback)
            return fail(RT_PARAM_INVALID, "the callback is already registered");
    append(&graph->listeners, (Listener){.on_graph = callback, .argument = argument}, "");
    return OK;
}

API aclError aclrtRegStreamStateCallback(const char *regName,
                                         void (*callback)(aclrtStream, int, void *), void *args) {
    return CALL(listen_to_streams(regName, callback, args));
}

API aclError aclmdlRIDestroyRegisterCallback(aclmdlRI modelRI, void (*func)(void *), void *ptr) {
    return CALL(listen_to_graph(modelRI, func, ptr));
}
