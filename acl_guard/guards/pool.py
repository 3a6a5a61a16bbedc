"""Lends events within a bound on hardware IDs, and takes each back only once that is safe.

An event is idle, then leased or in a lane, then pending, then idle again. No call comes between
its leaving one of those and its joining the next, so Ctrl-C cannot lose it.
"""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

from acl_guard.errors import AclGuardError
from acl_guard.guards import event_kinds as kinds
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.event_kinds import Check, ExKind, FlagKind, Kind, Use
from acl_guard.guards.failures import NOT_SUPPORTED, failure
from acl_guard.guards.waits import SYNC_EVENT, Deadline
from acl_guard.runtime.core import lib

LEASE_SECONDS = 30.0
_OUT_OF_EVENTS = 207007
_LONGEST_LANE = 64
_POLL_SECONDS = 0.001
_NAP_SECONDS = 0.0002
_RETRY_SECONDS = 0.05
"""How long a device that had no ID is left alone. The runtime logs each refusal."""

_LATE_ID_SECONDS = 1.0
"""The runtime takes an ID back on a thread of its own, after the event reads as complete."""

_hand_off = lib.ag_guard_hand_off


class IdDeadline(Deadline):
    """How long one record may wait for an event ID."""

    late: Deadline | None = None
    """Runs from when none of the pool's own work was left to give one back."""


