"""Events on loan from a pool. Each is put down to the line that took it, until it is given back.

The core sees to one record, one wait and a close by itself. This has all the other cases.
"""

from __future__ import annotations

import functools

from acl_guard.guards._events import protocols
from acl_guard.guards._events.pool import IdDeadline, Pool
from acl_guard.guards._events.protocols import Use
from acl_guard.runtime import tokens
from acl_guard.runtime.deadline import Deadline
from acl_guard.runtime.failures import ensure, failure
from acl_guard.runtime.tables import Flag, Status

RECORDING = "record an event"


def record(pool: Pool, token: int, producer: int, timeout: float | None) -> int:
    """Record it on a stream, after whatever its earlier record calls for. Returns a status."""
    with (use := pool.use_of(token)).lock:
        if use.producer and (pool.is_bounded or pool.protocol.latches) and not _renew(pool, use):
            pool.supply(IdDeadline(timeout), functools.partial(_renew, pool, use), use)
        use.producer = producer
        return tokens.hand_off(token, producer, 0)


def make_wait(pool: Pool, token: int, waiter: int) -> int:
    """Make a stream wait for its latest record, and return a status."""
    with (use := pool.use_of(token)).lock:
        earlier_fence, use.waiters[waiter] = use.waiters.get(waiter), 0
        status = tokens.hand_off(token, 0, waiter)
        if earlier_fence:
            protocols.destroy(earlier_fence)
        if status:
            return status
        if len(use.waiters) > 1 or pool.batch_length == 1:  # It can join no batch.
            pool.protocol.fence(use)
        elif len(pool.batches.get(waiter, ())) >= pool.batch_length:
            pool.protocol.fence(pool.end_batch(waiter))
        return 0


def end(pool: Pool, token: int, deadline: Deadline) -> None:
    """Give it back. This waits for other threads that are using it, but not for its work."""
    ensure(deadline.retry_while_busy(lambda: _try_to_end(pool, token)), "release an event")


def _try_to_end(pool: Pool, token: int) -> int:
    with (use := pool.use_of(token)).lock, pool.lock:
        if token not in pool.leased:  # Another thread has ended it.
            return 0
        if pool.keeps or not pool.protocol.may_destroy(use):
            result = tokens.transfer(token, pool.protocol.held_scope, 0)
        else:
            result = -tokens.release(token)
        if result < 0 and -result != Status.CLOSED:
            return -result
        del pool.leased[token]
        pool.take_back(use.split(max(0, result)))
        if not pool.keeps:
            pool.wind_down()
    return 0


def _renew(pool: Pool, use: Use) -> bool:
    """Ready it for another record: in place if it is quiet, else with an idle handle."""
    [token], error = use.events, None
    with pool.lock:
        if (status := tokens.flag(token, 0, Flag.AWAITABLE)) == Status.CLOSED:
            raise failure(status, RECORDING)
        if not (status or pool.protocol.blocker(use, suspect_streams=True)):
            if not (status := pool.protocol.clear(use)):
                pool.protocol.forget(use)
                return True
            use.must_destroy = True
            error = failure(status, "reset an event for another record")
        if spare := pool.top_up(even_if_closed=True) and (pool.idle.pop() if pool.idle else 0):
            status = tokens.swap(token, spare)  # The token and its line stay: no gate sees this.
            pool.take_back(Use([spare]) if status else use.split(spare))
            return not status
        if error and not pool.is_busy:
            raise error
    return False
