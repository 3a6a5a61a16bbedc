"""Guards for events, alone or from a pool."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import NamedTuple

from acl_guard.arguments import as_seconds, whole_number
from acl_guard.errors import AclError, InputError, InputTypeError, MisuseError
from acl_guard.guards import _reaper
from acl_guard.guards._base import Guard
from acl_guard.guards._events import lease
from acl_guard.guards._events.lease import RECORDING
from acl_guard.guards._events.pool import LEASE_SECONDS, IdDeadline, Pool, shared_pool
from acl_guard.guards._events.protocols import ExProtocol
from acl_guard.guards._streams import StreamLike, open_work_of, work_of
from acl_guard.guards.device import Where, context_of, place_of
from acl_guard.runtime import calls, contexts, loader, tokens
from acl_guard.runtime.deadline import SLICE_SECONDS, Deadline, for_close
from acl_guard.runtime.failures import ensure, failure
from acl_guard.runtime.tables import Code, EventFlag, Feature, Flag, Status

_DEFERRED_DESTROY, _CREATE_EX = int(Feature.DEFERRED_DESTROY), ExProtocol.creator
_UNUSUAL = int(Status.UNUSUAL)
_NEEDS_LEASE = (_UNUSUAL, Status.UNRECORDED)  # Another thread may be recording it again.
_UNTIMED, _TIMED = int(EventFlag.SYNC), EventFlag.SYNC | EventFlag.TIME_LINE


class Event(Guard):
    """A point in a stream that other streams, or the host, can wait for.

    Recording again is always safe, but may change `handle`. Closing does not wait for queued work.

    >>> with Event() as loaded:
    ...     loaded.record(copy)
    ...     compute.wait_event(loaded)

    Args:
        enable_timing: Whether it can be given to `elapsed_time`.
        device: Where to make it. It works only with streams of the same context.
    """

    __slots__ = ("_has_timing", "_pool")
    _pool: Pool | None
    """None for an Ex event on a runtime that lets it be recorded or destroyed at any time."""

    def __init__(self, enable_timing: bool = False, *, device: Where = None) -> None:
        self._has_timing = enable_timing
        flags = _TIMED if enable_timing else _UNTIMED
        loader.load()
        if calls.has(_DEFERRED_DESTROY):
            try:
                self._acquire(_CREATE_EX, flags, 0, place_of(device))
                return
            except AclError as error:
                if error.code != Code.NOT_SUPPORTED:
                    raise
        self._pool = shared_pool(context_of(device), math.inf, flags)
        self._pool.lend(self, LEASE_SECONDS)

    @property
    def handle(self) -> int:
        """The `aclrtEvent`."""
        return self._handle()

    def record(self, stream: StreamLike, timeout: float | None = LEASE_SECONDS) -> None:
        """Mark the present end of `stream`. Waits that are already queued keep the earlier mark.

        While those are queued this takes one more ID, and waits up to `timeout` seconds for it.
        """
        producer = work_of(stream)
        if timeout != LEASE_SECONDS:
            as_seconds(timeout)
        deadline = None
        while status := tokens.link(self._token, producer.token, 0):
            if self._pool and status == _UNUSUAL:
                status = lease.record(self._pool, self._token, producer.token, timeout)
            if not status or self._is_captured(status):
                return
            ensure(0 if status == Code.OUT_OF_EVENTS else status, RECORDING)
            pool = self._pool or shared_pool(contexts.of_handle(producer.context))
            pool.recover(status, RECORDING, deadline := deadline or IdDeadline(timeout))

    def reset(self, stream: StreamLike | None = None) -> None:
        """Forget the latest record. Waits that are already queued are not harmed.

        The runtime's reset, on the kinds of event that need one, is made when it is safe.
        """
        self._handle()
        if stream is not None and open_work_of(stream).context != tokens.context_of(self._token):
            raise failure(Status.OTHER_CONTEXT, "reset an event")
        tokens.flag(self._token, 0, Flag.AWAITABLE)

    def query(self) -> bool:
        """Whether the stream has reached the latest record."""
        return self._has_run("query an event")

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until the stream has reached the latest record, or raise `AclTimeoutError`."""
        deadline = Deadline(timeout)
        try:
            while not self._has_run("wait for an event"):
                if not deadline.left():
                    raise deadline.missed("an event", Code.EVENT_TIMEOUT)
                tokens.poll(calls.event_query(), self._token, deadline.left(SLICE_SECONDS))
        finally:
            tokens.stop_waiting()

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event's record to `end`'s. It waits for both."""
        if not isinstance(end, Event):
            raise InputTypeError(f"elapsed_time takes an acl_guard Event, not {end!r}.")
        for event in (self, end):
            event._has_run("time an event")
        if not (self._has_timing and end._has_timing):
            raise MisuseError("Cannot time these events. Make both with Event(enable_timing=True).")
        if tokens.context_of(self._token) != tokens.context_of(end._token):
            raise failure(Status.OTHER_CONTEXT, "time two events")
        self.synchronize()
        end.synchronize()
        status, milliseconds = tokens.elapsed(self._token, end._token)
        ensure(status, "time two events")
        return milliseconds

    def _has_run(self, doing: str) -> bool:
        # Another thread may be half way through a record, which changes a lease's handle.
        with self._pool.use_of(self._token).lock if self._pool else contextlib.nullcontext():
            self._handle()
            if not tokens.slot(self._token).flags & Flag.AWAITABLE:
                raise failure(Status.UNRECORDED, doing)
            status = tokens.order(calls.event_query(), self._token, 0)
        ensure(0 if status == Status.PENDING else status, doing)
        return not status

    def _is_captured(self, status: int) -> bool:
        """Note a record's or a wait's status that is not 0. Whether it only went into a graph."""
        if self._pool:
            self._pool.use_of(self._token).note_failure(status)
        return status == Status.CAPTURED

    def _release(self, timeout: float | None) -> None:
        if self._pool:
            lease.end(self._pool, self._token, for_close(timeout))
        else:
            super()._release(timeout)

    def _release_later(self) -> None:
        tokens.flag(self._token, Flag.DROPPED, 0)
        end = functools.partial(lease.end, self._pool, self._token) if self._pool else None
        _reaper.release_later(self._token, end)


def finish_wait(event: Event, waiter: int, status: int) -> None:
    """Go on with a stream's wait for an event, for which the core has given `status`."""
    if event._pool and status in _NEEDS_LEASE:
        status = lease.make_wait(event._pool, event._token, waiter)
    if status and not event._is_captured(status):
        raise failure(status, "make a stream wait for an event")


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


