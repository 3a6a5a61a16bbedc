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
from acl_guard.guards import release
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.event_kinds import Check, ExKind, FlagKind, Kind, Use
from acl_guard.guards.failures import NOT_SUPPORTED, failure
from acl_guard.guards.scopes import current_scope
from acl_guard.guards.waits import SYNC_EVENT, Deadline
from acl_guard.runtime.core import lib

LEASE_SECONDS = 30.0
_OUT_OF_EVENTS = 207007
_LONGEST_LANE = 32
_POLL_SECONDS = 0.001
_NAP_SECONDS = 0.0002
_RETRY_SECONDS = 0.05
"""How long a device that had no ID is left alone. The runtime logs each refusal."""

_hand_off = lib.ag_guard_hand_off


class Pool:
    """The events of one context and one set of flags.

    With no `capacity` it reuses nothing, and only sees lone events safely to their end.
    """

    def __init__(
        self, context: ContextRef, capacity: float = math.inf, flags: int = kinds.SYNC
    ) -> None:
        self.context, self.capacity, self._flags = context, capacity, flags
        self.is_bounded = capacity != math.inf
        self.is_closed = False
        self.kind: Kind = ExKind(context)
        """The first event to be made shows whether the runtime has this kind."""
        self.size = self.peak = self.stalls = 0
        self.idle: list[int] = []
        self.leased: set[int] = set()
        self._lanes: defaultdict[int, list[int]] = defaultdict(list)
        """For each stream, the hand-offs that it waits on. One fence serves a whole lane."""
        self._lane_length = int(max(1, min(capacity / 4, _LONGEST_LANE)))
        self._pending: deque[Use] = deque()
        self._lock = threading.RLock()
        """Never held while queueing on a user's stream, which can block."""
        self._retry_at = 0.0

    def hand_off(self, producer: int, waiter: int, timeout: float | None) -> None:
        """Make one stream wait for another, through an event that never leaves the pool."""
        idle, deadline = self.idle, None
        while True:
            event = status = 0
            try:
                with self._lock:
                    if idle:
                        event = idle[-1]
                        del idle[-1]
                if event and (status := _hand_off(event, producer, waiter)):
                    is_stale = kinds.is_gone(event)
                    use = Use([event], producer, waiter)
                    use.spoil(status)
                    event = 0
                    self._pending.append(use)
            finally:
                if event:
                    self._lanes[waiter].append(event)
            if event:
                if len(self._lanes[waiter]) >= self._lane_length:
                    self._seal_lane(waiter)
                return
            deadline = deadline or Deadline(timeout)
            if status == lib.AG_CAPTURED:
                self._reap(thoroughly=True)
                return
            if not status:
                self._supply(deadline, self._top_up)
            elif not is_stale:
                self.recover(status, "make one stream wait for another", deadline)

    def lend(self, timeout: float | None) -> int:
        """The token of an event that is booked to the caller, until `take_back`."""
        deadline = None
        while True:
            with self._lock:
                if self._top_up():
                    token: int = lib.ag_guard_rebook(self.idle[-1], current_scope.get())
                    if token > 0:
                        del self.idle[-1]
                        self.leased.add(token)
                        return token
                    if token == -lib.AG_CLOSED:  # Other code has destroyed it.
                        self._destroy(self.idle, most=1)
                    elif token != -lib.AG_BUSY:
                        raise failure(-token, "lend an event")
                    continue
            deadline = deadline or Deadline(timeout)
            self._supply(deadline, self._top_up)

    def take_back(self, use: Use, deadline: Deadline) -> None:
        """End a lease. This does not wait for the event's work."""
        (token,), kind = use.events, self.kind
        is_used = use.producer or (kind.latches and kinds.is_recorded(token))
        if not self._keeps and (kind.defers_destroy or not (is_used and kind.blocker(use))):
            release.destroy(token, deadline)
            held = -lib.AG_CLOSED
        else:
            held = deadline.retry_while_busy(lambda: lib.ag_guard_rebook(token, kinds.held_scope()))
        with self._lock:
            if token not in self.leased:
                return
            self.leased -= {token}
            if held < 0:
                self.size -= 1
                kind.forget(use)
            elif is_used or use.is_spoilt:
                use.events = [held]
                self._pending.append(use)
            else:
                self.idle.append(held)
            if not self._keeps:
                self._wind_down()

    def renew(self, use: Use, deadline: Deadline) -> None:
        """Ready a lease for another record: in place if it is quiet, else with another handle."""

        def attempt() -> bool:
            with self._lock:
                if self.kind.blocker(use, suspect_streams=True):
                    return self._top_up(for_lease=True) and self._swap(use)
                if not (status := self.kind.clear(use)):
                    self.kind.forget(use)
                    use.errors = 0
                    return True
                use.is_spoilt = True
                error = failure(status, "reset an event") if status != lib.AG_PENDING else None
                if self._top_up(for_lease=True):
                    return self._swap(use)
                if error and not self._queued:
                    raise error
                return False

        self._supply(deadline, attempt, use)

    def recover(self, status: int, doing: str, deadline: Deadline) -> None:
        """Raise the error for a failed record, unless our own work gives back the ID it lacked."""
        error, queued = failure(status, doing), self._sound_events
        may_pass = status == _OUT_OF_EVENTS and not lib.ag_fault_fired() and (before := queued())
        if not (may_pass and self._wait(deadline, lambda: queued() < before)):
            raise error

    def close(self, deadline: Deadline) -> None:
        """Destroy the idle events, and the others once that is safe. Leases stay good."""
        self.is_closed = True
        if self.kind.defers_destroy:
            with self._lock:
                for waiter in list(self._lanes):
                    self._close_lane(waiter)
                while self._pending:
                    self._recycle_oldest()
        is_empty = not self._queued or self._wait(deadline, lambda: not self._queued)
        with self._lock:
            self._destroy(self.idle)
            self._wind_down()
        if not is_empty:
            raise deadline.missed("the waits on an event pool's events")

    def counts(self) -> tuple[int, int, int]:
        """How many events are leased, pending and idle."""
        with self._lock:
            leased, idle = len(self.leased), len(self.idle)
            return leased, self.size - leased - idle, idle

    @property
    def _keeps(self) -> bool:
        return self.is_bounded and not self.is_closed

    @property
    def _queued(self) -> bool:
        return bool(self._pending) or any(list(self._lanes.values()))

    def _sound_events(self) -> int:
        """How many queued events went in without a failure."""
        with self._lock:
            lanes = sum(map(len, list(self._lanes.values())))
            return lanes + sum(len(use.events) for use in list(self._pending) if not use.is_spoilt)

    def _top_up(self, *, for_lease: bool = False) -> bool:
        """Whether an event is idle, after doing what needs no waiting."""
        with self._lock:
            if self.is_closed and not for_lease:
                raise failure(lib.AG_CLOSED, "take an event from a pool")
            if not self.idle and self.size:
                for waiter in filter(kinds.is_gone, list(self._lanes)):
                    self._close_lane(waiter)
                    del self._lanes[waiter]
                self._reap(thoroughly=False)
            if not self.idle and self.size < self.capacity:
                self._create()
            return bool(self.idle)

    def _create(self) -> None:
        """Make an idle event. If the device has no ID, make do with ours, or raise without any."""
        can_wait = self.size > (0 if self.is_bounded else len(self.leased))
        if can_wait and time.monotonic() < self._retry_at:
            return
        token = self.kind.acquire(self.kind.creator, self._flags)
        if token > 0:
            self.size += 1
            self.idle.append(token)
            self.peak = max(self.peak, self.size)
        elif -token in (lib.AG_MISSING, NOT_SUPPORTED) and not (self.peak or self.kind.latches):
            kinds.forget_error_text()
            self.kind = FlagKind(self.context)
            self._create()
        elif -token == _OUT_OF_EVENTS and can_wait and not lib.ag_fault_fired():
            kinds.forget_error_text()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            raise failure(-token, "create an event")

    def _swap(self, use: Use) -> bool:
        """Put an idle event's handle behind a lease's token, and quarantine the one it had."""
        spare, old, fresh = self.idle[-1], Use([self.idle[-1]], use.producer), dict[int, int]()
        old.waiters, old.is_spoilt, old.errors = use.waiters, use.is_spoilt, use.errors
        handle = lib.ag_guard_handle(spare)
        try:
            status = lib.ag_guard_swap(use.events[0], spare)
        finally:
            if lib.ag_guard_handle(spare) != handle:
                use.producer, use.waiters, use.is_spoilt, use.errors = 0, fresh, False, 0
                del self.idle[-1]
                self._pending.append(old)
        if status == lib.AG_CLOSED:
            raise failure(status, "record an event")
        return not status

    def _close_lane(self, waiter: int) -> Use:
        """Move a lane's events to the pending ones. Other threads may be adding to it."""
        with self._lock:
            lane = self._lanes[waiter]
            use = Use(lane.copy(), waiter=waiter)
            if count := len(use.events):
                del lane[:count]
                self._pending.append(use)
            return use

    def _seal_lane(self, waiter: int) -> None:
        if (use := self._close_lane(waiter)).events:
            self.kind.seal(use)

    def _reap(self, *, thoroughly: bool) -> Check | None:
        """Take back quiet events, and say what the oldest of the rest waits for."""
        oldest = None
        with self._lock:
            for _ in range(len(self._pending)):
                check = self.kind.blocker(self._pending[0], suspect_streams=thoroughly)
                if not check:
                    self._recycle_oldest()
                    continue
                oldest = oldest or (check if check[1] else None)
                if not thoroughly:
                    break
                self._pending.rotate(-1)
        return oldest

    def _recycle_oldest(self) -> None:
        use = self._pending[0]
        is_sound = self._keeps and not use.is_spoilt
        if is_sound and self.kind.clear(use):
            kinds.forget_error_text()
            is_sound = False
        if not is_sound:
            self._destroy(use.events)
        del self._pending[0]
        self.idle += use.events
        self.kind.forget(use)

    def _destroy(self, events: list[int], most: float = math.inf) -> None:
        while events and (most := most - 1) >= 0:
            kinds.destroy(events[-1])
            del events[-1]
            self.size -= 1

    def _wind_down(self) -> None:
        """A pool that keeps nothing has no use for fences or a stream between its events."""
        if self._pending:
            self._reap(thoroughly=False)
        if not (self.leased or self._pending):
            self.kind.close()

    def _supply(
        self, deadline: Deadline, attempt: Callable[[], bool], use: Use | None = None
    ) -> None:
        """Repeat `attempt` until it has an event."""
        if not attempt():
            self.stalls += 1
            if not self._wait(deadline, attempt, use):
                raise self._exhausted(deadline)

    def _wait(
        self, deadline: Deadline, is_done: Callable[[], bool], use: Use | None = None
    ) -> bool:
        """Reap until `is_done`. False if time runs out first."""
        try:
            while True:
                for waiter in list(self._lanes):
                    self._close_lane(waiter)
                for unsealed in [*self._pending, *filter(None, [use])]:
                    self.kind.seal(unsealed)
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

    def _exhausted(self, deadline: Deadline) -> AclGuardError:
        from acl_guard.guards import holders

        with self._lock:
            leases, queued = list(self.leased), self.counts()[1]
        with self.context.bound():
            return holders.pool_exhausted(leases, queued, self.capacity, deadline.seconds)
