"""Lends events within a bound on hardware IDs, and takes each back only once that is safe.

An event is idle, then leased or in a batch, then pending, then idle again. No call comes between
its leaving one of those and its joining the next, so Ctrl-C cannot lose it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

from acl_guard.errors import AclGuardError
from acl_guard.guards._events import protocols
from acl_guard.guards._events.protocols import Check, ExProtocol, FlagProtocol, Protocol, Use
from acl_guard.runtime import calls, ledger, loader, threads, tokens
from acl_guard.runtime.contexts import Bound, ContextRef
from acl_guard.runtime.deadline import NAP_SECONDS, SLICE_SECONDS, Deadline
from acl_guard.runtime.failures import failure
from acl_guard.runtime.process import ProcessLocal
from acl_guard.runtime.tables import Code, EventFlag, Feature, Status

LEASE_SECONDS = 30
_LONGEST_BATCH = 64
_POLL_SECONDS = 0.001
_RETRY_SECONDS = 0.05
"""How long a device that had no ID is left alone. The runtime logs each refusal."""
_LATE_ID_SECONDS = 1
"""The runtime takes an ID back on a thread of its own, after the event reads as complete."""
_next_number = itertools.count(1).__next__


class IdDeadline(Deadline):
    """How long one record may wait for an event ID."""

    late: Deadline | None = None
    """Runs from when none of the pool's own work was left to give one back."""


class _Pools(ProcessLocal):
    def __init__(self) -> None:
        for pool in vars(self).get("all", ()):  # After a fork, whoever held their locks is gone.
            pool.lock, pool.leased = threading.RLock(), {}
        self.all: list[Pool] = []
        """Until its last event is gone, a pool is kept here for its context's teardown."""
        self.lock = threading.RLock()


_pools = _Pools()


