"""The guard for a stream."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from acl_guard.errors import InputTypeError, MisuseError
from acl_guard.guards import contexts, pools, release
from acl_guard.guards.base import Guard, as_handle, token_or_raise
from acl_guard.guards.device import Where, acquire_patiently, on
from acl_guard.guards.pool import LEASE_SECONDS, Pool
from acl_guard.guards.waits import Deadline, Work, checked_seconds
from acl_guard.runtime import loader
from acl_guard.runtime.core import KINDS, lib

if TYPE_CHECKING:
    from acl_guard.guards.event import Event

_ASYNC_SPIN_SECONDS = 0.0002
_LONGEST_ASYNC_NAP = 0.002


class Stream(Guard):
    """A queue of device work. Closing it waits for that work."""

    __slots__ = ("_context_handle", "_pool", "_torch_stream", "_work")

    def __init__(self, *, device: Where = None) -> None:
        with on(device):
            self._adopt(acquire_patiently("aclrtCreateStream", 0, "create a stream"))

    @staticmethod
    def from_handle(handle: Any) -> Stream:
        """Use other code's stream: pyACL's integer, 0 for the default stream, or torch's object.

        Closing the result waits for what guards queued on the stream, and does not destroy it.
        """
        loader.load()
        is_torch = hasattr(handle, "npu_stream")
        value = as_handle(handle.npu_stream if is_torch else handle, "A stream's handle")
        stream = _BorrowedStream.__new__(_BorrowedStream)
        stream._adopt(token_or_raise(lib.ag_guard_borrow(KINDS["stream"], value), "use a stream"))
        if is_torch:  # Reading the handle makes torch launch what it has queued for the stream.
            stream._torch_stream = handle
            stream._work.flush = functools.partial(getattr, handle, "npu_stream")
        return stream

    @property
    def handle(self) -> int:
        """The `aclrtStream`, for launching kernels."""
        self._work.flush()
        handle = self._handle()
        return 0 if handle == self._context_handle else handle

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all that is queued now. After an `AclTimeoutError` it is still pending."""
        deadline = Deadline(timeout)
        self._handle()
        self._work.synchronize(deadline)

    def query(self) -> bool:
        """Whether all that is queued has run."""
        self._handle()
        return self._work.finishes(Deadline(0))

    async def done(self) -> None:
        """Wait for all that is queued now, and let other tasks run meanwhile."""
        import asyncio

        self._handle()
        nap, end = 0.0, self._work.end()
        while not self._work.finishes(Deadline(_ASYNC_SPIN_SECONDS), end):
            await asyncio.sleep(nap)
            nap = min(nap + 0.00005, _LONGEST_ASYNC_NAP)

    def wait_event(self, event: Event) -> None:
        """Make later work on this stream wait for the event's latest record."""
        if not hasattr(event, "_make_wait"):
            raise InputTypeError(f"wait_event takes an acl_guard Event, not {event!r}.")
        event._make_wait(self)

    def wait_stream(self, other: Stream, timeout: float | None = LEASE_SECONDS) -> None:
        """Make later work on this stream wait for all that `other` has queued now.

        The event comes from the context's pool. While that is full this blocks, up to `timeout`.
        """
        pool = self._pool
        if other.__class__ is not Stream or self._torch_stream is not None:
            other = as_stream(other)
            self._work.flush()
        producer, waiter = other._token, self._token
        if not (pool and pool.keeps and other._pool is pool and producer and waiter):
            pool = self._share_pool(other)
        if timeout is not LEASE_SECONDS:
            checked_seconds(timeout)
        pool.hand_off(producer, waiter, timeout)

    def _adopt(self, token: int) -> None:
        self._token = token
        self._work = Work.of(token)
        self._context_handle: int = lib.ag_guard_slot(token).context
        self._pool: Pool | None = None
        self._torch_stream: object = None

    def _share_pool(self, other: Stream) -> Pool:
        self._handle(), other._handle()
        if other._context_handle != self._context_handle:
            raise MisuseError(
                "An event cannot link streams of different contexts or devices. "
                "Synchronize the other stream instead."
            )
        self._pool = other._pool = pools.shared(contexts.of_handle(self._context_handle))
        return self._pool


class _BorrowedStream(Stream):
    __slots__ = ()

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        deadline = release.patience(timeout)
        if self._token and self._work.queued > self._work.passed:
            release.finish([self._work], deadline)
        self._token = 0

    def __del__(self) -> None:
        pass


def as_stream(stream: Any) -> Stream:
    """An open Stream, with its owner's queue flushed, for one of ours or of torch's."""
    if not isinstance(stream, Stream):
        if not hasattr(stream, "npu_stream"):
            raise InputTypeError(
                f"{stream!r} is not a Stream. Wrap other code's with Stream.from_handle()."
            )
        return Stream.from_handle(stream)
    if not stream._token:
        raise stream._closed_error()
    stream._work.flush()
    return stream
