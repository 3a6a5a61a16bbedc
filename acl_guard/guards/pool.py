"""Lends events within a bound on hardware IDs, and takes each back only once that is safe.

An Ex event gives its ID back by itself, when its record and the waits on it have run. The runtime
cannot say when waits have, so behind each wait goes a fence: an event that needs no ID.

A Flag event holds one ID for life, and stays set. It is lent again after its record and all its
waits have run, and a reset on the pool's own stream is known to have run too.
"""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from collections import deque

from acl_guard.errors import AclError, EventsExhaustedError
from acl_guard.guards import release, scopes, waits
from acl_guard.guards.base import token_or_raise
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.failures import NOT_SUPPORTED, failure
from acl_guard.guards.waits import Deadline, query_event
from acl_guard.runtime import calls, loader
from acl_guard.runtime.core import FUNCTIONS, lib

LEASE_SECONDS = 30.0
SYNC, TIME_LINE = 0x1, 0x8
_PROGRESS = 0x2
_OUT_OF_EVENTS = 207007
_REASON = "event pool"
_BATCH = 8
_POLL_SECONDS = 0.002

_CREATE_EX = FUNCTIONS["aclrtCreateEventExWithFlag"]
_CREATE_FLAG = FUNCTIONS["aclrtCreateEventWithFlag"]
_QUERY_WAITS = FUNCTIONS["aclrtQueryEventWaitStatus"]
_RESET = FUNCTIONS["aclrtResetEvent"]
_hand_off = lib.ag_guard_hand_off


class Entry:
    """One event, and what was queued with it since it was last known to be quiet."""

    __slots__ = ("event", "fences", "is_spoilt", "producer", "waiters")

    def __init__(self, event: int) -> None:
        self.event = event
        self.fences: list[int] = []
        """One for each of `waiters`, and maybe spares."""
        self.producer = 0
        self.waiters: tuple[int, ...] = ()
        self.is_spoilt = False
        """A call with it failed, so it is destroyed and not reused."""


