/* Copies and memsets, and the violations that hardware would let them commit in silence. */
#include "work.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TO_DEVICE = 1, FROM_DEVICE = 2, BY_ADDRESS = 4, STAGED_TO_DEVICE = 5, OLD_ALIGNMENT = 64 };

static const char *verb(const Transfer *transfer) {
    return transfer->source ? "copy" : "memset";
}

bool overlaps(const char *first, size_t first_size, const char *second, size_t second_size) {
    return (uintptr_t)first - (uintptr_t)second < second_size ||
           (uintptr_t)second - (uintptr_t)first < first_size;
}

static Block *block_in_list(Kind kind, const char *address) {
    Block *block;
    EACH(block, kind) {
        if (overlaps(address, 1, block->start, block->size))
            break;
    }
    return block;
}

/* Find the block under one end of a transfer, or NULL for pageable memory. A transfer that runs
 * past the block succeeds, as on hardware, but is cut short so that it harms nothing. */
aclError locate(Transfer *transfer, const char *address, Block **found) {
    Block *block = NULL;
    bool is_ours = heap_find(address, &block);
    if (!is_ours && (block = block_in_list(VIRTUAL_RANGE, address))) {
        is_ours = true;
        block = is_mapped(address, transfer->count) ? block : NULL;
    }
    if (!is_ours)
        block = block_in_list(REGISTERED_MEMORY, address);
    if (is_ours && !block) {
        violation("stale-handle", transfer->mark,
                  "a %s of %zu bytes uses %p, which has been freed or is not mapped",
                  verb(transfer), transfer->count, (const void *)address);
        return fail(RT_PARAM_INVALID, "%p is not allocated memory", (const void *)address);
    }
    *found = block;
    if (!block)
        return OK;
    size_t offset = (size_t)(address - block->start);
    size_t room = offset < block->size ? block->size - offset : 0;
    if (transfer->count > room) {
        violation("copy-out-of-bounds", transfer->mark,
                  "a %s of %zu bytes at offset %zu runs past the end of the %zu bytes of %s at %p",
                  verb(transfer), transfer->count, offset, block->size,
                  kind_names[block->object.kind], (void *)block->start);
        transfer->count = room;
    }
    return OK;
}

static aclError locate_ends(Transfer *transfer) {
    TRY(locate(transfer, transfer->target, &transfer->target_block));
    if (transfer->source)
        return locate(transfer, transfer->source, &transfer->source_block);
    if (!transfer->target_block)
        return fail(RT_PARAM_INVALID, "%p is neither device memory nor pinned memory",
                    (void *)transfer->target);
    return OK;
}

static void move_bytes(const Transfer *transfer) {
    if (transfer->source)
        memmove(transfer->target, transfer->source, transfer->count);
    else
        memset(transfer->target, transfer->value, transfer->count);
}

static uint64_t digest(const char *bytes, size_t count) {
    uint64_t state = 0, word;
    for (; count >= sizeof word; bytes += sizeof word, count -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        state = (state ^ word) * 0x9E3779B97F4A7C15u;
        state ^= state >> 32;
    }
    word = 0;
    memcpy(&word, bytes, count);
    return state ^ word;
}

/* Rises whenever queued work, which has every right to, may have written to the source. */
static uint64_t lawful_writes(const Transfer *transfer) {
    const Block *block = transfer->source_block;
    return sim.host_calls + (block ? block->writes : sim.pageable_writes);
}

bool is_on_host(const Block *block) {
    return !block || block->object.kind == HOST_MEMORY || block->object.kind == REGISTERED_MEMORY;
}

/* Behind a wait whose record has yet to be queued, the host may still fill the source. */
static void watch_source(Transfer *transfer) {
    bool on_host = transfer->source && is_on_host(transfer->source_block);
    transfer->watches_source = on_host && !sim.open_gates && !sim.hosting_threads;
    if (transfer->watches_source) {
        transfer->digest = digest(transfer->source, transfer->count);
        transfer->writes_seen = lawful_writes(transfer);
    }
}

static bool has_vanished(const Block *block, const char *address, size_t count) {
    if (block || !address)
        return false;
    size_t offset = (uintptr_t)address % (size_t)sysconf(_SC_PAGESIZE);
    return msync((void *)(address - offset), count + offset, MS_ASYNC) != 0;
}

