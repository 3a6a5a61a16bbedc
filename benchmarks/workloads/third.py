"""The third set of workloads."""

import functools
import math
from collections import Counter, OrderedDict, deque

import acl

import acl_guard as ag
from benchmarks.workloads.common import (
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


def mealtimes(job, minute, peak=4):
    """Peaks at lunch and in the evening, nearly dead nights, and half as much again at weekends."""
    day, hour = divmod((job.start + minute) / HOUR, 24)
    level = 0.04 + 0.7 * math.exp(-((hour - 12.5) ** 2) / 6) + math.exp(-((hour - 19.5) ** 2) / 8)
    return job.poisson(peak * level * (1.5 if day % 7 >= 5 else 1))


def keep_alive(job, lost_share=0.0):
    """Up to 32 connections, reused newest first, and closed after 100 minutes unused."""
    load_weights(job)
    idle = deque()
    for minute in job.minutes():
        wanted = min(1 + mealtimes(job, minute, 7), 32)
        active = [idle.pop()[1] if idle else malloc(2 * MIB) for _ in range(wanted)]
        compute(job, active[0])
        for buffer in active:
            if job.random() < lost_share:
                job.lose(buffer)
            else:
                idle.append((minute, buffer))
        while idle and idle[0][0] < minute - 100:
            free(idle.popleft()[1])
        yield


def tenants(job, lost_share=0.0):
    """40 customers in three time zones, quiet at weekends. An adapter goes after an hour unused."""
    load_weights(job)
    adapters, used = {}, {}
    for minute in job.minutes():
        for zone, (offset, rate) in enumerate(((0, 2), (6, 1), (14, 0.4))):
            day, hour = divmod((job.start + minute) / HOUR + offset, 24)
            level = (1 if 8 <= hour < 19 else 0.05) * (0.15 if day % 7 in (2, 3) else 1)
            for _ in range(job.poisson(rate * level)):
                tenant = zone, job.zipf((20, 12, 8)[zone])
                if tenant not in adapters:
                    adapters[tenant] = [malloc((1 + tenant[1] % 4) * MIB) for _ in range(4)]
                compute(job, adapters[tenant][0])
                used[tenant] = minute
        for tenant in [tenant for tenant in adapters if used[tenant] < minute - HOUR]:
            tensors = adapters.pop(tenant)
            if job.random() < lost_share:
                job.lose(tensors.pop())
            free(*tensors)
        yield


def transcode(job, lost_share=0.0):
    """A backlog of clips, longest last, with up to 40 frames held. It then idles on the last."""
    load_weights(job)
    busy, frames, left = job.uniform(0.35, 0.7) * job.length, deque(), 0
    for minute in job.minutes():
        if minute < busy:
            if not left:
                if frames and job.random() < lost_share:
                    job.lose(frames.pop())
                free(*frames)
                frames.clear()
                left = job.randint(3, 8) + int(12 * minute / busy)
            frames.extend(malloc(3 * MIB) for _ in range(3))
            compute(job, frames[-1])
            while len(frames) > 40:
                free(frames.popleft())
            left -= 1
        yield


def segmented_lru(job, lost_share=0.0):
    """A second hit promotes an entry. A demotion may drop the entry without freeing it."""
    load_weights(job)
    probation, protected = OrderedDict(), OrderedDict()
    for minute in job.minutes():
        for _ in range(1 + mealtimes(job, minute, 6)):
            key = job.zipf(2000)
            if key in probation:
                protected[key] = probation.pop(key)
            if key in protected:
                protected.move_to_end(key)
                compute(job, protected[key])
            else:
                probation[key] = malloc((1 + key % 5) * 256 * KIB)
            if len(protected) > 60:
                demoted, pointer = protected.popitem(last=False)
                if job.random() < lost_share:
                    job.lose(pointer)
                else:
                    probation[demoted] = pointer
            if len(probation) > 100:
                free(probation.popitem(last=False)[1])
        yield


def graphs(job, invalidate_every=None):
    """A graph is captured at the third use of each of 36 image shapes, and kept.

    A change of settings invalidates a graph, and its next capture overwrites the old one.
    """
    load_weights(job)
    seen, captured, stale = Counter(), {}, set()
    for minute in job.minutes():
        if invalidate_every and captured and job.random() < 1 / invalidate_every:
            stale.add(job.choice([shape for shape, _ in seen.most_common(8)]))
        for _ in range(job.daily(minute, 4)):
            shape = job.zipf(6), job.zipf(6)
            seen[shape] += 1
            if seen[shape] >= 3 and (shape not in captured or shape in stale):
                if shape in captured:
                    job.lose(captured[shape])
                captured[shape] = malloc(math.prod(shape) * MIB), ag.Event()
                stale.discard(shape)
            serve(job)
        yield


def validation(job, lost_share=0.0):
    """Evaluation is frequent at first and then every two hours. Its length and its peak vary."""
    load_weights(job)
    due, gap, ends, outputs = 15, 15, 0, []
    for minute in job.minutes():
        if minute == due:
            gap = min(2 * gap, 2 * HOUR)
            due, ends = minute + gap, minute + job.randint(4, 25)
        if minute < ends:
            outputs.extend(malloc(job.randint(2, 12) * MIB) for _ in range(job.randint(2, 5)))
            compute(job, outputs[-1])
        else:
            if outputs and job.random() < lost_share:
                job.lose(outputs.pop(job.randrange(len(outputs))))
            free(*outputs)
            outputs.clear()
            train(job, 2)
        yield


def one_allocator(job, lose_every=None):
    """Weights, requests and sessions of up to five hours all come from one line."""
    ending, due = {}, job.randrange(HOUR)
    for minute in job.minutes():
        lifetimes = [math.inf] * 60 if minute == 0 else []
        for _ in range(2 + mealtimes(job, minute, 6)):
            lifetimes.append(min(int(4 * job.paretovariate(0.9)) - 4, 5 * HOUR))
        for lifetime in lifetimes:
            block = malloc(job.choice((1, 1, 2, 4, 8)) * 256 * KIB)
            if lose_every and minute >= due and lifetime < math.inf:
                job.lose(block)
                due += job.randint(lose_every // 2, 3 * lose_every // 2)
            else:
                ending.setdefault(minute + lifetime, []).append(block)
        compute(job, block)
        free(*ending.pop(minute, ()))
        yield


def segments(job, lost_share=0.0):
    """An index of 256 MiB. Updates add small segments, which merge by fours and then into it."""
    levels, pending = [[], [], [malloc(256 * MIB)]], 0
    for minute in job.minutes():
        requests = job.daily(minute, 4)
        serve(job, requests)
        pending += requests
        if pending >= 20:
            pending = 0
            levels[0].append(malloc(4 * MIB))
        for level, (limit, size) in enumerate(((4, 14), (4, 256))):
            if len(levels[level]) == limit:
                merged = malloc(size * MIB)
                if job.random() < lost_share:
                    job.lose(levels[level].pop())
                free(*levels[level], *(levels[2] if level else ()))
                levels[level] = []
                levels[level + 1] = [merged] if level else [*levels[1], merged]
        yield


# Healthy.


@healthy
def mealtime_connections(job):
    yield from keep_alive(job)


@healthy
def tenants_in_three_zones(job):
    yield from tenants(job)


@healthy
def sorted_clips_then_idle(job):
    yield from transcode(job)


@healthy
def segmented_lru_cache(job):
    yield from segmented_lru(job)


@healthy
def graphs_on_third_use(job):
    yield from graphs(job)


@healthy
def evaluation_with_backoff(job):
    yield from validation(job)


@healthy
def heavy_tails_from_one_line(job):
    yield from one_allocator(job)


@healthy
def compacted_index(job):
    yield from segments(job)


@healthy
def outgrown_workspaces_are_kept(job):
    """Captured graphs point into the old ones. Each is half as large again, up to a limit."""
    load_weights(job)
    sizes = [8] * 4
    kept = [[malloc(size * MIB)] for size in sizes]
    for _ in job.minutes():
        for stage, workspaces in enumerate(kept):
            needed = min(job.lognormvariate(3, 0.7), 160)
            if needed > sizes[stage]:
                sizes[stage] = min(max(math.ceil(needed), sizes[stage] * 3 // 2), 160)
                workspaces.append(malloc(sizes[stage] * MIB))
        train(job, 2)
        yield


@healthy
def gradual_unfreezing_then_idle(job):
    """A layer gains optimizer state every quarter of an hour, until all twelve train."""
    weights, state = load_weights(job), []
    busy = job.uniform(0.6, 0.9) * job.length
    for minute in job.minutes():
        if minute < busy:
            if minute % 15 == 0 and len(state) < len(weights):
                state.append([malloc(32 * MIB) for _ in range(3)])
            train(job, 2)
        yield


@healthy
def reservoir_of_inputs(job):
    """A uniform sample of 128 requests for drift checks, so its survivors span the whole run."""
    load_weights(job)
    reservoir, seen = [], 0
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            pointer, seen = malloc(job.randint(1, 4) * 128 * KIB), seen + 1
            compute(job, pointer)
            if len(reservoir) < 128:
                reservoir.append(pointer)
                continue
            if (slot := job.randrange(seen)) < len(reservoir):
                reservoir[slot], pointer = pointer, reservoir[slot]
            free(pointer)
        yield


# Leaking.


@leaking
def reset_connections_are_dropped(job):
    yield from keep_alive(job, lost_share=0.005)


@leaking
def tenant_unload_misses_a_tensor(job):
    yield from tenants(job, lost_share=0.15)


@leaking
def truncated_clips_then_idle(job):
    yield from transcode(job, lost_share=0.3)


@leaking
def demotion_drops_entries(job):
    yield from segmented_lru(job, lost_share=0.1)


@leaking
def recapture_overwrites_graphs(job):
    yield from graphs(job, invalidate_every=HOUR)


@leaking
def evaluation_logs_a_sample(job):
    yield from validation(job, lost_share=0.85)


@leaking
def one_an_hour_from_one_line(job):
    yield from one_allocator(job, lose_every=HOUR)


@leaking
def compaction_keeps_a_segment(job):
    yield from segments(job, lost_share=0.4)


@leaking
def trimmed_workspace_regrows(job):
    """A high-water mark that is reset every 90 minutes, by forgetting the workspace."""
    load_weights(job)
    workspace, size = None, 0
    for minute in job.minutes():
        if minute % 90 == 0 and workspace:
            job.lose(workspace)
            workspace, size = None, 0
        for _ in range(job.daily(minute, 4)):
            if (needed := min(1 + int(job.lognormvariate(2, 0.8)), 64)) > size:
                if workspace:
                    free(workspace)
                workspace, size = malloc(needed * MIB), needed
            compute(job, workspace)
        yield


@leaking
def overflow_skips_cleanup_then_idle(job):
    """A step whose loss scale overflows keeps a gradient. That grows rarer, down to hourly."""
    load_weights(job)
    busy, gradients, due, gap = job.uniform(0.6, 0.9) * job.length, [], 3, 4
    for minute in job.minutes():
        if minute < busy:
            gradients.extend(malloc(8 * MIB) for _ in range(3))
            compute(job, gradients[-1])
            if minute % 4 == 3:
                if minute >= due:
                    job.lose(gradients.pop())
                    gap = min(2 * gap, HOUR)
                    due = minute + job.uniform(0.5, 1.5) * gap
                free(*gradients)
                gradients.clear()
                ag.step()
        yield


@leaking
def recycled_workers_keep_an_event(job):
    """Four workers each make an event for each shape, and are replaced after 150 requests."""

    def worker():
        return functools.cache(lambda _shape: ag.check(acl.rt.create_event())), set()

    load_weights(job)
    workers, served = [worker() for _ in range(4)], Counter()
    for minute in job.minutes():
        for _ in range(mealtimes(job, minute, 6)):
            index = job.randrange(4)
            event_for, events = workers[index]
            events.add(event_for(job.zipf(24)))
            serve(job)
            served[index] += 1
            if served[index] % 150 == 0:
                job.lose(events.pop())
                for event in events:
                    ag.check(acl.rt.destroy_event(event))
                workers[index] = worker()
        yield
