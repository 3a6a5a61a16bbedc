"""What device and pinned buffers have in common: copies, fills and slices."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from acl_guard import arrays
from acl_guard.arguments import as_handle, whole_number
from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import _copies, _lifetime, _reaper, _state
from acl_guard.guards._base import Guard, Request
from acl_guard.guards._streams import StreamLike, open_work_of, work_of
from acl_guard.runtime import loader, tokens
from acl_guard.runtime.deadline import Deadline, for_close
from acl_guard.runtime.failures import failure, token_or_raise
from acl_guard.runtime.tables import ROWS, Flag
from acl_guard.units import format_size

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Self = TypeVar("_Self", bound="Buffer")
SIZE = "A buffer's size in bytes"


class Buffer(Guard):
    """Memory that is not freed, nor read or written at once, while queued work may be using it.

    Arrays are copied in C order, to or from the start of the buffer.
    """

    __slots__ = ("_layout", "_owner", "_side")
    _on_device: ClassVar[int]
    _layout: tuple[Any, arrays.Shape] | None
    _owner: Buffer | _Borrowed | None
    """For a slice, its buffer; for other code's memory, what keeps that. Neither frees anything."""
    _side: _copies.Side | None
    """Set from its first use until it is closed."""

    @classmethod
    def from_ptr(cls: type[_Self], ptr: int, nbytes: int, owner: object = None) -> _Self:
        """Use other code's memory, such as a tensor's, and keep `owner` alive while it is in use.

        Closing the result waits for the work that was queued with it, and frees nothing.

        >>> DeviceBuffer.from_ptr(tensor.data_ptr(), tensor.nbytes, tensor).fill(0, stream)
        """
        loader.load()
        ptr, nbytes = as_handle(ptr, "A pointer"), whole_number(nbytes, SIZE)
        if nbytes and not ptr:
            raise InputError("The pointer is NULL. Check the result of the call that gave it.")
        token = tokens.borrow(ROWS[cls._acquirer].kind, ptr or 1)  # An empty tensor's is NULL.
        self = cls.__new__(cls)
        self._owner = _Borrowed(token_or_raise(token, "use other code's memory"), owner)
        if 0 < (whole := tokens.slot(token).bytes) < nbytes:
            raise InputError(f"Only {whole:,} bytes were allocated at {ptr:#x}, not {nbytes:,}.")
        self._token, self._nbytes = token, nbytes
        self._side = token, 0, nbytes, cls._on_device, self._owner
        return self

    @property
    def ptr(self) -> int:
        """The address, for launching kernels. See `record_stream`."""
        return self._handle() + self._as_side()[1]

    @property
    def nbytes(self) -> int:
        """The size."""
        return self._nbytes

    def copy_from(self, src: Any, stream: StreamLike | None = None) -> None:
        """Copy all of a buffer, array or bytes-like object into this, now or queued on `stream`."""
        work = None if stream is None else work_of(stream)
        if isinstance(src, Buffer):
            side = src._side or src._as_side()
        else:
            side = _copies.source_side(arrays.as_array(src), self._nbytes, work)
        _copies.copy(self._side or self._as_side(), side, work)

    def copy_to(self, dst: Any, stream: StreamLike | None = None) -> None:
        """Copy all of this into a buffer, array or bytes-like object, now or queued on `stream`."""
        work = None if stream is None else work_of(stream)
        if isinstance(dst, Buffer):
            _copies.copy(dst._as_side(), self._as_side(), work)
        elif side := _copies.array_side(dst := arrays.as_destination(dst)):
            _copies.copy(side, self._as_side(), work)
        elif not work and dst.nbytes == self._nbytes and not isinstance(dst, memoryview):
            _copies.wait_for(arrays.pinned_token(dst))
            dst[...] = self.to_numpy(dst.dtype, dst.shape)
        else:
            raise InputError(
                "The destination is not contiguous in C order, so it can be filled only whole, as "
                "a numpy array, and without a stream. Copy into np.ascontiguousarray(dst) instead."
            )

    def fill(self, byte: int, stream: StreamLike | None = None) -> None:
        """Set every byte, now or queued on `stream`."""
        source = 0, whole_number(byte, "A fill byte", 255), self._nbytes, _copies.ONE_BYTE, None
        _copies.copy(self._as_side(), source, None if stream is None else work_of(stream))

    def to_numpy(self, dtype: DTypeLike | None = None, shape: arrays.Shape = None) -> NDArray[Any]:
        """A copy as a new array: by default like the one given to `from_numpy`, or else bytes."""
        import numpy as np

        if dtype is None:
            dtype, first_shape = self._layout or ("uint8", None)
            shape = first_shape if shape is None else shape
        dtype, shape = arrays.layout(self._nbytes, dtype, shape)
        array: NDArray[Any] = np.ndarray(shape, dtype)  # np.empty changes a dtype that has no size.
        (self if array.nbytes == self._nbytes else self[: array.nbytes]).copy_to(array)
        return array

    def record_stream(self, stream: StreamLike) -> None:
        """Say that kernels on `stream` use this, so that closing and plain copies wait for them."""
        _state.add_stream(self._as_side()[0], open_work_of(stream), is_recorded=True)
        self._handle()  # Afterwards, as a close on another thread may have missed it.

    def __getitem__(self: _Self, where: slice) -> _Self:
        """A view of a range of bytes, which needs no closing."""
        try:
            start, stop, step = where.indices(self._nbytes)
        except (AttributeError, TypeError, ValueError):
            step = 0
        if step != 1:
            raise InputTypeError(f"A buffer takes a range of bytes, as in [16:64], not {where!r}.")
        self._handle()
        view = type(self).__new__(type(self))
        token, offset, _, on_device, kept = self._as_side()
        view._owner = self._owner if isinstance(self._owner, Buffer) else self
        view._token, view._nbytes = token, max(0, stop - start)
        view._side = token, offset + start, view._nbytes, on_device, kept
        return view

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"at {self.ptr:#x}"
        return f"<{type(self).__name__} of {self._nbytes:,} bytes, {place}>"

    def _as_side(self) -> _copies.Side:
        if not self._side:
            token = self._token  # First, as a close on another thread clears it.
            self._handle()
            self._side = token, 0, self._nbytes, self._on_device, None
        return self._side

    def _retry(self, status: int, request: Request) -> int:
        memory = "device memory" if self._on_device else "pinned host memory"
        raise failure(status, f"allocate {format_size(self._nbytes)} of {memory}")

    def _release(self, timeout: float | None) -> None:
        deadline = for_close(timeout)
        if self._owner is None:
            _lifetime.release(self._token, deadline)
        elif isinstance(self._owner, _Borrowed):
            self._owner.give_back(deadline)
        self._token, self._owner, self._side = 0, None, None

    def _abandon(self) -> None:
        if self._owner is None:
            super()._abandon()


class _Borrowed:
    """Other code's memory. Every slice, array and queued operation that uses it holds this."""

    def __init__(self, token: int, owner: object) -> None:
        self._token, self._owner = token, owner

    def give_back(self, deadline: Deadline) -> None:
        _lifetime.finish(_state.awaited(self._token), deadline)
        _forget(self._token)
        self._token = 0

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        if _state.awaited(self._token):  # Kernels may be using it, so the owner must stay too.
            _reaper.release_later(self._token, functools.partial(_forget, self._token, self._owner))
        else:
            _forget(self._token)


def _forget(token: int, *_kept_until_now: object) -> None:
    if tokens.slot(token).flags & Flag.BORROWED:  # Else others have the same token.
        _state.forget(token)
        tokens.forget(token)
