"""What the other guards need from an argument that names a stream."""

from __future__ import annotations

from typing import Any

from acl_guard import frameworks
from acl_guard.arguments import as_handle
from acl_guard.errors import InputTypeError
from acl_guard.guards import _state
from acl_guard.guards._base import Guard
from acl_guard.guards._work import Work
from acl_guard.runtime import loader, tokens
from acl_guard.runtime.failures import ensure, token_or_raise
from acl_guard.runtime.tables import KINDS, Status


class BaseStream(Guard):
    """The part of `Stream` that buffers and events use."""

    __slots__ = ("_work",)
    _work: Work | None
    """Set from its first use until it is closed."""


StreamLike = BaseStream | frameworks.FrameworkStream
"""A `Stream`, or a framework's own stream object such as `torch.npu.Stream`."""


def work_of(stream: StreamLike) -> Work:
    """An open stream's `Work`, after whatever its owner was holding back has been launched."""
    if not isinstance(stream, BaseStream):
        if not frameworks.handle_reader(stream):
            raise InputTypeError(
                f"{stream!r} is not a Stream. Wrap other code's with Stream.from_handle()."
            )
        return borrow(stream)
    if not (work := stream._work):
        stream._handle()
        work = stream._work = _state.work_of(stream._token)
    if work.flush:
        work.flush()
    return work


def open_work_of(stream: StreamLike) -> Work:
    """The same, for a caller that makes no call which would refuse a stale stream."""
    work = work_of(stream)
    ensure(0 if tokens.handle(work.token) else Status.CLOSED, "use a stream")
    return work


def borrow(stream: Any) -> Work:
    """The `Work` of other code's stream: a framework's object, or a handle."""
    loader.load()
    read_handle = frameworks.handle_reader(stream)
    handle = as_handle(read_handle() if read_handle else stream, "A stream's handle")
    work = _state.work_of(token_or_raise(tokens.borrow(KINDS["stream"], handle), "use a stream"))
    work.flush = read_handle or work.flush
    return work
