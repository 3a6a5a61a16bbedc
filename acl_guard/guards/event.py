"""Guards for events, alone or from a pool."""

from __future__ import annotations

import sys
from typing import NamedTuple

from acl_guard.errors import InputError, InputTypeError, MisuseError
from acl_guard.guards import contexts, pools, release, waits
from acl_guard.guards.base import Closing, Guard, whole_number
from acl_guard.guards.device import Where, on
from acl_guard.guards.event_kinds import SYNC, TIME_LINE
from acl_guard.guards.failures import ensure, failure
from acl_guard.guards.lease import Bare, Lease, lone
from acl_guard.guards.pool import LEASE_SECONDS
from acl_guard.guards.stream import Stream, as_stream
from acl_guard.guards.waits import Deadline, checked_seconds
from acl_guard.runtime.core import ffi, lib


class Event(Guard):
    """A point in a stream that other streams, or the host, can wait for.

    Recording again is always safe, but may change `handle`.
    """

    __slots__ = ("_context", "_has_timing", "_is_recorded", "_lease")

    def __init__(self, enable_timing: bool = False, *, device: Where = None) -> None:
        if device is not None:
            with on(device):
                Event.__init__(self, enable_timing)
            return
        context = contexts.required("create an event")
        pool = pools.shared(context, SYNC | TIME_LINE if enable_timing else SYNC)
        self._adopt(lone(pool, LEASE_SECONDS), context.handle)
        self._has_timing = bool(enable_timing)

    @property
    def handle(self) -> int:
        """The `aclrtEvent`."""
        return self._handle()

    def record(self, stream: Stream, timeout: float | None = LEASE_SECONDS) -> None:
        """Mark the present end of `stream`. Waits that are already queued keep the earlier mark.

        While those are queued this takes one more ID, and waits up to `timeout` seconds for it.
        """
        producer = self._token_of(stream)
        if timeout is not LEASE_SECONDS:
            checked_seconds(timeout)
        with self._lease.lock:
            self._handle()
            self._is_recorded = False
            self._lease.record(producer, timeout)
            self._is_recorded = True

    def reset(self, stream: Stream | None = None) -> None:
        """Forget the latest record. Waits that are already queued are not harmed.

        The runtime's reset, on the kinds of event that need one, is made when it is safe.
        """
        if stream is not None:
            self._token_of(stream)
        with self._lease.lock:
            self._handle()
            self._is_recorded = False

    def query(self) -> bool:
        """Whether the stream has reached the latest record."""
        return self._query("query")

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until the stream has reached the latest record."""
        deadline = Deadline(timeout)
        # Only a query under the lock counts: another thread may be half way through a record.
        while not self._query("wait for"):
            waits.wait_for_event(self._lease.token, deadline)

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event's record to `end`'s. It waits for both."""
        if not isinstance(end, Event):
            raise InputTypeError(f"elapsed_time takes an acl_guard Event, not {end!r}.")
        tokens = self._recorded("time"), end._recorded("time")
        if not (self._has_timing and end._has_timing):
            raise MisuseError("Cannot time these events. Make both with Event(enable_timing=True).")
        if self._context != end._context:
            raise MisuseError("Cannot time events of different contexts or devices.")
        self.synchronize()
        end.synchronize()
        milliseconds = ffi.new("float *")
        ensure(lib.ag_guard_elapsed(milliseconds, *tokens), "time two events")
        return float(milliseconds[0])

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Give it up, at once even if waits on it are queued. Closing twice is harmless."""
        if timeout is release.CLOSE_SECONDS and lib.ag_guard_handle(self._token):
            with self._lease.lock:
                if not self._lease.end():
                    release.custom.pop(self._token, None)
                    self._token = 0
        if self._token or timeout is not release.CLOSE_SECONDS:
            super().close(timeout)

    def _adopt(self, event: Bare, context: int) -> None:
        self._lease, self._token, self._context = event, event.token, context
        self._has_timing = self._is_recorded = False

    def _make_wait(self, stream: Stream) -> None:
        waiter = self._token_of(stream)
        with self._lease.lock:
            self._recorded("wait on")
            self._lease.make_wait(waiter)

    def _query(self, verb: str) -> bool:
        with self._lease.lock:
            status = waits.query_event(self._recorded(verb))
        if status and status != lib.AG_PENDING:
            raise failure(status, f"{verb} an event")
        return not status

    def _recorded(self, verb: str) -> int:
        self._handle()
        if not self._is_recorded:
            raise MisuseError(
                f"Cannot {verb} an event that has not been recorded since it was made, leased or "
                "reset: the runtime would hang, or answer for an older record. Call record() first."
            )
        return self._lease.token

    def _token_of(self, stream: Stream) -> int:
        if stream.__class__ is not Stream:
            stream = as_stream(stream)
        if stream._context_handle != self._context:
            self._handle(), stream._handle()
            raise MisuseError(
                "An event can be used only with streams of the context that it was made in. "
                "Make one in the stream's, with device=."
            )
        return stream._token or stream._handle()  # Which raises: it is closed.


class PoolStats(NamedTuple):
    """How a pool's `capacity` is being used."""

    capacity: int
    leased: int
    pending: int
    """Given back, or used by `wait_stream`, with a record or a wait that has yet to run."""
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

    __slots__ = ("_is_default", "_pool")

    def __init__(self, capacity: int | None = None, *, device: Where = None) -> None:
        if capacity is not None and not whole_number(capacity, "A pool's capacity", 2**31):
            raise InputError("A pool's capacity must be at least 1.")
        with on(device):
            self._pool = pools.create(contexts.required("create an event pool"), int(capacity or 0))
        self._is_default = False

    @classmethod
    def default(cls, device: Where = None) -> EventPool:
        """The context's own pool, which `Stream.wait_stream` uses."""
        self = cls.__new__(cls)
        with on(device):
            self._pool = pools.shared(contexts.required("find the default event pool"))
        self._is_default = True
        return self

    @property
    def capacity(self) -> int:
        """The most hardware IDs that it uses."""
        return int(self._pool.capacity)

    @property
    def closed(self) -> bool:
        """Whether it, or its context, was closed."""
        return self._pool.is_closed or not self._pool.context.is_alive

    def lease(self, timeout: float | None = LEASE_SECONDS) -> Event:
        """An unrecorded event, whose `close()` gives it back at once, even with waits queued.

        A full pool blocks for up to `timeout` seconds, then raises `EventsExhaustedError`.
        """
        if timeout is not LEASE_SECONDS:
            checked_seconds(timeout)
        if self.closed:
            raise self._closed_error()
        event = Event.__new__(Event)
        event._adopt(Lease(self._pool, timeout), self._pool.context.handle)
        return event

    def stats(self) -> PoolStats:
        """The counts as they are now. It asks the runtime what has run, and waits for nothing."""
        pool = self._pool
        kind = pool.kind.name if pool.peak else ""
        return PoolStats(self.capacity, *pool.counts(), pool.peak, pool.stalls, kind)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Destroy its events, once their waits have run. Those on lease go when they are closed."""
        self._pool.close(release.patience(timeout))

    def __del__(self) -> None:
        pool = getattr(self, "_pool", None)
        if pool and not (pool.is_closed or self._is_default or sys.is_finalizing()):
            release.release_later(pool.close)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}EventPool of {self.capacity}>"
