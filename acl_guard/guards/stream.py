"""The guard for a stream."""

from __future__ import annotations

import contextlib
from typing import Any

from acl_guard.arguments import as_seconds
from acl_guard.errors import InputTypeError
from acl_guard.guards import _lifetime, _streams
from acl_guard.guards._base import Request
from acl_guard.guards._events.pool import LEASE_SECONDS, Pool, shared_pool
from acl_guard.guards._streams import BaseStream, open_work_of, work_of
from acl_guard.guards._streams import StreamLike as StreamLike
from acl_guard.guards._work import Work
from acl_guard.guards.device import Where, place_of, retry_for_streams
from acl_guard.guards.event import Event, finish_wait
from acl_guard.runtime import contexts, tokens
from acl_guard.runtime.deadline import FOREVER, NOW, SLICE_SECONDS, Deadline, for_close
from acl_guard.runtime.failures import failure
from acl_guard.runtime.tables import FUNCTIONS, Status


class Stream(BaseStream):
    """A queue of device work. Closing it waits for that work.

    >>> with Stream() as stream:
    ...     buffer.copy_from(array, stream)

    Args:
        device: Where to make it. The default is the calling thread's context.

    Raises:
        StreamsExhaustedError: The device has no stream left. The error names the holders.
    """

    __slots__ = ("_is_borrowed", "_link")
    _acquirer = FUNCTIONS["aclrtCreateStream"]
    _is_borrowed: bool | None
    _link: tuple[Pool, int] | None
    """Its context's default pool and its own token, unless it must be flushed before each use."""

    def __init__(self, *, device: Where = None) -> None:
        self._acquire(self._acquirer, 0, 0, place_of(device))

    @classmethod
    def from_handle(cls, handle: Any) -> Stream:
        """Use other code's stream: pyACL's integer, 0 for the default stream, or torch's object.

        Closing the result waits for what guards queued on the stream, and does not destroy it.
        """
        self = cls.__new__(cls)
        self._is_borrowed = True
        self._work = _streams.borrow(handle)
        self._token = self._work.token
        return self

    @property
    def handle(self) -> int:
        """The `aclrtStream`, for launching kernels."""
        handle = self._handle()
        return 0 if handle == work_of(self).context else handle

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all that is queued now. After an `AclTimeoutError` it is still pending."""
        if self.closed:
            raise self._closed_error()
        deadline = FOREVER if timeout is None else Deadline(timeout)
        if not (self._work or work_of(self)).reaches(deadline):
            raise deadline.missed("a stream")

    def query(self) -> bool:
        """Whether all that is queued has run."""
        return open_work_of(self).reaches(NOW)

    async def done(self) -> None:
        """Wait for all that is queued now, and let other tasks run meanwhile."""
        work = open_work_of(self)
        end = work.end()
        while not work.reaches(NOW, end):
            await _advance(work)

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for the event's latest record."""
        waiter = work_of(self).token
        if not isinstance(event, Event):
            raise InputTypeError(f"wait_event takes an acl_guard Event, not {event!r}.")
        if status := tokens.link(event._token, 0, waiter):
            finish_wait(event, waiter, status)

    def wait_stream(self, other: StreamLike, timeout: float | None = LEASE_SECONDS) -> None:
        """Make later work on this stream wait for all that `other` has queued now.

        The event comes from the context's pool. While that is full this blocks, for up to `timeout`
        seconds, and then raises `EventsExhaustedError`.
        """
        if timeout != LEASE_SECONDS:
            as_seconds(timeout)
        mine, theirs = self._link, other._link if isinstance(other, Stream) else None
        if mine and theirs and (pool := mine[0]) is theirs[0] and pool.keeps:
            pool.hand_off(theirs[1], mine[1], timeout)
            return
        producer, waiter = open_work_of(other), open_work_of(self)
        if producer.context != waiter.context:
            raise failure(Status.OTHER_CONTEXT, "make one stream wait for another")
        pool = shared_pool(contexts.of_handle(waiter.context))
        for stream, work in ((other, producer), (self, waiter)):
            if isinstance(stream, Stream) and not work.flush:
                stream._link = pool, work.token
        pool.hand_off(producer.token, waiter.token, timeout)

    def _retry(self, status: int, request: Request) -> int:
        return retry_for_streams(status, request, "create a stream")

    def _release(self, timeout: float | None) -> None:
        self._link, deadline = None, for_close(timeout)
        if not self._is_borrowed:
            _lifetime.release(self._token, deadline)
        elif self._work and max(self._work.marks.values()) > self._work.finished:
            _lifetime.finish([self._work], deadline)
        self._work = None

    def _abandon(self) -> None:
        if not self._is_borrowed:
            super()._abandon()


async def _advance(work: Work) -> None:
    import asyncio

    loop, advanced = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
            loop.call_soon_threadsafe(advanced.set)

    try:
        work.listeners.add(wake)
        await (advanced.wait() if work.watch() else asyncio.sleep(SLICE_SECONDS))
    finally:
        work.listeners.discard(wake)
