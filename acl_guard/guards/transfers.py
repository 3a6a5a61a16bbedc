"""Copies and fills: after the queued work on their memory, or queued and marked on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from acl_guard.errors import InputError
from acl_guard.guards import arrays, waits
from acl_guard.guards.failures import failure
from acl_guard.guards.stream import Stream, as_stream
from acl_guard.guards.waits import Deadline, marks
from acl_guard.runtime.core import lib

if TYPE_CHECKING:
    from acl_guard.guards.buffer import Buffer

Side = tuple[int, int, int, int, object]
"""A token, or 0; an offset from its handle; a size; 1 on a device; what queued work must keep."""

_OLD_ALIGNMENT = 64


def between_buffers(dst: Buffer, src: Buffer, stream: Stream | None) -> None:
    """Copy all of one buffer into another."""
    is_queued_on_device = stream is not None and dst._on_device and src._on_device
    is_unaligned = is_queued_on_device and (dst.ptr | src.ptr) % _OLD_ALIGNMENT
    if is_unaligned and not lib.ag_runtime_has(lib.AG_UNALIGNED_COPIES):
        as_stream(stream).synchronize()
        stream = None
    _copy(_buffer_side(dst), _buffer_side(src), stream)


def from_array(dst: Buffer, src: Any, stream: Stream | None) -> None:
    """Copy all of what `arrays.as_array` gave into a buffer."""
    if (address := arrays.address_of(src)) is None:  # It is read now, so its turn must have come.
        if src.nbytes > dst.nbytes:
            raise _no_fit(src.nbytes, dst.nbytes)
        if stream is None:
            _wait_for(arrays.pinned_token(src))
        else:
            as_stream(stream).synchronize()
        from_array(dst, arrays.in_c_order(src), stream)
    else:
        _copy(_buffer_side(dst), _array_side(src, address), stream)


def to_array(dst: Any, src: Buffer, stream: Stream | None) -> None:
    """Copy all of a buffer into what `arrays.as_destination` gave."""
    if (address := arrays.address_of(dst)) is not None:
        _copy(_array_side(dst, address), _buffer_side(src), stream)
    elif stream is None and dst.nbytes == src.nbytes and not isinstance(dst, memoryview):
        _wait_for(arrays.pinned_token(dst))
        dst[...] = src.to_numpy(dst.dtype, dst.shape)
    else:
        raise InputError(
            "The destination is not contiguous in C order, so it can be filled only whole, as "
            "a numpy array, and without a stream. Copy into np.ascontiguousarray(dst) instead."
        )


def fill(buffer: Buffer, byte: int, stream: Stream | None) -> None:
    """Set every byte of a buffer."""
    token, offset, nbytes, _, _ = side = _buffer_side(buffer)
    if stream is None:
        _wait_for(token)
        status = lib.ag_guard_fill(token, offset, byte, nbytes, 0)
    else:
        status = _queue(lib.ag_guard_fill, (token, offset, byte, nbytes), (side,), stream)
    if status:
        raise failure(status, "fill a buffer")


def _buffer_side(buffer: Buffer) -> Side:
    if not (token := buffer._token):
        raise buffer._closed_error()
    return token, buffer._offset, buffer._nbytes, buffer._on_device, buffer._loan


def _array_side(array: Any, address: int) -> Side:
    # A view of a HostBuffer marks the buffer, so that closing that waits.
    token = arrays.pinned_token(array)
    if token and (start := lib.ag_guard_handle(token)):
        is_ours = lib.ag_guard_slot(token).flags & lib.AG_GUARDED
        return token, address - start, array.nbytes, 0, None if is_ours else array
    return 0, address, array.nbytes, 0, array


def _copy(dst: Side, src: Side, stream: Stream | None) -> None:
    to, to_offset, room, to_device, _ = dst
    source, offset, nbytes, from_device, _ = src
    if nbytes > room:
        raise _no_fit(nbytes, room)
    direction = to_device | from_device << 1
    if stream is not None and direction:
        arguments = to, to_offset, source, offset, nbytes, direction
        status = _queue(lib.ag_guard_copy, arguments, (dst, src), stream)
    else:
        if stream is not None:
            as_stream(stream).synchronize()  # PCIe cards refuse to queue a copy within the host.
        if to in marks or source in marks:
            _wait_for(to)
            _wait_for(source)
        status = lib.ag_guard_copy(to, to_offset, source, offset, nbytes, direction, 0)
    if status:
        raise failure(status, "copy")


def _no_fit(nbytes: int, room: int) -> InputError:
    return InputError(
        f"A copy of {nbytes:,} bytes does not fit in {room:,}. "
        "Slice the source, or use a larger destination."
    )


def _wait_for(token: int) -> None:
    if token in marks:
        for work in waits.awaited(token):
            work.synchronize(Deadline(None))


def _queue(
    operation: Any, arguments: tuple[int, ...], sides: tuple[Side, ...], stream: Stream
) -> int:
    work = as_stream(stream)._work
    work.limit_kept()
    with work.lock:
        for token, _, nbytes, _, kept in sides:
            if token:
                waits.mark(token, work, work.queued + 1)
            if kept is not None:
                work.keep_alive(kept, nbytes)
        try:
            status: int = operation(*arguments, work.token)
        finally:
            work.queued += 1
    return status