class Pool:
    """The events of one context and one set of flags.

    A `capacity` of 0 is an eighth of the device's IDs, from 2 to 256. With an infinite one it
    reuses nothing, and only sees each `Event()` safely to its end.
    """

    def __init__(self, context: ContextRef, capacity: float, flags: int = EventFlag.SYNC) -> None:
        capacity = capacity or min(max((loader.device_limits().events or 1024) // 8, 2), 256)
        self.context, self.capacity, self.flags = context, capacity, flags
        self.is_bounded = self.keeps = capacity != math.inf
        self.is_closed = self.is_shared = False
        has_ex = calls.has(Feature.EX_EVENTS)
        self.protocol: Protocol = (ExProtocol if has_ex else FlagProtocol)(context)
        self.size = self.peak = self.stalls = 0
        self.idle: list[int] = []
        self.each_idle = iter(self.idle.pop, 0)
        """Takes one with no call and no lock, which would cost a third of a hand-off. It raises
        IndexError if there is none."""
        self.leased: dict[int, Use] = {}
        """By token. The latest are only in the core's notes until `collect`."""
        self.number = _next_number()
        self._notes: list[tuple[int, int, int]] = []
        """Those that `collect` has taken from the core. Ctrl-C leaves the rest for next time."""
        self._noted = self._most_noted = 0
        """How many leases the core has notes of, and how many any batch has room for."""
        self.batches: defaultdict[int, list[int]] = defaultdict(list)
        """For each stream, the events that only it waits on. One fence serves a whole batch."""
        self.batch_length = int(max(1, min(capacity / 4, _LONGEST_BATCH))) if self.keeps else 1
        self.pending: deque[Use] = deque()
        self.lock = threading.RLock()
        """Never held while queueing on a user's stream, which can block."""
        self._retry_at = 0.0
        with _pools.lock:
            _pools.all = [*filter(_is_needed, _pools.all), self]

    @property
    def is_busy(self) -> bool:
        """Whether any event is waiting for queued work."""
        return bool(self.pending or self.batches)

    def hand_off(self, producer: int, waiter: int, timeout: float | None) -> None:
        """Make one stream wait for another, through an event that never leaves the pool."""
        deadline: IdDeadline | None = None
        while True:
            event = status = 0
            try:
                for event in self.each_idle:  # noqa: B007
                    break
                if status := tokens.hand_off(event, producer, waiter):
                    is_stale = tokens.is_gone(event)  # Other code has destroyed it.
                    use = Use([event], producer, waiter)
                    use.note_failure(status)
                    event = 0
                    self.pending.append(use)
            except IndexError:
                pass  # None is idle.
            finally:
                if event:
                    (batch := self.batches[waiter]).append(event)
            if event:
                if len(batch) >= self.batch_length:
                    self.protocol.fence(self.end_batch(waiter))
                return
            if status == Status.CAPTURED:
                self.reap(thoroughly=True)
                return
            if status and not is_stale:
                deadline = deadline or IdDeadline(timeout)
                self.recover(status, "make one stream wait for another", deadline)
            elif not self.top_up():
                self.supply(deadline := deadline or IdDeadline(timeout), self.top_up)

    def collect(self) -> None:
        """Bring the core's notes of leases into the accounts."""
        with self.lock:
            tokens.collect(self.number, notes := self._notes)
            while notes:
                event, producer, waiter = notes[0]
                if waiter and not producer:  # The lease has ended.
                    del notes[0]
                    self.batches[waiter].append(event)
                else:
                    self.leased[event] = Use([event], producer, waiter)
                    del notes[0]
            self._noted = 0
            self._measure_room()

    def use_of(self, lease: int) -> Use:
        """What was queued with a lease's present handle."""
        if lease not in self.leased:
            self.collect()
        return self.leased.get(lease) or Use([lease])

    def lend(self, guard: tokens.Handle, timeout: float | None) -> None:
        """Give a guard an event, which is put down to the caller's line."""
        deadline = None
        while True:
            if not (self.idle and self.keeps) and not self.top_up():
                self.supply(deadline := deadline or IdDeadline(timeout), self.top_up)
            if not (status := guard._lease(self.idle, self.number)):
                break
            if status == Status.CLOSED:  # Other code has destroyed it.
                with self.lock:
                    self.size -= 1
            elif status != Status.BUSY:  # Else another thread has taken it, or is polling it.
                raise failure(status, "lend an event")
        self._noted += 1
        if self._noted > self._most_noted:  # Python then sees its wait, and can fence a full batch.
            self.collect()

    def take_back(self, use: Use) -> None:
        """Account for one event that was out of the pool, and may be gone."""
        with self.lock:
            waiter, *others = use.waiters or (0,)
            if not tokens.handle(use.events[0]):
                self.size -= 1
                self.protocol.forget(use)
            elif waiter and not (others or use.waiters[waiter] or use.must_destroy) and self.keeps:
                self.batches[waiter] += use.events
            elif use.must_destroy or self.protocol.was_used(use):
                self.pending.append(use)
            else:
                self.idle += use.events

    def top_up(self, *, even_if_closed: bool = False) -> bool:
        """Whether an event is idle, after doing what needs no waiting."""
        with self.lock:
            if self.is_closed and not even_if_closed:
                raise failure(Status.CLOSED, "take an event from a pool")
            if not self.idle:
                for waiter in filter(tokens.is_gone, list(self.batches)):
                    self.end_batch(waiter)
                self.reap(thoroughly=False)
            if not self.idle and self.size < self.capacity:
                self._create()
            return bool(self.idle)

    def supply(self, deadline: Deadline, attempt: Callable[[], bool], *leases: Use) -> None:
        """Repeat an `attempt` that has found no event, as queued work runs, until it finds one."""
        self.stalls += 1
        if not self._wait(deadline, attempt, *leases):
            raise self._exhausted(deadline, self.capacity)

    def recover(self, status: int, doing: str, deadline: IdDeadline) -> None:
        """Raise the error for a failed record, unless the ID that it lacked may come back."""
        if not _lacks_id(status):
            raise failure(status, doing)
        calls.forget_failure()
        if before := self._count_queued():
            deadline.late = None
            if not self._wait(deadline, lambda: self._count_queued() < before):
                raise self._exhausted(deadline, math.inf)
            return
        late = deadline.late = deadline.late or Deadline(deadline.left(_LATE_ID_SECONDS))
        if not late.left():
            raise self._exhausted(late, math.inf)
        time.sleep(late.left(max(NAP_SECONDS, late.seconds - late.left())))

    def end_batches(self) -> None:
        """Move every batch to the pending events."""
        self.collect()
        for waiter in list(self.batches):
            self.end_batch(waiter)

    def end_batch(self, waiter: int) -> Use:
        """Move a stream's batch to the pending events. Until it is gone, others may add to it."""
        with self.lock:
            use = Use([])
            if waiter in self.batches:
                use.events, use.waiters[waiter] = self.batches[waiter], 0
                del self.batches[waiter]
                self.pending.append(use)
                self._measure_room()
            return use

    def reap(self, *, thoroughly: bool) -> Check | None:
        """Take back quiet events, and say what the oldest of the rest waits for."""
        oldest = None
        with self.lock:
            for _ in range(len(self.pending)):
                check = self.protocol.blocker(self.pending[0], suspect_streams=thoroughly)
                if not check:
                    self._recycle_oldest()
                    continue
                oldest = oldest or (check if check[1] else None)
                if thoroughly or not self.keeps:  # With no bound, one stuck event would hide all.
                    self.pending.rotate(-1)
                if not thoroughly:
                    break
        return oldest

    def counts(self) -> tuple[int, int, int]:
        """How many events are leased, pending and idle. It queues nothing, so it cannot block."""
        with self.lock:
            self.collect()
            batches = [Use(batch.copy(), 0, waiter) for waiter, batch in list(self.batches.items())]
            finished = filter(self.protocol.has_finished, [*self.pending, *batches])
            idle = len(self.idle) + sum(len(use.events) for use in finished)
            return len(self.leased), self.size - len(self.leased) - idle, idle

    def close(self, deadline: Deadline) -> None:
        """Destroy the idle events, and the others once that is safe. Leases stay good."""
        self.is_closed, self.keeps, self.batch_length = True, False, 1
        with self.lock:
            self.end_batches()
            while self.pending and self.protocol.defers_destroy:
                self._recycle_oldest()
        is_empty = not self.is_busy or self._wait(deadline, lambda: not self.is_busy)
        with self.lock:
            idle: list[int] = []
            with contextlib.suppress(IndexError):
                idle += self.each_idle
            self._destroy(idle)
            self.wind_down()
        if not is_empty:
            raise deadline.missed("the waits on an event pool's events")

    def wind_down(self) -> None:
        """A pool that keeps nothing has no use for fences or a stream between its events."""
        self.reap(thoroughly=False)
        if not (self.leased or self.pending):
            self.protocol.close()

    def _measure_room(self) -> None:
        longest = max(map(len, list(self.batches.values())), default=0)
        self._most_noted = self.batch_length - longest if self.batch_length > 1 else 0

    def _count_queued(self) -> int:
        """How many events went into streams without a failure, and have yet to come back."""
        with self.lock:
            self.collect()
            uses = (use.events for use in list(self.pending) if not use.must_destroy)
            return sum(map(len, [*self.batches.values(), *uses]))

    def _create(self) -> None:
        """Make an idle event. If the device has no ID, make do with ours, or raise without any."""
        can_wait = self.size > (0 if self.is_bounded else len(self.leased))
        if can_wait and time.monotonic() < self._retry_at:
            return
        token = self.protocol.acquire(self.protocol.creator, self.flags)
        if token > 0:
            self.size += 1
            self.idle.append(token)
            self.peak = max(self.peak, self.size)
        elif -token == Code.NOT_SUPPORTED and not (self.peak or self.protocol.latches):
            calls.forget_failure()
            self.protocol = FlagProtocol(self.context)  # This chip refuses Ex events.
            self._create()
        elif _lacks_id(-token) and self._reap_neighbours():
            calls.forget_failure()
            self._create()
        elif _lacks_id(-token) and can_wait:
            calls.forget_failure()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            raise failure(-token, "create an event")

    def _reap_neighbours(self) -> bool:
        """Whether closed events, which other pools had yet to destroy, have given back an ID."""
        freed = 0
        for other in pools_of(self.context):
            # Waiting for its lock while holding ours could deadlock.
            if other is not self and not other.keeps and other.lock.acquire(blocking=False):
                try:
                    size = other.size
                    other.reap(thoroughly=True)
                    freed += size - other.size
                finally:
                    other.lock.release()
        return freed > 0

    def _recycle_oldest(self) -> None:
        use = self.pending[0]
        is_reusable = self.keeps and not use.must_destroy
        if is_reusable and self.protocol.clear(use):
            calls.forget_failure()
            is_reusable = False
        if self.protocol.may_be_awaited(use):  # They are left for their context to release.
            self.size -= len(use.events)
            use.events.clear()
        if not is_reusable:
            self._destroy(use.events)
        del self.pending[0]
        self.idle += use.events
        self.protocol.forget(use)

    def _destroy(self, events: list[int]) -> None:
        while events:
            protocols.destroy(events[-1])
            del events[-1]
            self.size -= 1

    def _wait(self, deadline: Deadline, is_done: Callable[[], bool], *leases: Use) -> bool:
        """Reap until `is_done`. False if time runs out first."""
        try:
            while True:
                self.end_batches()
                for use in filter(self.protocol.unfenced, [*self.pending, *leases]):
                    threads.call_aside(functools.partial(self.protocol.fence, use), SLICE_SECONDS)
                check = self.reap(thoroughly=True)
                if is_done():
                    return True
                if not deadline.left():
                    return False
                query, token = check or next(map(self.protocol.blocker, leases), None) or (0, 0)
                if token:
                    tokens.poll(query, token, deadline.left(_POLL_SECONDS))
                else:
                    time.sleep(NAP_SECONDS)
        finally:
            tokens.stop_waiting()

    def _exhausted(self, deadline: Deadline, capacity: float) -> AclGuardError:
        from acl_guard.report import holders

        with self.lock:
            self.collect()
            leases, queued = list(self.leased), self.size - len(self.leased) - len(self.idle)
        with Bound(self.context):
            return holders.pool_exhausted(leases, queued, capacity, deadline.seconds)


def shared_pool(context: ContextRef, capacity: float = 0, flags: int = EventFlag.SYNC) -> Pool:
    """The pool behind `Stream.wait_stream`, or with an infinite capacity, behind `Event()`."""
    with _pools.lock:
        for pool in pools_of(context):
            is_alike = pool.flags == flags and pool.is_bounded == (capacity != math.inf)
            if is_alike and pool.is_shared and not pool.is_closed:
                return pool
        pool = Pool(context, capacity, flags)
        pool.is_shared = True
        return pool


def pools_of(context: ContextRef) -> list[Pool]:
    """Every pool that may have events in a context."""
    return [pool for pool in _pools.all if pool.context == context]


def count_pools() -> int:
    """How many open pools keep events for reuse."""
    return sum(pool.keeps and pool.context.is_alive for pool in _pools.all)


def _is_needed(pool: Pool) -> bool:
    return pool.context.is_alive and (pool.size > 0 or not pool.is_closed)


def _lacks_id(status: int) -> bool:
    """Whether a call failed for want of an ID, and not because a test asked it to."""
    return status == Code.OUT_OF_EVENTS and not ledger.fault_fired()