class Pool:
    """The events of one context and one set of flags.

    With no `capacity` it reuses nothing, and only sees lone events safely to their end.
    """

    def __init__(
        self, context: ContextRef, capacity: float = math.inf, flags: int = kinds.SYNC
    ) -> None:
        self.context, self.capacity, self.flags = context, capacity, flags
        self.is_bounded = self.keeps = capacity != math.inf
        self.is_closed = False
        self.kind: Kind = (ExKind if lib.ag_runtime_has(lib.AG_EX_EVENTS) else FlagKind)(context)
        """A chip may still refuse Ex events, which the first one to be made shows."""
        self.size = self.peak = self.stalls = 0
        self.idle: list[int] = []
        self.leased: set[int] = set()
        self._lanes: defaultdict[int, list[int]] = defaultdict(list)
        """For each stream, the hand-offs that it waits on. One fence serves a whole lane."""
        self._lane_length = int(max(1, min(capacity / 4, _LONGEST_LANE)))
        self.pending: deque[Use] = deque()
        self.lock = threading.RLock()
        """Never held while queueing on a user's stream, which can block."""
        self._retry_at = 0.0
        self.neighbours: Callable[[], list[Pool]] = list
        """The pools of its context."""

    def hand_off(self, producer: int, waiter: int, timeout: float | None) -> None:
        """Make one stream wait for another, through an event that never leaves the pool."""
        deadline: IdDeadline | None = None
        while True:
            event = status = 0
            try:
                with self.lock:
                    if idle := self.idle:
                        event = idle[-1]
                        del idle[-1]
                if event and (status := _hand_off(event, producer, waiter)):
                    is_stale = kinds.is_gone(event)  # Other code has destroyed it.
                    use = Use([event], producer, waiter)
                    use.spoil(status)
                    event = 0
                    self.pending.append(use)
            finally:
                if event:
                    (lane := self._lanes[waiter]).append(event)
            if event:
                if len(lane) >= self._lane_length:
                    self.kind.seal(self._close_lane(waiter))
                return
            if status == lib.AG_CAPTURED:
                self._reap(thoroughly=True)
                return
            if status and not is_stale:
                deadline = deadline or IdDeadline(timeout)
                self.recover(status, "make one stream wait for another", deadline)
            elif not self.top_up():
                self.supply(deadline := deadline or IdDeadline(timeout), self.top_up)

    def top_up(self, *, even_if_closed: bool = False) -> bool:
        """Whether an event is idle, after doing what needs no waiting."""
        with self.lock:
            if self.is_closed and not even_if_closed:
                raise failure(lib.AG_CLOSED, "take an event from a pool")
            if self.pending and not self.idle:
                self._reap(thoroughly=False)
            if self._lanes and not self.idle:
                for waiter in filter(kinds.is_gone, list(self._lanes)):
                    self._close_lane(waiter)
                    self._reap(thoroughly=False)
            if not self.idle and self.size < self.capacity:
                self._create()
            return bool(self.idle)

    def supply(
        self, deadline: Deadline, attempt: Callable[[], bool], lease: Use | None = None
    ) -> None:
        """Repeat an `attempt` that has found no event, as queued work runs, until it finds one."""
        self.stalls += 1
        if not self._wait(deadline, attempt, lease):
            raise self._exhausted(deadline, self.capacity)

    def fall_back(self, status: int) -> None:
        """Turn to Flag events if the first Ex event was refused as unknown. Otherwise raise."""
        if status not in (lib.AG_MISSING, NOT_SUPPORTED) or (self.peak and not self.kind.latches):
            raise failure(status, "create an event")
        kinds.forget_error_text()
        with self.lock:
            if not self.kind.latches:
                self.kind = FlagKind(self.context)

    def recover(self, status: int, doing: str, deadline: IdDeadline) -> None:
        """Raise the error for a failed record, unless the ID that it lacked may come back."""
        if status != _OUT_OF_EVENTS or lib.ag_fault_fired():
            raise failure(status, doing)
        kinds.forget_error_text()
        if before := self._sound_events():
            deadline.late = None
            if not self._wait(deadline, lambda: self._sound_events() < before):
                raise self._exhausted(deadline, math.inf)
            return
        late = deadline.late = deadline.late or Deadline(deadline.left(_LATE_ID_SECONDS))
        if not late.left():
            raise self._exhausted(late, math.inf)
        time.sleep(late.left(max(_NAP_SECONDS, late.seconds - late.left())))

    def close(self, deadline: Deadline) -> None:
        """Destroy the idle events, and the others once that is safe. Leases stay good."""
        self.is_closed, self.keeps = True, False
        if self.kind.defers_destroy:
            with self.lock:
                for waiter in list(self._lanes):
                    self._close_lane(waiter)
                while self.pending:
                    self._recycle_oldest()
        is_empty = not self.is_busy or self._wait(deadline, lambda: not self.is_busy)
        with self.lock:
            self._destroy(self.idle)
            self.wind_down()
        if not is_empty:
            raise deadline.missed("the waits on an event pool's events")

    def wind_down(self) -> None:
        """A pool that keeps nothing has no use for fences or a stream between its events."""
        self._reap(thoroughly=False)
        if not (self.leased or self.pending):
            self.kind.close()

    @property
    def is_busy(self) -> bool:
        """Whether any event is waiting for queued work."""
        return bool(self.pending or self._lanes)

    def counts(self) -> tuple[int, int, int]:
        """How many events are leased, pending and idle. It queues nothing, so it cannot block."""
        with self.lock:
            lanes = [Use(lane.copy(), 0, waiter) for waiter, lane in list(self._lanes.items())]
            finished = filter(self.kind.has_finished, [*self.pending, *lanes])
            leased = len(self.leased)
            idle = len(self.idle) + sum(len(use.events) for use in finished)
            return leased, self.size - leased - idle, idle

    def _sound_events(self) -> int:
        """How many queued events went in without a failure."""
        with self.lock:
            lanes = sum(map(len, list(self._lanes.values())))
            return lanes + sum(len(use.events) for use in list(self.pending) if not use.is_spoilt)

    def _create(self) -> None:
        """Make an idle event. If the device has no ID, make do with ours, or raise without any."""
        can_wait = self.size > (0 if self.is_bounded else len(self.leased))
        if can_wait and time.monotonic() < self._retry_at:
            return
        token = self.kind.acquire(self.kind.creator, self.flags)
        if -token == _OUT_OF_EVENTS and not lib.ag_fault_fired() and self._reap_neighbours():
            kinds.forget_error_text()
            token = self.kind.acquire(self.kind.creator, self.flags)
        if token > 0:
            self.size += 1
            self.idle.append(token)
            self.peak = max(self.peak, self.size)
        elif -token == _OUT_OF_EVENTS and can_wait and not lib.ag_fault_fired():
            kinds.forget_error_text()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        elif self.kind.latches:
            raise failure(-token, "create an event")
        else:
            self.fall_back(-token)
            self._create()

    def _reap_neighbours(self) -> bool:
        """Whether closed events, which other pools had yet to destroy, have given back an ID."""
        freed = 0
        for other in self.neighbours():
            # Waiting for its lock while holding ours could deadlock.
            if other is not self and not other.keeps and other.lock.acquire(blocking=False):
                try:
                    size = other.size
                    other._reap(thoroughly=True)
                    freed += size - other.size
                finally:
                    other.lock.release()
        return freed > 0

    def _close_lane(self, waiter: int) -> Use:
        """Move a lane's events to the pending ones. Until it is gone, others may add to it."""
        with self.lock:
            use = Use([])
            if waiter in self._lanes:
                use.events, use.waiters[waiter] = self._lanes[waiter], 0
                del self._lanes[waiter]
                self.pending.append(use)
            return use

    def _reap(self, *, thoroughly: bool) -> Check | None:
        """Take back quiet events, and say what the oldest of the rest waits for."""
        oldest = None
        with self.lock:
            for _ in range(len(self.pending)):
                check = self.kind.blocker(self.pending[0], suspect_streams=thoroughly)
                if not check:
                    self._recycle_oldest()
                    continue
                oldest = oldest or (check if check[1] else None)
                if thoroughly or not self.keeps:  # With no bound, one stuck event would hide all.
                    self.pending.rotate(-1)
                if not thoroughly:
                    break
        return oldest

    def _recycle_oldest(self) -> None:
        use = self.pending[0]
        is_sound = self.keeps and not use.is_spoilt
        if is_sound and self.kind.clear(use):
            kinds.forget_error_text()
            is_sound = False
        if self.kind.may_be_awaited(use):  # They are left for their context to release.
            self.size -= len(use.events)
            use.events.clear()
        if not is_sound:
            self._destroy(use.events)
        del self.pending[0]
        self.idle += use.events
        self.kind.forget(use)

    def _destroy(self, events: list[int]) -> None:
        while events:
            kinds.destroy(events[-1])
            del events[-1]
            self.size -= 1

    def _wait(
        self, deadline: Deadline, is_done: Callable[[], bool], use: Use | None = None
    ) -> bool:
        """Reap until `is_done`. False if time runs out first."""
        try:
            while True:
                for waiter in list(self._lanes):
                    self._close_lane(waiter)
                for unsealed in [*self.pending, *filter(None, [use])]:
                    self.kind.seal_aside(unsealed)
                check = self._reap(thoroughly=True)
                if is_done():
                    return True
                if not deadline.left():
                    return False
                query, token = check or (use and self.kind.blocker(use)) or (0, 0)
                if token:
                    lib.ag_guard_poll(query, SYNC_EVENT, token, 0, deadline.left(_POLL_SECONDS))
                else:
                    time.sleep(_NAP_SECONDS)
        finally:
            lib.ag_guard_stop_waiting()

    def _exhausted(self, deadline: Deadline, capacity: float) -> AclGuardError:
        from acl_guard.guards import holders

        with self.lock:
            leases, queued = list(self.leased), self.size - len(self.leased) - len(self.idle)
        with self.context.bound():
            return holders.pool_exhausted(leases, queued, capacity, deadline.seconds)
