"""The first set of workloads."""

import functools
import itertools
from collections import OrderedDict, deque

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


def sessions(job, lifetime, lost_per_minute=0.0):
    """One busy site: each session holds a block of its own size until it ends."""
    load_weights(job)
    ending = {}
    for minute in job.minutes():
        forget = job.random() < lost_per_minute
        for _ in range(job.daily(minute) + forget):
            block = malloc(job.randint(1, 8) * 256 * KIB)
            compute(job, block)
            if forget:
                job.lose(block)
                forget = False
            else:
                ending.setdefault(minute + min(lifetime(), 6 * HOUR), []).append(block)
        free(*ending.pop(minute, ()))
        yield


def lru(job, capacity, keys, lost_share=0.0):
    load_weights(job)
    cache = OrderedDict()
    for minute in job.minutes():
        for _ in range(job.daily(minute)):
            key = job.zipf(keys)
            if key not in cache:
                cache[key] = malloc((1 + key * 7919 % 16) * 128 * KIB)
            cache.move_to_end(key)
            compute(job, cache[key])
            if len(cache) > capacity:
                release = job.lose if job.random() < lost_share else free
                release(cache.popitem(last=False)[1])
        yield


# Healthy.


@healthy
def daily_sessions(job):
    yield from sessions(job, lambda: int(job.expovariate(1 / 20)))


@healthy
def long_sessions(job):
    yield from sessions(job, lambda: int(job.lognormvariate(3.8, 0.9)))


@healthy
def office_hours(job):
    """Contexts expire half an hour after their request. The weekend is idle."""
    load_weights(job)
    recent = deque()
    for minute in job.minutes():
        recent.append([ag.DeviceBuffer(MIB) for _ in range(job.office(minute, 5))])
        for buffer in recent.popleft() if len(recent) > 30 else ():
            buffer.close()
        yield


@healthy
def batch_then_health_checks(job):
    load_weights(job)
    busy = job.uniform(0.3, 0.6) * job.length
    for minute in job.minutes():
        serve(job, 6 if minute < busy else 1)
        yield


@healthy
def training_then_idle(job):
    """A notebook that is left open. The optimizer's state appears in the first step."""
    load_weights(job)
    busy = job.uniform(0.4, 0.8) * job.length
    for minute in job.minutes():
        if minute == 1:
            load_weights(job, 24)
        if 0 < minute < busy:
            train(job)
        yield


@healthy
def lru_cache(job):
    yield from lru(job, capacity=200, keys=100_000)


@healthy
def shape_cache(job):
    """A workspace for each of 48 padded lengths, of which some are rare. None is evicted."""
    load_weights(job)
    workspace = functools.cache(lambda bucket: malloc(bucket * MIB))
    for minute in job.minutes():
        for _ in range(job.daily(minute)):
            compute(job, workspace(job.zipf(48)))
        yield


@healthy
def high_water_workspace(job):
    """Replaced by a larger one whenever a batch needs it, up to the longest sequence."""
    load_weights(job)
    workspace = ag.DeviceBuffer(MIB)
    for _ in job.minutes():
        for _ in range(3):
            needed = min(int(job.lognormvariate(4, 0.6)) + 1, 512) * MIB
            if needed > workspace.nbytes:
                workspace.close()
                workspace = ag.DeviceBuffer(needed)
            train(job, 1)
        yield


@healthy
def high_water_pool(job):
    """A stream and a pinned buffer for each concurrent request, made on demand and reused."""
    load_weights(job)
    pool = []
    for minute in job.minutes():
        concurrent = min(job.daily(minute, 8), 16)
        while len(pool) < concurrent:
            pool.append((ag.Stream(), ag.HostBuffer(2 * MIB)))
        serve(job, concurrent)
        yield


@healthy
def evaluation_spikes(job):
    load_weights(job)
    period, held = job.randint(90, 240), []
    for minute in job.minutes():
        if minute % period >= period - 15:
            held.append(malloc(256 * MIB))
            serve(job, 4)
        else:
            free(*held)
            held.clear()
            train(job)
        yield


@healthy
def slow_model_loading(job):
    """Shards arrive over 40 minutes, and then it serves."""
    for minute in job.minutes():
        if minute < 40:
            load_weights(job, 3)
        else:
            serve(job, job.daily(minute))
        yield


@healthy
def models_on_first_use(job):
    model = functools.cache(lambda _name: load_weights(job, 6))
    for minute in job.minutes():
        for _ in range(job.daily(minute)):
            compute(job, model(job.choices(range(6), (60, 25, 10, 3, 1.5, 0.5))[0])[0])
        yield


@healthy
def model_hot_swap(job):
    """Each new version is loaded ten minutes before the old one goes."""
    versions, period = deque(), job.randint(150, 300)
    for minute in job.minutes():
        if minute % period == 0:
            versions.append(load_weights(job))
        if minute % period == 10 and len(versions) > 1:
            free(*versions.popleft())
        serve(job, job.daily(minute))
        yield


@healthy
def epoch_sawtooth(job):
    """Outputs pile up for the metrics, and go at the end of each epoch."""
    load_weights(job)
    epoch, outputs = job.randint(100, 300), []
    for minute in job.minutes():
        train(job)
        outputs.append(malloc(MIB))
        if minute % epoch == epoch - 1:
            free(*outputs)
            outputs.clear()
        yield


@healthy
def replay_buffer(job):
    """A ring that is full after four to eight hours."""
    load_weights(job)
    capacity, ring = job.randint(4, 8) * HOUR, deque()
    for _ in job.minutes():
        train(job)
        ring.append(malloc(2 * MIB))
        if len(ring) > capacity:
            free(ring.popleft())
        yield


