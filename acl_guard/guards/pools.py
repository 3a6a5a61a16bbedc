"""Which pools each context has."""

from __future__ import annotations

import functools
import os
import threading

from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.pool import Pool
from acl_guard.runtime import loader

_all: set[Pool] = set()
"""Until its last event is gone, a pool is kept here for its context's teardown."""
_shared: dict[tuple[ContextRef, int], Pool] = {}
_lock = threading.RLock()


def create(context: ContextRef, capacity: int | None = None) -> Pool:
    """A pool of `capacity` IDs: by default an eighth of the device's, from 2 to 256."""
    capacity = capacity or min(max((loader.device_limits().events or 1024) // 8, 2), 256)
    return _register(Pool(context, capacity))


def shared(context: ContextRef, lone_flags: int = 0) -> Pool:
    """The pool behind `Stream.wait_stream`, or with flags, the one behind `Event()`."""
    if (pool := _shared.get((context, lone_flags))) and not pool.is_closed:
        return pool
    with _lock:
        pool = _shared.get((context, lone_flags))
        if pool is None or pool.is_closed:
            pool = _register(Pool(context, flags=lone_flags)) if lone_flags else create(context)
            _shared[context, lone_flags] = pool
        return pool


def of(context: ContextRef) -> list[Pool]:
    """Every pool that may have events in a context."""
    with _lock:
        return [pool for pool in _all if pool.context == context]


def count() -> int:
    """How many open pools keep events for reuse."""
    with _lock:
        return sum(pool.is_bounded and not (pool.is_closed or _is_over(pool)) for pool in _all)


def _register(new: Pool) -> Pool:
    new.neighbours = functools.partial(of, new.context)
    with _lock:
        _all.difference_update([pool for pool in _all if _is_over(pool)])
        for key in [key for key, pool in _shared.items() if pool not in _all]:
            del _shared[key]
        _all.add(new)
    return new


def _is_over(pool: Pool) -> bool:
    return (pool.is_closed and not pool.size) or not pool.context.is_alive


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _all.clear()
    _shared.clear()


os.register_at_fork(after_in_child=_forget_parent)
