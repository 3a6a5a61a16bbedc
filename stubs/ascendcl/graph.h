/* Graphs: work that is stored, by a capture or on bound streams, and queued at each execution. */
#pragma once

#include "work.h"

typedef struct Condition Condition;

typedef enum { BUILDING, CAPTURING, SPOILED, COMPLETE } GraphState;

struct Graph {
    Object object;
    const Context *context;
    GraphState state;
    Step *steps; /* In the order given, which satisfies every captured wait. */
    size_t step_count, step_capacity;
    Listener *listeners;

    bool is_captured, is_branch;
    Stream *origin; /* Where the capture began, while it lasts. */
    pthread_t thread;
    int mode;
    int64_t streams, event_ids; /* What the capture holds of the device's. */
    Condition *conditions;

    Stream *last_stream; /* The bound stream whose end is the graph's, or NULL. */
};

/* graph.c */
Graph *graph_open(const Context *context, bool is_captured);
aclError graph_in_context(aclmdlRI handle, Graph **graph);
aclError replay(const Graph *graph, Stream *stream);

/* capture.c */
void stop_capturing(Graph *graph);

/* conditional.c */
bool has_unfinished_branch(const Graph *graph);
void close_conditions(Graph *graph);

/* binding.c */
aclError run_bound_streams(const Graph *graph, Stream *stream);
void unbind_streams(const Graph *graph);
