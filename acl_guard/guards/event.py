"""Guards for events, alone or from a pool."""

from __future__ import annotations

import functools
import sys
import threading
from typing import NamedTuple

from acl_guard.errors import InputError, InputTypeError, MisuseError
from acl_guard.guards import contexts, pool, release, waits
from acl_guard.guards.base import Closing, Guard, whole_number
from acl_guard.guards.device import Where, on
from acl_guard.guards.failures import ensure
from acl_guard.guards.stream import Stream, as_stream
from acl_guard.guards.waits import Deadline, checked_seconds
from acl_guard.runtime.core import ffi, lib


class Event(Guard):
    """A point in a stream that other streams, or the host, can wait for.

    Recording again is always safe, but may change `handle`.
    """

    __slots__ = ("_entry", "_has_timing", "_is_recorded", "_lock", "_pool")

    def __init__(self, enable_timing: bool = False, *, device: Where = None) -> None:
        with on(device):
            context = contexts.required("create an event")
        flags = pool.SYNC | (pool.TIME_LINE if enable_timing else 0)
        self._lease(pool.for_lone_events(context, flags), pool.LEASE_SECONDS)
        self._has_timing = bool(enable_timing)

    @property
    def handle(self) -> int:
        """The `aclrtEvent`."""
        return self._handle()

    def record(self, stream: Stream) -> None:
        """Mark the present end of `stream`. Waits that are already queued keep the earlier mark."""
        stream = self._in_context(stream)
        with self._lock:
            self._handle()
            self._is_recorded = False
            self._pool.record(self._entry, stream._token)
            self._is_recorded = True

    def reset(self, stream: Stream | None = None) -> None:
        """Forget the latest record. Waits that are already queued are not harmed.

        The runtime's reset, on the kinds of event that need one, is made when it is safe.
        """
        if stream is not None:
            self._in_context(stream)
        self._handle()
        self._is_recorded = False

    def query(self) -> bool:
        """Whether the stream has reached the latest record."""
        status = waits.query_event(self._recorded("query"))
        ensure(0 if status == lib.AG_PENDING else status, "query an event")
        return not status

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until the stream has reached the latest record."""
        waits.wait_for_event(self._recorded("wait for"), Deadline(timeout))

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event's record to `end`'s. It waits for both."""
        if not isinstance(end, Event):
            raise InputTypeError(f"elapsed_time takes an acl_guard Event, not {end!r}.")
        tokens = self._recorded("time"), end._recorded("time")
        if not (self._has_timing and end._has_timing):
            raise MisuseError("Cannot time these events. Make both with Event(enable_timing=True).")
        self.synchronize()
        end.synchronize()
        milliseconds = ffi.new("float *")
        ensure(lib.ag_guard_elapsed(milliseconds, *tokens), "time two events")
        return float(milliseconds[0])

    def _lease(self, engine: pool.Pool, timeout: float | None) -> None:
        self._pool, self._lock = engine, threading.RLock()
        self._has_timing = self._is_recorded = False
        self._entry = engine.lend(timeout)
        self._token = self._entry.event
        release.custom[self._token] = functools.partial(
            _end_lease, engine, self._entry, self._token, self._lock
        )

    def _make_wait(self, stream: Stream) -> None:
        stream = self._in_context(stream)
        with self._lock:
            self._recorded("wait on")
            self._pool.make_wait(self._entry, stream._token)

    def _recorded(self, verb: str) -> int:
        self._handle()
        if not self._is_recorded:
            raise MisuseError(
                f"Cannot {verb} an event that has not been recorded since it was made, leased or "
                "reset: the runtime would hang, or answer for an older record. Call record() first."
            )
        return self._token

    def _in_context(self, stream: Stream) -> Stream:
        stream = as_stream(stream)
        if stream._context_handle != self._pool.context.handle:
            self._handle(), stream._handle()
            raise MisuseError(
                "An event can be used only with streams of the context that it was made in. "
                "Make one in the stream's, with device=."
            )
        return stream


def _end_lease(
    engine: pool.Pool, entry: pool.Entry, token: int, lock: threading.RLock, deadline: Deadline
) -> None:
    with lock:
        if entry.event == token:  # Or another thread has ended it, and it may be lent again.
            engine.take_back(entry, deadline)


class PoolStats(NamedTuple):
    """How a pool's `capacity` is being used."""

    capacity: int
    leased: int
    pending: int
    """Given back, or used by `wait_stream`, and still waiting for queued work."""
    idle: int
    peak: int
    """The most events that it has had at once."""
    stalls: int
    """How often a caller had to wait for one."""
    kind: str
    """`ex` or `flag`, by what the runtime offers. Empty until the first event is made."""


class EventPool(Closing):
    """Lends events, and never has more than `capacity` hardware event IDs in use.

    The default is an eighth of the device's IDs, from 2 to 256.
    """

    __slots__ = ("_engine", "_is_default")

    def __init__(self, capacity: int | None = None, *, device: Where = None) -> None:
        if capacity is not None and not whole_number(capacity, "A pool's capacity", 2**31):
            raise InputError("A pool's capacity must be at least 1.")
        with on(device):
            context = contexts.required("create an event pool")
        self._engine = pool.Pool(context, int(capacity or pool.default_capacity()))
        self._is_default = False

    @classmethod
    def default(cls, device: Where = None) -> EventPool:
        """The context's own pool, which `Stream.wait_stream` uses."""
        self = cls.__new__(cls)
        with on(device):
            self._engine = pool.default(contexts.required("find the default event pool"))
        self._is_default = True
        return self

    @property
    def capacity(self) -> int:
        """The most hardware IDs that it uses."""
        return int(self._engine.capacity)

    @property
    def closed(self) -> bool:
        """Whether it, or its context, was closed."""
        return self._engine.is_closed or not self._engine.context.is_alive

    def lease(self, timeout: float | None = pool.LEASE_SECONDS) -> Event:
        """An unrecorded event, whose `close()` gives it back at once, even with waits queued.

        A full pool blocks for up to `timeout` seconds, then raises `EventsExhaustedError`.
        """
        checked_seconds(timeout)
        if self.closed:
            raise self._closed_error()
        event = Event.__new__(Event)
        event._lease(self._engine, timeout)
        return event

    def stats(self) -> PoolStats:
        """The counts as they are now. Reading them does not reap."""
        engine = self._engine
        kind = {True: "ex", False: "flag", None: ""}[engine.has_ex]
        counts = len(engine.leased), len(engine.pending), len(engine.idle)
        return PoolStats(self.capacity, *counts, engine.peak, engine.stalls, kind)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Destroy its events, once their waits have run. Those on lease go when they are closed."""
        self._engine.close(release.patience(timeout))

    def __del__(self) -> None:
        engine = getattr(self, "_engine", None)
        if engine and not (engine.is_closed or self._is_default or sys.is_finalizing()):
            release.release_later(engine.close)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}EventPool of {self.capacity}>"
