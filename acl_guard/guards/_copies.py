"""Copies and fills: after the queued work on their memory, or queued and marked on it."""

from __future__ import annotations

from math import inf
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
"""A token, or 0; an offset from its handle; a size; where it is; what queued work must keep."""
ON_HOST, ON_DEVICE, ONE_BYTE = 0, 1, 8
"""Where a side is. A fill's source is `ONE_BYTE`, whose value takes the place of the offset."""

_WITHIN_HOST, _WITHIN_DEVICE = 0, 3
_OLD_ALIGNMENT = 64


def copy(dst: Side, src: Side, work: Work | None) -> None:
    """Copy all of one side into the other, now or on a stream."""
    to, to_offset, room, to_place, to_keep = dst
    source, offset, nbytes, from_place, from_keep = src
    if nbytes > room:
        raise _no_fit(nbytes, room)
    direction = to_place | from_place << 1
    # PCIe cards refuse to queue a copy within the host.
    if work and direction != _WITHIN_HOST and (direction != _WITHIN_DEVICE or _may_queue(dst, src)):
        if keeps := to_keep is not None or from_keep is not None:
            work.limit_kept()
        with work.lock:
            if to not in (marks := work.marks) or source not in marks:
                for token in filter(None, (to, source)):
                    _state.add_stream(token, work, is_recorded=False)
            kept = work.keep_alive((to_keep, from_keep), nbytes) if keeps else None
            try:
                marks[to] = marks[source] = inf  # Until the runtime has it.
                status = tokens.copy(to, to_offset, source, offset, nbytes, direction, work.token)
            finally:
                marks[to] = marks[source] = now = tick()
                if kept:
                    kept[0] = now
    else:
        if work:
            work.synchronize(FOREVER)
        if _state.find(to) or _state.find(source):
            wait_for(to, source)
        status = tokens.copy(to, to_offset, source, offset, nbytes, direction, 0)
    if status:
        raise failure(status, "fill a buffer" if from_place == ONE_BYTE else "copy")


def array_side(array: Any) -> Side | None:
    """The side for what `arrays.as_array` gave, or None if that is not contiguous."""
    if (address := arrays.address_of(array)) is None:
        return None
    token = arrays.pinned_token(array)  # A view of a HostBuffer marks the buffer.
    if token and (start := tokens.handle(token)):
        is_ours = tokens.slot(token).flags & Flag.GUARDED
        return token, address - start, array.nbytes, ON_HOST, None if is_ours else array
    return 0, address, array.nbytes, ON_HOST, array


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