class Pool:
    """The events of one context and one set of flags.

    With no `capacity` it reuses nothing, and only sees lone events safely to their end.
    """

    def __init__(self, context: ContextRef, capacity: float = math.inf, flags: int = SYNC) -> None:
        self.context, self.capacity, self._flags = context, capacity, flags
        self.reuses = capacity != math.inf
        self.is_closed = False
        self.has_ex: bool | None = None
        """Found out by trying, with the first event."""
        self.size = self.peak = self.stalls = 0
        self.idle: deque[Entry] = deque()
        self.pending: deque[Entry] = deque()
        self.leased: set[Entry] = set()
        self._lock = threading.RLock()
        self._stream = 0
        # Only newer runtimes let an event be destroyed while waits on it are queued.
        self._is_fenced = self.reuses or calls.predates_8_5()
        _pools.add(self)

    def hand_off(self, producer: int, waiter: int, timeout: float | None) -> None:
        """Make one stream wait for another, through an event that never leaves the pool."""
        try:
            entry = self.idle.pop()
        except IndexError:
            entry = self._take(timeout)
        entry.producer, entry.waiters = producer, (waiter,)
        try:
            status = _hand_off(entry.event, entry.fences[0] if self.has_ex else 0, producer, waiter)
            entry.is_spoilt = status != 0
        finally:
            self.pending.append(entry)
        if status:
            error = failure(status, "make one stream wait for another")
            if status != _OUT_OF_EVENTS or not self._wait_for_ids(Deadline(timeout)):
                raise error
            self.hand_off(producer, waiter, timeout)

    def lend(self, timeout: float | None) -> Entry:
        """An event that is booked to the caller, until `take_back`."""
        entry = self._take(timeout)
        try:
            self._rebook(entry, scopes.current_scope.get(), Deadline(timeout))
        except BaseException:
            self.pending.append(entry)
            raise
        self.leased.add(entry)
        return entry

    def take_back(self, entry: Entry, deadline: Deadline) -> None:
        """End a lease. This does not wait for the event's work."""
        if entry not in self.leased:
            return
        if lib.ag_guard_handle(entry.event):
            self._rebook(entry, _pool_scope(), deadline)
        else:
            entry.is_spoilt = True
        self.leased.discard(entry)
        is_free_to_go = self.has_ex and not self._is_fenced
        if is_free_to_go or (not entry.producer and not self.reuses):
            self._destroy(entry)
            return
        (self.pending if entry.producer or entry.is_spoilt else self.idle).append(entry)
        if self.is_closed or not self.reuses:
            self._settle(Deadline(_POLL_SECONDS))

    def record(self, entry: Entry, stream: int, timeout: float | None = LEASE_SECONDS) -> None:
        """Record a leased event, after whatever its earlier record calls for."""
        if entry.producer and (self.reuses or not self.has_ex):
            self._renew(entry, Deadline(timeout))
        deadline = Deadline(timeout)
        while status := lib.ag_guard_order(FUNCTIONS["aclrtRecordEvent"], entry.event, stream):
            error = failure(status, "record an event")
            if status != _OUT_OF_EVENTS or not self._wait_for_ids(deadline):
                entry.is_spoilt |= status != lib.AG_CLOSED
                raise error
        entry.producer = stream

    def make_wait(self, entry: Entry, stream: int) -> None:
        """Make a stream wait for a leased event."""
        waiters = entry.waiters if stream in entry.waiters else (*entry.waiters, stream)
        fence = 0
        if self.has_ex and self._is_fenced:
            if len(entry.fences) < len(waiters):
                entry.fences.append(self._create_fence())
            fence = entry.fences[waiters.index(stream)]
        if self._is_fenced or not self.has_ex:
            entry.waiters = waiters
        if status := _hand_off(entry.event, fence, 0, stream):
            entry.is_spoilt |= status != lib.AG_CLOSED
            raise failure(status, "make a stream wait for an event")

    def reap(self, *, thoroughly: bool = True) -> None:
        """Take back the quiet events. Unless `thoroughly`, stop at the first that is not."""
        with self._lock:
            quiet, pending = [], self.pending
            for _ in range(len(pending)):
                if not self._blocker(pending[0], suspect_streams=thoroughly):
                    quiet.append(pending.popleft())
                elif thoroughly:
                    pending.rotate(-1)
                else:
                    break
            keeps = self.reuses and not self.is_closed
            if keeps:
                self._reset(quiet)
            for entry in quiet:
                if keeps and not entry.is_spoilt:
                    entry.producer, entry.waiters = 0, ()
                    self.idle.append(entry)
                else:
                    self._destroy(entry)

    def close(self, deadline: Deadline) -> None:
        """Destroy the idle events, and the others once they are quiet. Leases stay good."""
        self.is_closed = True
        if not self._settle(deadline):
            _closing.add(self)
            raise deadline.missed("the waits on an event pool's events")
        _closing.discard(self)

    def _settle(self, deadline: Deadline) -> bool:
        while self.pending and self._await_progress(deadline):
            pass
        with self._lock:
            while self.idle:
                self._destroy(self.idle.pop())
            if self._stream:
                release.destroy(self._stream, deadline)
                self._stream = 0
        return not self.pending

    def _take(self, timeout: float | None) -> Entry:
        if entry := self._take_at_once():
            return entry
        deadline = Deadline(timeout)
        self.stalls += 1
        while True:
            in_time = self._await_progress(deadline)
            if entry := self._take_at_once():
                return entry
            if not in_time:
                raise self._exhausted(deadline)

    def _take_at_once(self) -> Entry | None:
        with self._lock:
            if self.is_closed:
                raise failure(lib.AG_CLOSED, "take an event from a pool")
            # Reaping a few at a time costs less, and holds few more IDs.
            if not self.idle and len(self.pending) >= (_BATCH if self.size < self.capacity else 1):
                self.reap(thoroughly=False)
            try:
                return self.idle.pop()
            except IndexError:
                pass
            try:
                return self._create() if self.size < self.capacity else None
            except EventsExhaustedError:  # Others have the device's IDs, so make do with ours.
                if not (self.pending or (self.reuses and self.leased)) or lib.ag_fault_fired():
                    raise
                return None

    def _await_progress(self, deadline: Deadline) -> bool:
        """Wait until some event is taken back, by any thread. False if time runs out first."""
        size = self.size
        try:
            while True:
                with self._lock:
                    waiting = len(self.pending)
                    self.reap()
                    if len(self.pending) < waiting or self.idle or self.size < size:
                        return True
                    if not deadline.left():
                        return False
                    blocker = self._blocker(self.pending[0]) if self.pending else 0
                    if blocker and waits.poll_event(blocker, _POLL_SECONDS) == lib.AG_PENDING:
                        continue
                if self.has_ex is False and blocker and not self._pass_waits(blocker):
                    continue
                if not blocker:
                    time.sleep(_POLL_SECONDS / 10)
        finally:
            lib.ag_guard_stop_waiting()

    def _pass_waits(self, event: int) -> int:
        with self._lock:
            return int(lib.ag_guard_poll(_QUERY_WAITS, waits.SYNC_EVENT, event, 0, _POLL_SECONDS))

    def _wait_for_ids(self, deadline: Deadline) -> bool:
        """Whether our own records have given back an ID, after the device had none."""
        holds_ids = any(not entry.is_spoilt for entry in list(self.pending))
        return holds_ids and not lib.ag_fault_fired() and self._await_progress(deadline)

    def _blocker(self, entry: Entry, *, suspect_streams: bool = False) -> int:
        """An event that has yet to pass before the entry is quiet, or 0."""
        if entry.is_spoilt and not lib.ag_guard_slot(entry.event).flags & lib.AG_RECORDED:
            return 0
        status, event = 0, entry.event
        if self.has_ex and entry.waiters and not entry.is_spoilt:
            for event in entry.fences[: len(entry.waiters)]:
                if status := query_event(event):
                    break
        elif entry.producer and not (status := query_event(event)) and not self.has_ex:
            status = lib.ag_guard_order(_QUERY_WAITS, event, 0)
        if status == lib.AG_PENDING and not (suspect_streams and _all_gone(entry)):
            return event
        entry.is_spoilt |= status != 0
        return 0

    def _renew(self, entry: Entry, deadline: Deadline) -> None:
        """Ready a lease for another record: in place if it is quiet, else with a spare's handle."""
        while self._blocker(entry, suspect_streams=True) or not self._reset([entry]):
            if spare := self._take_at_once() if not self.is_closed else self._create():
                try:
                    status = deadline.retry_while_busy(
                        lambda: int(lib.ag_guard_swap(entry.event, spare.event))
                    )
                    if status:
                        raise failure(status, "record an event")
                    for name in ("fences", "is_spoilt", "producer", "waiters"):
                        ours, its = getattr(entry, name), getattr(spare, name)
                        setattr(entry, name, its)
                        setattr(spare, name, ours)
                finally:
                    self.pending.append(spare)
                return
            if not deadline.left():
                raise self._exhausted(deadline)
            self._await_progress(Deadline(deadline.left(_POLL_SECONDS / 10)))
        entry.producer, entry.waiters = 0, ()

    def _reset(self, quiet: list[Entry]) -> bool:
        """Clear the signals of Flag events, and prove it. Returns whether all can be used again."""
        recorded = [] if self.has_ex else [e for e in quiet if e.producer and not e.is_spoilt]
        if recorded:
            if not self.reuses or self.is_closed:  # Not worth a stream.
                return False
            with self._lock:
                if not self._stream:
                    self._stream = max(0, self._acquire(FUNCTIONS["aclrtCreateStream"], 0))
                # Nothing but resets is ever queued on that stream, so this wait is short.
                failed = (
                    not self._stream
                    or any(lib.ag_guard_order(_RESET, e.event, self._stream) for e in recorded)
                    or lib.ag_guard_order(FUNCTIONS["aclrtSynchronizeStream"], 0, self._stream)
                )
            for entry in recorded:
                entry.is_spoilt = bool(failed)
        return not any(entry.is_spoilt for entry in quiet)

    def _acquire(self, function: int, flags: int) -> int:
        with self.context.bound():
            return int(lib.ag_guard_acquire(function, flags, 0, _pool_scope()))

    def _create_fence(self) -> int:
        return token_or_raise(self._acquire(_CREATE_EX, _PROGRESS), "create an event")

    def _create(self) -> Entry:
        result = self._acquire(_CREATE_FLAG if self.has_ex is False else _CREATE_EX, self._flags)
        if self.has_ex is None and -result in (lib.AG_MISSING, NOT_SUPPORTED):
            calls.ask_text("aclGetRecentErrMsg")
            self.has_ex = False
            return self._create()
        entry = Entry(token_or_raise(result, "create an event"))
        self.has_ex = self.has_ex is not False
        self.size += 1
        self.peak = max(self.peak, self.size)
        if self.has_ex and self.reuses:
            try:
                entry.fences.append(self._create_fence())
            except BaseException:
                self._destroy(entry)
                raise
        return entry

    def _destroy(self, entry: Entry) -> None:
        with self._lock:
            self.size -= 1
        for token in (entry.event, *entry.fences):
            release.destroy(token, Deadline(release.CLOSE_SECONDS))

    def _rebook(self, entry: Entry, scope: int, deadline: Deadline) -> None:
        result = deadline.retry_while_busy(lambda: int(lib.ag_guard_rebook(entry.event, scope)))
        entry.is_spoilt |= result < 0
        entry.event = token_or_raise(result, "lend an event")

    def _exhausted(self, deadline: Deadline) -> AclError:
        from acl_guard.guards import holders

        return holders.pool_exhausted(
            [entry.event for entry in list(self.leased)],
            len(self.pending),
            self.capacity,
            deadline.seconds,
        )


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_closing: set[Pool] = set()
_shared: dict[tuple[ContextRef, int], Pool] = {}
_shared_lock = threading.RLock()