static Outcome run_transfer(Task *task) {
    Transfer *transfer = &task->transfer;
    if (!transfer->count)
        return RAN;
    if (has_vanished(transfer->source_block, transfer->source, transfer->count) ||
        has_vanished(transfer->target_block, transfer->target, transfer->count)) {
        violation("freed-while-queued", transfer->mark,
                  "pageable memory was freed while a copy of %zu bytes was queued on stream %p",
                  transfer->count, (void *)task->stream);
        return RAN;
    }
    if (transfer->watches_source && transfer->writes_seen == lawful_writes(transfer) &&
        transfer->digest != digest(transfer->source, transfer->count))
        violation("source-changed-while-queued", transfer->mark,
                  "the %zu bytes of host memory at %p changed while a copy from them was queued on "
                  "stream %p",
                  transfer->count, (const void *)transfer->source, (void *)task->stream);
    move_bytes(transfer);
    if (transfer->target_block)
        transfer->target_block->writes++;
    else
        sim.pageable_writes++;
    return RAN;
}

static void pin(Block *block) {
    if (block)
        ((Block *)object_hold(block))->queued++;
}

static void unpin(Block *block) {
    if (block) {
        block->queued--;
        object_drop(block);
    }
}

static void release_transfer(Task *task) {
    unpin(task->transfer.target_block);
    unpin(task->transfer.source_block);
}

static const TaskType transferring = {run_transfer, release_transfer};

bool transfer_writes(const Task *task, const char *start, size_t size) {
    return task->type == &transferring &&
           overlaps(task->transfer.target, task->transfer.count, start, size);
}

/* Part of `block` is going away: report the queued transfers that use it, and make them void. */
void cancel_transfers(const Block *block, const char *start, size_t size) {
    Stream *stream;
    Task *task;
    if (!block->queued)
        return;
    LIST_FOREACH(stream, &sim.busy_streams, busy) {
        TAILQ_FOREACH(task, &stream->tasks, in_stream) {
            Transfer *transfer = &task->transfer;
            if (task->type != &transferring || !transfer->count)
                continue;
            bool reads =
                transfer->source && overlaps(transfer->source, transfer->count, start, size);
            if (!reads && !overlaps(transfer->target, transfer->count, start, size))
                continue;
            /* A stream that has failed will never touch the memory. */
            if (!stream_fault(stream))
                violation("freed-while-queued", transfer->mark,
                          "%s released the %zu bytes of %s at %p while a %s %s them was queued on "
                          "stream %p",
                          current_function(), size, kind_names[block->object.kind],
                          (const void *)start, verb(transfer), reads ? "from" : "to",
                          (void *)stream);
            transfer->count = 0;
        }
    }
}

static bool is_pageable(const Transfer *transfer) {
    return !transfer->target_block || (transfer->source && !transfer->source_block);
}

/* The addresses overrule the direction given, unless one is pageable: that could be anywhere. */
static aclError check_direction(const Transfer *transfer) {
    int found = (is_on_host(transfer->source_block) ? 0 : FROM_DEVICE) |
                (is_on_host(transfer->target_block) ? 0 : TO_DEVICE);
    int known =
        (transfer->source_block ? FROM_DEVICE : 0) | (transfer->target_block ? TO_DEVICE : 0);
    int direction =
        is_pageable(transfer) && transfer->direction < BY_ADDRESS ? transfer->direction : found;
    if (transfer->direction == STAGED_TO_DEVICE ? found != TO_DEVICE : (direction ^ found) & known)
        return fail(RT_PARAM_INVALID, "the copy's kind, %d, does not suit its addresses",
                    transfer->direction);
    if (!direction)
        return decline("a copy from host to host cannot be asynchronous");
    if (found == (FROM_DEVICE | TO_DEVICE) && !cann_has(QUEUES_UNALIGNED_COPIES) &&
        ((uintptr_t)transfer->source | (uintptr_t)transfer->target) % OLD_ALIGNMENT)
        return fail(RT_ADDR_UNALIGNED, "a queued copy within a device needs 64-byte alignment");
    return OK;
}

/* Blocks if the copy is of pageable memory and is to finish before the call returns. */
static aclError queue_transfer(Stream *stream, const Step *step) {
    Transfer transfer = step->transfer;
    TRY(make_room(stream));
    TRY(locate_ends(&transfer));
    bool blocks = is_pageable(&transfer) && transfer.finishes_if_pageable;
    if (!blocks)
        watch_source(&transfer);
    pin(transfer.target_block);
    pin(transfer.source_block);
    Task *task = submit(stream, &transferring);
    task->transfer = transfer;
    uint64_t position = stream->submitted;
    aclError error = blocks ? run_until(stream, position, INFINITY) : OK;
    if (error && stream->finished < position)
        task->transfer.count = 0; /* The caller is now free to reuse its memory. */
    return error;
}

