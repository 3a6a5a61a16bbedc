/* Conditional graphs, whose branches belong to their parent. No kernel runs here to set a
 * condition, so each keeps the value that it was created with. */
#include "graph.h"
#include "stand_in.h"

#include <stdlib.h>

enum { IF, WHILE, SWITCH, MAX_BRANCHES = 1024 };

struct Condition {
    Condition *next;
    uint32_t value, branch_count;
    int type;
    Graph **branches;
};

bool has_unfinished_branch(const Graph *graph) {
    for (const Condition *condition = graph->conditions; condition; condition = condition->next)
        for (uint32_t index = 0; index < condition->branch_count; index++)
            if (condition->branches[index]->state != COMPLETE)
                return true;
    return false;
}

void close_conditions(Graph *graph) {
    for (Condition *condition; (condition = graph->conditions); free(condition)) {
        graph->conditions = condition->next;
        for (uint32_t index = 0; index < condition->branch_count; index++) {
            object_close(condition->branches[index]);
            object_drop(condition->branches[index]);
        }
        free(condition->branches);
    }
}

static aclError create_condition(aclmdlRI handle, uint32_t value, uint32_t flag, void **result) {
    Graph *graph;
    REQUIRE(result != NULL);
    TRY(object_get(GRAPH, handle, &graph));
    TRY(require_feature(HAS_VALUE_WAITS));
    if (!graph->is_captured)
        return fail(RT_FEATURE_NOT_SUPPORT, "only a captured graph can have conditions");
    if (flag > 1 || graph->state != CAPTURING)
        return fail(RT_PARAM_INVALID, "the flag is not 0 or 1, or the capture is not going on");
    TRY(graph_in_context(handle, &graph));
    Condition *condition = must(malloc(sizeof *condition));
    *condition = (Condition){.next = graph->conditions, .value = value};
    *result = graph->conditions = condition;
    return OK;
}

static aclError queue_branch(Stream *stream, const Step *step) {
    const Condition *condition = step->argument;
    if (condition->type == WHILE && condition->value)
        return not_simulated("a graph's WHILE loop",
                             "acl_guard's simulator runs no kernel to end a WHILE loop");
    uint32_t taken = condition->type == SWITCH ? condition->value : !condition->value;
    if (taken >= condition->branch_count)
        return OK;
    Graph *branch = object_hold(condition->branches[taken]);
    aclError error = replay(branch, stream);
    object_drop(branch);
    return error;
}

static aclError add_branches(aclmdlRICondTaskParams task, aclrtStream handle, uint32_t flags) {
    static const uint32_t most_branches[] = {[IF] = 2, [WHILE] = 1, [SWITCH] = MAX_BRANCHES};
    Stream *stream;
    REQUIRE(handle != NULL);
    if ((unsigned)task.type > SWITCH || flags || !task.modelRIArray || !task.size ||
        task.size > most_branches[task.type])
        return fail(RT_PARAM_INVALID, "the condition's type, flags or branches are wrong");
    TRY(stream_in_context(handle, &stream));
    if (!stream->capture)
        return fail(RT_STREAM_NOT_CAPTURED, "stream %u is not being captured", stream->id);
    Condition *condition = stream->capture->conditions;
    while (condition && condition != task.handle)
        condition = condition->next;
    if (!condition || condition->branches)
        return fail(RT_PARAM_INVALID, "the condition is not this graph's, or is already in use");
    condition->type = task.type;
    condition->branch_count = task.size;
    condition->branches = must(calloc(task.size, sizeof(Graph *)));
    for (uint32_t index = 0; index < task.size; index++) {
        Graph *branch = object_hold(graph_open(stream->context, true));
        branch->is_branch = true;
        task.modelRIArray[index] = condition->branches[index] = branch;
    }
    return add_step(stream, (Step){queue_branch, .argument = condition});
}

API aclError aclmdlRICondHandleCreate(aclmdlRI modelRI, uint32_t defaultLaunchValue, uint32_t flag,
                                      void **handle) {
    return CALL(create_condition(modelRI, defaultLaunchValue, flag, handle));
}

API aclError aclmdlRIAddCondTask(aclmdlRICondTaskParams params, aclrtStream stream,
                                 uint32_t flags) {
    return CALL(add_branches(params, stream, flags));
}

REFUSED(aclmdlRICondHandleGetCondPtr)
