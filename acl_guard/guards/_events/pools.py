"""Which pools each context has."""

from __future__ import annotations

import functools
import math
import threading

from acl_guard.guards._events.pool import Pool
from acl_guard.runtime import loader
from acl_guard.runtime.contexts import ContextRef
from acl_guard.runtime.process import ProcessLocal
from acl_guard.runtime.tables import EventFlag


class _Pools(ProcessLocal):
    def __init__(self) -> None:
        self.all: set[Pool] = set()
        """Until its last event is gone, a pool is kept here for its context's teardown."""
        self.shared: dict[tuple[ContextRef, int], Pool] = {}
        self.lock = threading.RLock()


_pools = _Pools()


def create(context: ContextRef, capacity: float = 0, flags: int = EventFlag.SYNC) -> Pool:
    """A pool of `capacity` IDs: by default an eighth of the device's, from 2 to 256."""
    capacity = capacity or min(max((loader.device_limits().events or 1024) // 8, 2), 256)
    new = Pool(context, capacity, flags)
    new.neighbours = functools.partial(of, context)
    with _pools.lock:
        _pools.all = {pool for pool in _pools.all if not _is_over(pool)} | {new}
        _pools.shared = {key: pool for key, pool in _pools.shared.items() if pool in _pools.all}
    return new


def shared(context: ContextRef, flags: int = 0) -> Pool:
    """The pool behind `Stream.wait_stream`, or with flags, the one behind `Event()`."""
    with _pools.lock:
        pool = _pools.shared.get((context, flags))
        if pool is None or pool.is_closed:
            pool = create(context, math.inf, flags) if flags else create(context)
            _pools.shared[context, flags] = pool
        return pool


def of(context: ContextRef) -> list[Pool]:
    """Every pool that may have events in a context."""
    return [pool for pool in _pools.all if pool.context == context]


def count() -> int:
    """How many open pools keep events for reuse."""
    return sum(pool.keeps and pool.context.is_alive for pool in _pools.all)


def _is_over(pool: Pool) -> bool:
    return (pool.is_closed and not pool.size) or not pool.context.is_alive