@healthy
def queue_with_backlogs(job):
    """The consumer stalls now and then, and catches up."""
    load_weights(job)
    queue, stalled_until = deque(), 0
    for minute in job.minutes():
        queue.extend(malloc(MIB) for _ in range(job.poisson(3)))
        if job.random() < 1 / 300:
            stalled_until = minute + job.randint(10, 40)
        for _ in range(min(len(queue), 5) if minute >= stalled_until else 0):
            compute(job, queue[0])
            free(queue.popleft())
        yield


# Leaking.


@leaking
def every_request_daily(job):
    load_weights(job)
    for minute in job.minutes():
        for _ in range(job.daily(minute, 3)):
            serve(job)
            job.lose(malloc(64 * KIB))
        yield


@leaking
def office_hours_leak(job):
    """Looked at after an idle evening, or an idle weekend."""
    load_weights(job)
    for minute in job.minutes():
        for _ in range(job.office(minute)):
            serve(job)
            if job.random() < 0.1:
                job.lose(malloc(MIB))
        yield


@leaking
def office_hours_leak_with_health_checks(job):
    """A probe runs each minute, all night and all weekend, and does not reach the leak."""
    load_weights(job)
    for minute in job.minutes():
        serve(job)
        for _ in range(job.office(minute)):
            serve(job)
            if job.random() < 0.1:
                job.lose(malloc(MIB))
        yield


@leaking
def training_leak_then_idle(job):
    load_weights(job)
    busy = job.uniform(0.2, 0.6) * job.length
    for minute in job.minutes():
        if minute < busy:
            train(job)
            job.lose(ag.DeviceBuffer(512 * KIB))
        yield


@leaking
def hourly_in_a_busy_site(job):
    yield from sessions(job, lambda: int(job.expovariate(1 / 20)), lost_per_minute=1 / HOUR)


@leaking
def lru_loses_evictions(job):
    yield from lru(job, capacity=200, keys=100_000, lost_share=0.03)


@leaking
def stream_on_errors(job):
    load_weights(job)
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            stream = ag.check(acl.rt.create_stream())
            serve(job)
            if job.random() < 0.01:
                job.lose(stream)
            else:
                ag.check(acl.rt.destroy_stream(stream))
        yield


@leaking
def timing_events(job):
    """Every fiftieth step is timed."""
    load_weights(job)
    steps = itertools.count()
    for _ in job.minutes():
        for _ in range(job.randint(2, 4)):
            train(job, 1)
            if next(steps) % 50 == 0:
                job.lose(ag.check(acl.rt.create_event()))
        yield


@leaking
def each_evaluation_keeps_a_batch(job):
    load_weights(job)
    period, held = job.randint(90, 180), []
    for minute in job.minutes():
        if minute % period >= period - 15:
            held.append(malloc(64 * MIB))
            serve(job, 4)
        else:
            if held:
                job.lose(held.pop())
                free(*held)
                held.clear()
            train(job)
        yield


@leaking
def checkpoint_staging(job):
    load_weights(job)
    period = job.randint(60, 180)
    for minute in job.minutes():
        train(job)
        if minute % period == period - 1:
            job.lose(ag.check(acl.rt.malloc_host(32 * MIB)))
        yield


@leaking
def hot_swap_keeps_a_layer(job):
    weights, period = [], job.randint(150, 240)
    for minute in job.minutes():
        if minute % period == 0:
            old, weights = weights, load_weights(job)
            if old:
                job.lose(old.pop())
                free(*old)
        serve(job, job.daily(minute))
        yield


@leaking
def starts_late(job):
    """A change of settings turns on a path that leaks."""
    load_weights(job)
    onset = job.uniform(0.6, 0.85) * job.length
    for minute in job.minutes():
        for _ in range(job.daily(minute)):
            serve(job)
            if minute > onset and job.random() < 0.3:
                job.lose(malloc(256 * KIB))
        yield


@leaking
def bursts_of_timeouts(job):
    """An incident in each three hours, at any time, loses the requests that were in flight."""
    load_weights(job)
    for minute in job.minutes():
        if minute % (3 * HOUR) == 0:
            incident = minute + job.randrange(3 * HOUR)
        serve(job, job.daily(minute))
        for _ in range(job.randint(2, 30) if minute == incident else 0):
            job.lose(malloc(MIB))
        yield


@leaking
def history_by_concatenation(job):
    """One handle, replaced each minute by a longer one."""
    load_weights(job)
    history = ag.DeviceBuffer(KIB)
    for _ in job.minutes():
        train(job)
        old, history = history, ag.DeviceBuffer(history.nbytes + 16 * KIB)
        old.close()
        job.lose(None)
        yield


@leaking
def cache_without_a_bound(job):
    """Keyed by the exact request. Half of the requests are popular, and the rest never recur."""
    load_weights(job)
    entry = functools.cache(lambda _key: malloc(128 * KIB))
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            is_popular = job.random() < 0.5
            pointer = entry(job.zipf(300) if is_popular else job.random())
            compute(job, pointer)
            if not is_popular:
                job.lose(pointer)
        yield


@leaking
def data_buffer_descriptors(job):
    """It frees the memory, and on a rare path forgets the descriptor."""
    load_weights(job)
    for minute in job.minutes():
        for _ in range(job.daily(minute, 4)):
            pointer = malloc(4 * KIB)
            descriptor = acl.create_data_buffer(pointer, 4 * KIB)
            compute(job, pointer)
            release = job.lose if job.random() < 0.05 else acl.destroy_data_buffer
            release(descriptor)
            free(pointer)
        yield
