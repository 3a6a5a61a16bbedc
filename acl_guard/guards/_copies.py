"""Copies and fills: after the queued work on their memory, or queued and marked on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from acl_guard import arrays
from acl_guard.errors import InputError
from acl_guard.guards import _state
from acl_guard.guards._work import Work, tick
from acl_guard.runtime import calls, tokens
from acl_guard.runtime.deadline import FOREVER
from acl_guard.runtime.failures import failure
from acl_guard.runtime.tables import Feature, Flag

Side = tuple[int, int, int, int, object]
"""A token, or 0; an offset from its handle; a size; 1 on a device; what queued work must keep."""

_WITHIN_HOST, _WITHIN_DEVICE = 0, 3
_OLD_ALIGNMENT = 64


def copy(dst: Side, src: Side, work: Work | None) -> None:
    """Copy all of one side into the other, now or on a stream."""
    to, to_offset, room, to_device, _ = dst
    source, offset, nbytes, from_device, _ = src
    if nbytes > room:
        raise _no_fit(nbytes, room)
    direction = to_device | from_device << 1
    # PCIe cards refuse to queue a copy within the host.
    if work and direction != _WITHIN_HOST and (direction != _WITHIN_DEVICE or _may_queue(dst, src)):
        arguments = to, to_offset, source, offset, nbytes, direction, work.token
        status = _queue(tokens.copy, arguments, dst, src, work)
    else:
        if work:
            work.synchronize(FOREVER)
        if _state.find(to) or _state.find(source):
            wait_for(to, source)
        status = tokens.copy(to, to_offset, source, offset, nbytes, direction, 0)
    if status:
        raise failure(status, "copy")


def fill(side: Side, byte: int, work: Work | None) -> None:
    """Set every byte of a side, now or on a stream."""
    token, offset, nbytes, _, _ = side
    if work:
        status = _queue(tokens.fill, (token, offset, byte, nbytes, work.token), side, side, work)
    else:
        wait_for(token)
        status = tokens.fill(token, offset, byte, nbytes, 0)
    if status:
        raise failure(status, "fill a buffer")


def array_side(array: Any) -> Side | None:
    """The side for what `arrays.as_array` gave, or None if that is not contiguous."""
    if (address := arrays.address_of(array)) is None:
        return None
    token = arrays.pinned_token(array)  # A view of a HostBuffer marks the buffer.
    if token and (start := tokens.handle(token)):
        is_ours = tokens.slot(token).flags & Flag.GUARDED
        return token, address - start, array.nbytes, 0, None if is_ours else array
    return 0, address, array.nbytes, 0, array


def source_side(array: Any, room: int, work: Work | None) -> Side:
    """The same for a source. One that is not contiguous is gathered, once its turn has come."""
    if side := array_side(array):
        return side
    if array.nbytes > room:
        raise _no_fit(array.nbytes, room)
    if work:
        work.synchronize(FOREVER)
    else:
        wait_for(arrays.pinned_token(array))
    return source_side(arrays.in_c_order(array), room, work)


def wait_for(*memory: int) -> None:
    """Return once no queued work can be using the memory with these tokens."""
    for token in memory:
        for work in _state.awaited(token) if token else ():
            work.synchronize(FOREVER)


def _may_queue(dst: Side, src: Side) -> bool:
    addresses = (tokens.handle(token) + offset for token, offset, *_ in (dst, src))
    return calls.has(Feature.UNALIGNED_COPIES) or not any(a % _OLD_ALIGNMENT for a in addresses)


def _no_fit(nbytes: int, room: int) -> InputError:
    return InputError(
        f"A copy of {nbytes:,} bytes does not fit in {room:,}. "
        "Slice the source, or use a larger destination."
    )


def _queue(
    operation: Callable[..., int], arguments: tuple[int, ...], dst: Side, src: Side, work: Work
) -> int:
    to, source, marks = dst[0], src[0], work.marks
    keeps = dst[4] is not None or src[4] is not None
    if keeps:
        work.limit_kept()
    with work.lock:
        if to not in marks or source not in marks:
            for token in filter(None, (to, source)):
                _state.add_stream(token, work, is_recorded=False)
        kept = work.keep_alive((dst[4], src[4]), src[2]) if keeps else [0]
        try:
            marks[to] = marks[source] = math.inf  # Until the runtime has it.
            return operation(*arguments)
        finally:
            marks[to] = marks[source] = kept[0] = tick()
