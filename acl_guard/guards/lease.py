"""What stands behind an `Event`: one handle at a time, and what was queued with it."""

from __future__ import annotations

import threading

from acl_guard.guards import event_kinds as kinds
from acl_guard.guards import release
from acl_guard.guards.event_kinds import Use
from acl_guard.guards.failures import ensure, failure
from acl_guard.guards.pool import IdDeadline, Pool
from acl_guard.guards.waits import Deadline
from acl_guard.runtime.core import lib
from acl_guard.scopes.blocks import current_scope

_hand_off = lib.ag_guard_hand_off


class Bare:
    """A lone event that the runtime looks after by itself. Callers hold `lock`."""

    __slots__ = ("_pool", "lock", "token")

    def __init__(self, pool: Pool, token: int) -> None:
        self._pool, self.token, self.lock = pool, token, threading.RLock()

    def record(self, producer: int, timeout: float | None) -> None:
        """Record it on a stream, after whatever its earlier record calls for."""
        deadline = None
        while (status := _hand_off(self.token, producer, 0)) and status != lib.AG_CAPTURED:
            deadline = deadline or IdDeadline(timeout)
            self._pool.recover(status, "record an event", deadline)

    def make_wait(self, waiter: int) -> None:
        """Make a stream wait for its latest record."""
        if (status := _hand_off(self.token, 0, waiter)) and status != lib.AG_CAPTURED:
            raise failure(status, "make a stream wait for an event")

    def end(self) -> int:
        """Give it up without waiting for its work. Returns a status, which may be AG_BUSY."""
        return int(lib.ag_guard_release(self.token))


class Lease(Bare):
    """An event from a pool, booked to the caller until it ends."""

    __slots__ = ("_use",)

    def __init__(self, pool: Pool, timeout: float | None) -> None:
        self._pool, self._use, self.lock = pool, Use([]), threading.RLock()
        if not self._take():
            pool.supply(Deadline(timeout), self._take)
        self._use.events.append(self.token)
        release.custom[self.token] = self._end_patiently

    def record(self, producer: int, timeout: float | None) -> None:
        pool, deadline = self._pool, None
        if self._use.producer and (pool.is_bounded or pool.kind.latches) and not self._renew():
            pool.supply(deadline := IdDeadline(timeout), self._renew, self._use)
        use = self._use
        use.producer = producer
        while status := _hand_off(self.token, producer, 0):
            use.spoil(status)
            if status == lib.AG_CAPTURED:
                return
            pool.recover(status, "record an event", deadline := deadline or IdDeadline(timeout))

    def make_wait(self, waiter: int) -> None:
        if status := self._pool.kind.make_wait(self._use, waiter):
            self._use.spoil(status)
            if status != lib.AG_CAPTURED:
                raise failure(status, "make a stream wait for an event")

    def end(self) -> int:
        pool, use, token = self._pool, self._use, self.token
        with pool.lock:
            if token not in pool.leased:  # Another thread has ended it.
                return 0
            kind = pool.kind
            is_used = use.producer or (kind.latches and kinds.is_recorded(token))
            if pool.keeps or (is_used and not kind.defers_destroy and kind.blocker(use)):
                result = lib.ag_guard_transfer(token, kind.held_scope)
            else:
                result = -lib.ag_guard_release(token)
            if result < 0 and result != -lib.AG_CLOSED:
                return int(-result)
            pool.leased -= {token}
            if result <= 0:
                pool.size -= 1
                kind.forget(use)
            elif is_used or use.is_spoilt:
                use.events[0] = result
                pool.pending.append(use)
            else:
                pool.idle.append(result)
            if not pool.keeps:
                pool.wind_down()
        return 0

    def _end_patiently(self, deadline: Deadline) -> None:
        with self.lock:
            ensure(deadline.retry_while_busy(self.end), "release an event")

    def _take(self) -> bool:
        pool = self._pool
        with pool.lock:
            while (pool.idle and pool.keeps) or pool.top_up():
                token = lib.ag_guard_transfer(pool.idle[-1], current_scope.get())
                if token > 0:
                    self.token = token
                    del pool.idle[-1]
                    pool.leased.add(token)
                    return True
                if token == -lib.AG_CLOSED:  # Other code has destroyed it.
                    del pool.idle[-1]
                    pool.size -= 1
                elif token != -lib.AG_BUSY:  # A thread's poll of it is about to end.
                    raise failure(-token, "lend an event")
        return False

    def _renew(self) -> bool:
        """Ready it for another record: in place if it is quiet, else with an idle handle."""
        pool, use, error = self._pool, self._use, None
        with pool.lock:
            if not pool.kind.blocker(use, suspect_streams=True):
                if not (status := pool.kind.clear(use)):
                    pool.kind.forget(use)
                    return True
                use.is_spoilt = True
                error = failure(status, "reset an event for another record")
            if pool.top_up(even_if_closed=True):
                return self._swap()
            if error and not pool.is_busy:
                raise error
        return False

    def _swap(self) -> bool:
        """The token stays, and so does its booking: a gate sees nothing new."""
        pool, spare = self._pool, self._pool.idle[-1]
        fresh, spare_handle = Use([self.token]), lib.ag_guard_handle(spare)
        try:
            status = lib.ag_guard_swap(self.token, spare)
        finally:
            if lib.ag_guard_handle(spare) != spare_handle:
                old, self._use = self._use, fresh
                old.events[0] = spare
                del pool.idle[-1]
                pool.pending.append(old)
        if status == lib.AG_CLOSED:
            raise failure(status, "record an event")
        return not status


def lone(pool: Pool, timeout: float | None) -> Bare:
    """An event of its own, from the pool behind `Event()`. Its context must be current."""
    kind = pool.kind
    if kind.defers_destroy:
        token = lib.ag_guard_acquire(kind.creator, pool.flags, 0, current_scope.get())
        if token > 0:
            return Bare(pool, token)
        pool.fall_back(-token)
    return Lease(pool, timeout)
