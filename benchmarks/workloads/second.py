"""The second set of workloads."""

import functools
from collections import OrderedDict, deque

import acl

import acl_guard as ag
from benchmarks.workloads.common import (
    DAY,
    HOUR,
    KIB,
    MIB,
    compute,
    free,
    healthy,
    leaking,
    load_weights,
    malloc,
    serve,
    train,
)


def weekly(job, minute):
    """Daily traffic from a Wednesday, with a quarter as much at the weekend."""
    return job.daily(minute, 1 if minute // DAY % 7 in (3, 4) else 4)


def replicas(job, release):
    """It scales to the load every 15 minutes, and recycles a replica every 30."""
    running, load = deque(), 0
    for minute in job.minutes():
        if minute % 15 == 0:
            wanted, load = min(1 + load // 8, 8), 0
            while running and len(running) > wanted - (minute % 30 == 0):
                weights, staging = running.popleft()
                free(*weights)
                release(staging)
            while len(running) < wanted:
                running.append((load_weights(job, 2), malloc(8 * MIB)))
        requests = weekly(job, minute)
        load += requests
        serve(job, requests)
        yield


def paged(job, lose_every=None):
    """Conversations take a page for each turn, and return them all at the end."""
    load_weights(job)
    talks, due = [], HOUR
    for minute in job.minutes():
        talks += [[] for _ in range(min(job.daily(minute, 2), 24 - len(talks)))]
        for pages in talks:
            pages.append(malloc(2 * MIB))
            if len(pages) == 16 or job.random() < 0.25:
                compute(job, pages[-1])
                if lose_every and minute >= due:
                    job.lose(pages.pop())
                    due += lose_every
                free(*pages)
                pages.clear()
        talks = [pages for pages in talks if pages]
        yield


def byte_budget(job, lost_share=0.0):
    """An LRU cache of 256 MiB whose popular keys drift. A refresh may forget the old entry."""
    load_weights(job)
    cache, used = OrderedDict(), 0
    for minute in job.minutes():
        for _ in range(weekly(job, minute)):
            key = minute // 20 + job.zipf(500)
            size = (1 + key % 7) * MIB
            if key in cache and job.random() < 0.2:
                (job.lose if job.random() < lost_share else free)(cache.pop(key)[0])
                used -= size
            if key not in cache:
                cache[key], used = (malloc(size), size), used + size
            cache.move_to_end(key)
            compute(job, cache[key][0])
            while used > 256 * MIB:
                pointer, size = cache.popitem(last=False)[1]
                free(pointer)
                used -= size
        yield


def sweep(job, release):
    """Trials of half an hour to an hour, each with its own model, and then nothing."""
    busy, ends, weights = job.uniform(0.4, 0.7) * job.length, 0, []
    for minute in job.minutes():
        if minute == ends and minute < busy:
            if weights:
                release(weights.pop())
                free(*weights)
            weights, ends = load_weights(job, job.randint(4, 10)), minute + job.randint(30, 60)
        if minute < ends:
            train(job, 2)
        yield


# Healthy.


@healthy
def autoscaled_replicas(job):
    yield from replicas(job, free)


@healthy
def paged_conversations(job):
    yield from paged(job)


@healthy
def drifting_byte_budget(job):
    yield from byte_budget(job)


@healthy
def sweep_then_idle(job):
    yield from sweep(job, free)


@healthy
def weekly_ttl_cache(job):
    """A sweep every half hour drops the results that are 90 minutes old."""
    cache = deque()
    for minute in job.minutes():
        for _ in range(weekly(job, minute)):
            serve(job)
            cache.append((minute, malloc(256 * KIB)))
        while minute % 30 == 0 and cache and cache[0][0] <= minute - 90:
            free(cache.popleft()[1])
        yield


@healthy
def plans_by_batch_and_length(job):
    plan = functools.cache(lambda batch, length: [malloc(batch * length * MIB), malloc(KIB)])
    for minute in job.minutes():
        for _ in range(weekly(job, minute)):
            compute(job, plan(job.zipf(4), job.zipf(6))[0])
        yield


@healthy
def size_class_free_lists(job):
    """A caching allocator: each size keeps as many blocks as one batch has ever needed."""
    blocks = {size: [] for size in (1, 2, 4, 8, 16)}
    for _ in job.minutes():
        for size, kept in blocks.items():
            needed = sum(job.random() < 0.4 for _ in range(8))
            kept.extend(malloc(size * MIB) for _ in range(needed - len(kept)))
        train(job, 2)
        yield


@healthy
def doubling_arenas(job):
    """Each of eight workers doubles its arena to fit its input, up to a limit."""
    arenas = [ag.DeviceBuffer(MIB) for _ in range(8)]
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            worker, needed = job.randrange(8), min(job.lognormvariate(2.5, 1), 64) * MIB
            while (size := arenas[worker].nbytes) < needed:
                arenas[worker].close()
                arenas[worker] = ag.DeviceBuffer(2 * size)
            serve(job)
        yield


@healthy
def evaluation_keeps_best_three(job):
    best, period = [], job.randint(40, 80)
    for minute in job.minutes():
        train(job, 2)
        if minute % period == period - 2:
            activations = load_weights(job, 20)
        if minute % period == period - 1:
            free(*activations)
            best.append((minute / DAY + job.gauss(0, 0.2), load_weights(job, 2)))
            best.sort()
            if len(best) > 3:
                free(*best.pop(0)[1])
        yield


@healthy
def index_then_sparse_queries(job):
    built = job.randint(2, 4) * HOUR
    for minute in job.minutes():
        if minute < built:
            compute(job, malloc(4 * MIB))
        elif minute < 0.8 * job.length:
            serve(job, job.poisson(0.7))
        yield


@healthy
def cache_flushed_when_full(job):
    cache, capacity = {}, job.randint(100, 200)
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            if (key := job.zipf(5000)) not in cache:
                if len(cache) == capacity:
                    free(*cache.values())
                    cache.clear()
                cache[key] = malloc(MIB)
            compute(job, cache[key])
        yield


# Leaking.


@leaking
def scale_down_keeps_staging(job):
    yield from replicas(job, job.lose)


@leaking
def a_page_an_hour(job):
    yield from paged(job, lose_every=HOUR)


@leaking
def refresh_overwrites_entries(job):
    yield from byte_budget(job, lost_share=0.2)


@leaking
def sweep_keeps_a_layer_then_idle(job):
    yield from sweep(job, job.lose)


@leaking
def weekly_cancelled_uploads(job):
    for minute in job.minutes():
        for _ in range(weekly(job, minute)):
            staging = ag.HostBuffer(job.randint(1, 16) * 4 * KIB)
            serve(job)
            if job.random() < 0.015:
                job.lose(staging)
            else:
                staging.close()
        yield


@leaking
def plan_eviction_keeps_its_event(job):
    plans = {}
    for minute in job.minutes():
        for _ in range(job.daily(minute, 2)):
            if (shape := job.zipf(40)) not in plans:
                if len(plans) == 32:
                    workspace, event = plans.pop(next(iter(plans)))
                    free(workspace)
                    job.lose(event)
                plans[shape] = malloc(shape * MIB), ag.check(acl.rt.create_event())
            compute(job, plans[shape][0])
        yield


@leaking
def pool_slots_never_returned(job):
    """The pool grows on demand, so it replaces the slots that failed requests keep."""
    idle = []
    for minute in job.minutes():
        taken = [idle.pop() if idle else malloc(4 * MIB) for _ in range(job.daily(minute, 5))]
        for slot in taken:
            compute(job, slot)
            (job.lose if job.random() < 0.006 else idle.append)(slot)
        yield


@leaking
def evaluation_stream_each_time(job):
    period = job.randint(100, 200)
    for minute in job.minutes():
        train(job, 2)
        if minute % period == period - 5:
            activations = load_weights(job, 20)
            job.lose(ag.Stream())
        if minute % period == period - 1:
            free(*activations)
        yield


@leaking
def epoch_reset_misses_the_last(job):
    epoch, outputs = job.randint(50, 120), []
    for minute in job.minutes():
        train(job, 2)
        outputs.append(malloc(MIB))
        if minute % epoch == epoch - 1:
            job.lose(outputs.pop())
            free(*outputs)
            outputs.clear()
        yield


@leaking
def nightly_batch_beside_serving(job):
    """Three hours of scoring each night, which keeps some of its results."""
    for minute in job.minutes():
        serve(job, job.daily(minute, 3))
        if (job.start + minute) % DAY < 3 * HOUR:
            serve(job, 3)
            if job.random() < 0.2:
                job.lose(malloc(2 * MIB))
        yield


@leaking
def camera_reconnects(job):
    """Four cameras each hold a ring of frames. About once an hour one drops, and loses a frame."""
    rings = [deque() for _ in range(4)]
    for _ in job.minutes():
        for ring in rings:
            ring.append(malloc(3 * MIB))
            if job.random() < 1 / (4 * HOUR):
                job.lose(ring.pop())
                free(*ring)
                ring.clear()
            elif len(ring) > 25:
                compute(job, ring[0])
                free(ring.popleft())
        yield