def default_capacity() -> int:
    """An eighth of the device's event IDs, from 2 to 256."""
    return min(max((loader.device_limits().events or 1024) // 8, 2), 256)


def default(context: ContextRef) -> Pool:
    """The pool behind `Stream.wait_stream`."""
    return _shared_pool(context, 0)


def for_lone_events(context: ContextRef, flags: int) -> Pool:
    """The pool behind `Event()`."""
    return _shared_pool(context, flags)


def pools_of(context: ContextRef) -> list[Pool]:
    """Every pool that may have events in a context."""
    return [pool for pool in list(_pools) if pool.context == context]


def count() -> int:
    """How many open pools keep events for reuse."""
    return sum(pool.reuses and not pool.is_closed for pool in list(_pools))


def is_pooled(token: int) -> bool:
    """Whether a handle is one that a pool is holding, and not a lease."""
    from acl_guard.ledger import own

    return own.site_of(token).held == _REASON


def _shared_pool(context: ContextRef, lone_flags: int) -> Pool:
    with _shared_lock:
        pool = _shared.get((context, lone_flags))
        if pool is None or pool.is_closed:
            for ended in [key for key in _shared if not key[0].is_alive]:
                del _shared[ended]
            pool = (
                Pool(context, flags=lone_flags) if lone_flags else Pool(context, default_capacity())
            )
            _shared[context, lone_flags] = pool
        return pool


def _pool_scope() -> int:
    return scopes.tag("", _REASON)


def _all_gone(entry: Entry) -> bool:
    """Whether the streams that could still be using an event were destroyed, maybe by force."""
    return not any(lib.ag_guard_slot(stream).serial for stream in entry.waiters or [entry.producer])


def _forget_parent() -> None:
    global _shared_lock
    _shared_lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_parent)
