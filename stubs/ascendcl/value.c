/* Streams that order one another through a number: in device memory, or in a counting notify. */
#include "work.h"

#include <string.h>

static aclError locate_word(Word *word, Block **block) {
    Transfer transfer = {.target = word->address, .count = sizeof word->operand};
    TRY(locate(&transfer, word->address, block));
    if (is_on_host(*block) || transfer.count < sizeof word->operand)
        return fail(RT_PARAM_INVALID, "%p is not 8 bytes of device memory", word->address);
    return OK;
}

static uint64_t load(const Word *word) {
    uint64_t value;
    memcpy(&value, word->address, sizeof value);
    return value;
}

static void store(const Word *word, uint64_t value) {
    memcpy(word->address, &value, sizeof value);
}

static bool has_lost_memory(const Task *task) {
    const Object *owner = task->word.owner;
    bool is_lost = owner->kind == VIRTUAL_RANGE ? !is_mapped(task->word.address, sizeof(uint64_t))
                                                : !owner->open && owner->kind != COUNTING_NOTIFY;
    if (is_lost)
        violation("freed-while-queued", task->word.mark,
                  "the memory at %p was released while a value task on it was queued on stream %p",
                  task->word.address, (void *)task->stream);
    return is_lost;
}

static Outcome run_write(Task *task) {
    const Word *word = &task->word;
    if (has_lost_memory(task))
        return RAN;
    uint64_t old = load(word), operand = word->operand;
    const uint64_t results[] = {[SET] = operand,
                                [ADD] = (uint32_t)(old + operand),
                                [OR] = old | operand,
                                [AND] = old & operand};
    store(word, results[word->operation]);
    return RAN;
}

static void release_write(Task *task) {
    object_drop(task->word.owner);
}

static const TaskType writing = {run_write, release_write};

static bool holds(const Word *word) {
    uint64_t value = load(word), operand = word->operand;
    const bool answers[] = {
        [BELOW] = value < operand,
        [EQUAL] = value == operand,
        [ABOVE] = value > operand,
        [AT_LEAST] = value >= operand,
        [ALL_BITS] = (value & operand) == operand,
        [ANY_BIT] = (value & operand) != 0,
        [ANY_BIT_IN_NEITHER] = ~(value | operand) != 0,
    };
    return answers[word->operation];
}

static bool will_write(const Stream *stream, const Word *word) {
    Task *task;
    TAILQ_FOREACH(task, &stream->tasks, in_stream) {
        if (task->type == &writing ? task->word.address == word->address
                                   : transfer_writes(task, word->address, sizeof word->operand))
            return true;
    }
    return false;
}

static Outcome attempt_wait(Task *task) {
    Word *word = &task->word;
    Stream *stream;
    if (has_lost_memory(task))
        return RAN;
    if (holds(word)) {
        if (word->clears)
            store(word, 0);
        return RAN;
    }
    LIST_FOREACH(stream, &sim.busy_streams, busy) {
        if (will_write(stream, word) && advance(stream))
            return PROGRESS;
    }
    return give_up_when_due(task, &word->timeout);
}

static void release_wait(Task *task) {
    sim.open_gates--;
    object_drop(task->word.owner);
}

static aclError queue_word(Stream *stream, const Step *step) {
    static const TaskType waiting = {attempt_wait, release_wait};
    Word word = step->word;
    Block *block = NULL;
    TRY(make_room(stream));
    if (!step->subject)
        TRY(locate_word(&word, &block));
    word.owner = object_hold(block ? &block->object : step->subject);
    bool waits = word.operation >= BELOW;
    sim.open_gates += waits;
    submit(stream, waits ? &waiting : &writing)->word = word;
    return OK;
}

static aclError use_memory(Word word, aclrtStream handle) {
    Stream *stream;
    Block *block;
    TRY(locate_word(&word, &block));
    TRY(stream_in_context(handle, &stream));
    word.mark = observer_mark();
    return add_step(stream, (Step){queue_word, .word = word});
}

static aclError write_value(void *address, uint64_t value, uint32_t flag, aclrtStream handle) {
    REQUIRE(address != NULL);
    TRY(require_feature(HAS_VALUE_WAITS));
    if (flag)
        return fail(RT_PARAM_INVALID, "the flag must be 0");
    return use_memory((Word){address, value, .operation = SET}, handle);
}

static aclError await_value(void *address, uint64_t value, uint32_t flag, aclrtStream handle) {
    static const Operation tests[] = {AT_LEAST, EQUAL, ANY_BIT, ANY_BIT_IN_NEITHER};
    REQUIRE(address != NULL);
    TRY(require_feature(HAS_VALUE_WAITS));
    if (flag >= sizeof tests / sizeof *tests)
        return fail(RT_PARAM_INVALID, "%u is not a way to compare values", flag);
    return use_memory((Word){address, value, .operation = tests[flag]}, handle);
}

static aclError use_counter(aclrtCntNotify handle, Word word, aclrtStream stream_handle) {
    Event *notify;
    Stream *stream;
    TRY(require_feature(HAS_COUNTING_NOTIFIES));
    TRY(object_get(COUNTING_NOTIFY, handle, &notify));
    TRY(stream_in_context(stream_handle, &stream));
    word.address = &notify->count;
    return add_step(stream, (Step){queue_word, &notify->object, .word = word});
}

static aclError write_count(aclrtCntNotify handle, aclrtStream stream,
                            const aclrtCntNotifyRecordInfo *info) {
    REQUIRE(info != NULL);
    if (info->mode > OR && info->mode != AND)
        return fail(RT_PARAM_INVALID, "%u is not a way to record", info->mode);
    return use_counter(handle, (Word){.operand = info->value, .operation = info->mode}, stream);
}

static aclError await_count(aclrtCntNotify handle, aclrtStream stream,
                            const aclrtCntNotifyWaitInfo *info) {
    REQUIRE(info != NULL);
    if (info->mode > ALL_BITS - BELOW)
        return fail(RT_PARAM_INVALID, "%u is not a way to wait", info->mode);
    Word word = {.operand = info->value,
                 .operation = BELOW + info->mode,
                 .clears = info->isClear,
                 .timeout.seconds = info->timeout};
    return use_counter(handle, word, stream);
}

API aclError aclrtValueWrite(void *devAddr, uint64_t value, uint32_t flag, aclrtStream stream) {
    return CALL(write_value(devAddr, value, flag, stream));
}

API aclError aclrtValueWait(void *devAddr, uint64_t value, uint32_t flag, aclrtStream stream) {
    return CALL(await_value(devAddr, value, flag, stream));
}

API aclError aclrtCntNotifyRecord(aclrtCntNotify cntNotify, aclrtStream stream,
                                  aclrtCntNotifyRecordInfo *info) {
    return CALL(write_count(cntNotify, stream, info));
}

API aclError aclrtCntNotifyWaitWithTimeout(aclrtCntNotify cntNotify, aclrtStream stream,
                                           aclrtCntNotifyWaitInfo *info) {
    return CALL(await_count(cntNotify, stream, info));
}

API aclError aclrtCntNotifyReset(aclrtCntNotify cntNotify, aclrtStream stream) {
    return CALL(use_counter(cntNotify, (Word){.operation = SET}, stream));
}