static aclError check_arguments(const Transfer *transfer, size_t limit) {
    REQUIRE(transfer->target != NULL);
    if (transfer->count > limit)
        return fail(RT_PARAM_INVALID, "count=%zu is more than the destination's %zu bytes",
                    transfer->count, limit);
    return OK;
}

static aclError transfer_now(Transfer transfer, size_t limit) {
    Context *context;
    TRY(check_arguments(&transfer, transfer.source ? limit : SIZE_MAX));
    if (transfer.source == transfer.target)
        return OK;
    TRY(current_context(&context));
    if (capture_forbids_blocking(context))
        return fail(RT_CAPTURE_MODE_NOT_SUPPORT, "a synchronous %s during a capture is refused",
                    verb(&transfer));
    TRY(check_arguments(&transfer, limit)); /* The driver checks a memset's limit, last. */
    TRY(locate_ends(&transfer));
    move_bytes(&transfer);
    return OK;
}

static aclError transfer_later(Transfer transfer, size_t limit, aclrtStream handle) {
    Context *context;
    Stream *stream;
    TRY(check_arguments(&transfer, limit));
    TRY(stream_get(handle, &stream));
    TRY(current_context(&context));
    if (!transfer.source)
        TRY(check_stream_context(stream));
    transfer.mark = observer_mark();
    transfer.finishes_if_pageable |= cann_has(FINISHES_PAGEABLE_COPIES);
    TRY(locate_ends(&transfer));
    if (transfer.source)
        TRY(check_direction(&transfer));
    if (transfer.source == transfer.target)
        return OK;
    if (is_pageable(&transfer) && stream->capture)
        return fail(RT_PARAM_INVALID, "a copy of pageable memory cannot be captured");
    if (is_pageable(&transfer) && capture_forbids_blocking(context))
        return fail(RT_CAPTURE_MODE_BLOCK_ASYNC,
                    "a copy of pageable memory blocks during a capture");
    if (!is_pageable(&transfer) || !transfer.finishes_if_pageable)
        TRY(check_stream_context(stream));
    else if (stream->context != context) /* As a synchronise does. */
        bind_thread(context, false);
    return add_step(stream, (Step){queue_transfer, .transfer = transfer});
}

static aclError check_empty(void) {
    return cann_has(ACCEPTS_EMPTY_COPIES) ? OK : fail(RT_PARAM_INVALID, "count must be above 0");
}

/* `stream` points to the stream's handle, or is NULL for a synchronous call. */
static aclError copy(void *target, size_t limit, const void *source, size_t count, int kind,
                     aclrtStream *stream, bool finishes_if_pageable) {
    if (!count)
        return check_empty();
    REQUIRE(source != NULL);
    REQUIRE(kind >= 0 && kind <= STAGED_TO_DEVICE);
    Transfer transfer = {.target = target,
                         .source = source,
                         .direction = kind,
                         .count = count,
                         .finishes_if_pageable = finishes_if_pageable};
    return stream ? transfer_later(transfer, limit, *stream) : transfer_now(transfer, limit);
}

static aclError fill(void *target, size_t limit, int value, size_t count, aclrtStream *stream) {
    if (!count)
        return check_empty();
    Transfer transfer = {.target = target, .value = value, .count = count};
    return stream ? transfer_later(transfer, limit, *stream) : transfer_now(transfer, limit);
}

API aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, int kind) {
    return CALL(copy(dst, destMax, src, count, kind, NULL, false));
}

API aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count, int kind,
                              aclrtStream stream) {
    return CALL(copy(dst, destMax, src, count, kind, &stream, false));
}

API aclError aclrtMemcpyAsyncWithCondition(void *dst, size_t destMax, const void *src, size_t count,
                                           int kind, aclrtStream stream) {
    return CALL(copy(dst, destMax, src, count, kind, &stream, true));
}

API aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count) {
    return CALL(fill(devPtr, maxCount, value, count, NULL));
}

API aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count,
                              aclrtStream stream) {
    return CALL(fill(devPtr, maxCount, value, count, &stream));
}