class EventPool(Guard):
    """Lends events, and never has more than `capacity` hardware event IDs in use.

    Closing it destroys its events once their waits have run. Those on lease stay good.

    >>> with EventPool(4) as pool, pool.lease() as loaded:
    ...     loaded.record(copy)

    Args:
        capacity: The default is an eighth of the device's IDs, from 2 to 256.
        device: Where to make its events.
    """

    __slots__ = ("_pool",)
    _pool: Pool

    def __init__(self, capacity: int | None = None, *, device: Where = None) -> None:
        if capacity is not None and not whole_number(capacity, "A pool's capacity", 2**31):
            raise InputError("A pool's capacity must be at least 1.")
        self._pool = Pool(context_of(device), int(capacity or 0))
        self._token = self._pool.context.default_stream

    @classmethod
    def default(cls, device: Where = None) -> EventPool:
        """The context's own pool, which `Stream.wait_stream` uses."""
        self = cls.__new__(cls)
        self._pool = shared_pool(context_of(device))  # It has no token, so it may be dropped.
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
        if timeout != LEASE_SECONDS:
            as_seconds(timeout)
        if (pool := self._pool).is_closed:
            raise self._closed_error()
        event = Event.__new__(Event)
        event._pool = pool
        pool.lend(event, timeout)
        return event

    def stats(self) -> PoolStats:
        """The counts as they are now. It asks the runtime what has run, and waits for nothing."""
        pool = self._pool
        kind = pool.protocol.name if pool.peak else ""
        return PoolStats(self.capacity, *pool.counts(), pool.peak, pool.stalls, kind)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}EventPool of {self.capacity}>"

    def _release(self, timeout: float | None) -> None:
        self._pool.close(for_close(timeout))

    def _abandon(self) -> None:
        _reaper.release_later(0, self._pool.close)
