"""An event from a pool: one handle at a time, and what was queued with it."""

from __future__ import annotations

import threading

from acl_guard.guards._events import protocols
from acl_guard.guards._events.pool import IdDeadline, Pool
from acl_guard.guards._events.protocols import Use
from acl_guard.guards._work import Work
from acl_guard.runtime import tokens
from acl_guard.runtime.failures import ensure, failure
from acl_guard.runtime.tables import Flag, Status

RECORDING, WAITING = "record an event", "make a stream wait for an event"


class Lease:
    """It is put down to the line that took it, until it ends."""

    def __init__(self, pool: Pool, timeout: float | None) -> None:
        self.pool, self.lock, self.token = pool, threading.RLock(), 0
        self._may_join_batch = pool.batch_length > 1
        """With one record and one wait, it needs no fence of its own."""
        if not self._take():
            pool.supply(IdDeadline(timeout), self._take)
        self._use = Use([self.token])

    def record(self, producer: Work, timeout: float | None) -> None:
        """Record it on a stream, after whatever its earlier record calls for."""
        pool, deadline = self.pool, None
        if producer.context != pool.context.handle:
            raise failure(Status.OTHER_CONTEXT, RECORDING)
        with self.lock:
            if self._use.producer and (pool.is_bounded or pool.protocol.latches):
                self._may_join_batch = False
                if not self._renew():
                    pool.supply(deadline := IdDeadline(timeout), self._renew, self._use)
            self._use.producer = producer.token
            while status := tokens.hand_off(self.token, producer.token, 0):
                self._use.note_failure(status)
                if status == Status.CAPTURED:
                    return
                pool.recover(status, RECORDING, deadline := deadline or IdDeadline(timeout))

    def make_wait(self, waiter: int) -> int:
        """Make a stream wait for its latest record, and return a status."""
        pool = self.pool
        with self.lock:
            use = self._use
            is_first, earlier_fence = not use.waiters, use.waiters.get(waiter)
            use.waiters[waiter] = 0
            status = tokens.hand_off(self.token, 0, waiter)
            if earlier_fence:
                protocols.destroy(earlier_fence)
            if status:
                use.note_failure(status)
            elif not (is_first and self._may_join_batch and pool.keeps):
                pool.protocol.fence(use)
            elif len(pool.batches.get(waiter, ())) >= pool.batch_length:
                pool.protocol.fence(pool.end_batch(waiter))
        return status

    def end(self) -> int:
        """Give it back without waiting for its work. Returns a status, which may be BUSY."""
        pool, token = self.pool, self.token
        with self.lock, pool.lock:
            if token not in pool.leased:  # Another thread has ended it.
                return 0
            use, protocol = self._use, pool.protocol
            is_used = use.producer or (protocol.latches and protocols.is_recorded(token))
            if pool.keeps or (is_used and not protocol.may_destroy(use)):
                result = tokens.transfer(token, protocol.held_scope)
            else:
                result = -tokens.release(token)
            if result < 0 and -result != Status.CLOSED:
                return -result
            del pool.leased[token]
            if result <= 0:
                pool.size -= 1
                protocol.forget(use)
            elif not (is_used or use.must_destroy):
                pool.idle.append(result)
            elif self._may_join_batch and pool.keeps and (waiter := use.only_waiter()):
                pool.batches[waiter].append(result)
            else:
                use.events[0] = result
                pool.pending.append(use)
            if not pool.keeps:
                pool.wind_down()
        return 0

    def _take(self) -> bool:
        pool = self.pool
        while (pool.idle and pool.keeps) or pool.top_up():
            spare = 0
            try:
                for spare in pool.each_idle:  # noqa: B007
                    break
                if (token := tokens.transfer(spare, tokens.current_scope.get())) > 0:
                    self.token, pool.leased[token], spare = token, self.end, 0
                    return True
                if -token == Status.CLOSED:  # Other code has destroyed it.
                    with pool.lock:
                        pool.size, spare = pool.size - 1, 0
                elif -token != Status.BUSY:  # A thread's poll of it is about to end.
                    raise failure(-token, "lend an event")
            except IndexError:
                continue
            finally:
                if spare:
                    pool.idle.append(spare)
        return False

    def _renew(self) -> bool:
        """Ready it for another record: in place if it is quiet, else with an idle handle."""
        pool, use, error = self.pool, self._use, None
        with pool.lock:
            if tokens.flag(self.token, 0, Flag.AWAITABLE) == Status.CLOSED:
                raise failure(Status.CLOSED, RECORDING)
            if not pool.protocol.blocker(use, suspect_streams=True):
                if not (status := pool.protocol.clear(use)):
                    pool.protocol.forget(use)
                    return True
                use.must_destroy = True
                error = failure(status, "reset an event for another record")
            if pool.top_up(even_if_closed=True):
                return self._swap()
            if error and not pool.is_busy:
                raise error
        return False

    def _swap(self) -> bool:
        """The token stays, and so does its line: a gate sees nothing new."""
        pool, fresh, spare = self.pool, Use([self.token]), 0
        handle = tokens.handle(self.token)
        try:
            for spare in pool.each_idle:  # noqa: B007
                break
            status = tokens.swap(self.token, spare)
        except IndexError:
            return False
        finally:
            if spare and tokens.handle(spare) == handle:
                old, self._use = self._use, fresh
                old.events[0] = spare
                pool.pending.append(old)
            elif spare:
                pool.idle.append(spare)
        ensure(status if status == Status.CLOSED else 0, RECORDING)
        return not status
