"""What device and pinned buffers have in common: copies, fills, slices and safe closing."""

from __future__ import annotations

import functools
import math
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import arrays, release, transfers, waits
from acl_guard.guards.base import Guard, as_handle, token_or_raise, whole_number
from acl_guard.guards.device import Where, context_of
from acl_guard.guards.failures import failure
from acl_guard.guards.stream import Stream, as_stream
from acl_guard.guards.waits import Deadline
from acl_guard.runtime import loader
from acl_guard.runtime.core import KINDS, lib
from acl_guard.scopes.blocks import current_scope
from acl_guard.units import format_size

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Self = TypeVar("_Self", bound="Buffer")
_release = lib.ag_guard_release
_NOT_TRIED = (lib.AG_BUSY, lib.AG_CLOSED)


class Buffer(Guard):
    """Memory that is not freed, nor read or written at once, while queued work may be using it.

    Arrays are copied in C order, to or from the start of the buffer.
    """

    __slots__ = ("_layout", "_nbytes")
    _nbytes: int
    _layout: tuple[Any, tuple[int, ...]]
    _offset = 0
    _loan: _Loan | None = None
    _kind: ClassVar[str]
    _on_device: ClassVar[int]
    _view_type: ClassVar[type[View]]

    @classmethod
    def from_ptr(cls: type[_Self], ptr: int, nbytes: int, owner: object = None) -> _Self:
        """Use other code's memory, such as a tensor's, and keep `owner` alive while it is in use.

        Closing the result waits for the work that was queued with it, and frees nothing.
        """
        loader.load()
        ptr = as_handle(ptr, "A pointer")
        nbytes = whole_number(nbytes, "A buffer's size in bytes")
        if nbytes and not ptr:
            raise InputError("The pointer is NULL. Check the result of the call that gave it.")
        token = lib.ag_guard_borrow(KINDS[cls._kind], ptr or 1)  # An empty tensor's is NULL.
        loan = _Loan(token_or_raise(token, "use other code's memory"), owner)
        if 0 < (whole := lib.ag_guard_slot(token).bytes) < nbytes:
            raise InputError(f"Only {whole:,} bytes were allocated at {ptr:#x}, not {nbytes:,}.")
        view = cls._view_type(token, 0, nbytes, None, loan)
        view._ends_loan = True
        return view  # type: ignore[return-value]

    @property
    def ptr(self) -> int:
        """The address, for launching kernels. See `record_stream`."""
        return self._handle() + self._offset

    @property
    def nbytes(self) -> int:
        """The size."""
        return self._nbytes

    def copy_from(self, src: Any, stream: Stream | None = None) -> None:
        """Copy all of a buffer, array or bytes-like object into this, now or queued on `stream`."""
        if isinstance(src, Buffer):
            transfers.between_buffers(self, src, stream)
        else:
            transfers.from_array(self, arrays.as_array(src), stream)

    def copy_to(self, dst: Any, stream: Stream | None = None) -> None:
        """Copy all of this into a buffer, array or bytes-like object, now or queued on `stream`."""
        if isinstance(dst, Buffer):
            transfers.between_buffers(dst, self, stream)
        else:
            transfers.to_array(arrays.as_destination(dst), self, stream)

    def fill(self, byte: int, stream: Stream | None = None) -> None:
        """Set every byte, now or queued on `stream`."""
        transfers.fill(self, whole_number(byte, "A fill byte", 255), stream)

    def to_numpy(self, dtype: DTypeLike | None = None, shape: arrays.Shape = None) -> NDArray[Any]:
        """A copy as a new array: by default like the one given to `from_numpy`, or else bytes."""
        if dtype is None:
            dtype, first_shape = getattr(self, "_layout", ("uint8", None))
            shape = first_shape if shape is None else shape
        array = arrays.empty(*arrays.layout(self._nbytes, dtype, shape))
        transfers.to_array(
            array, self if array.nbytes == self._nbytes else self[: array.nbytes], None
        )
        return array

    def record_stream(self, stream: Stream) -> None:
        """Say that kernels on `stream` use this, so that closing and plain copies wait for them."""
        token, stream = self._open_token(), as_stream(stream)
        stream._handle()
        waits.mark(token, stream._work, math.inf)
        lib.ag_guard_flag(token, lib.AG_MARKED, 0)
        self._handle()

    def __getitem__(self: _Self, where: slice) -> _Self:
        """A view of a range of bytes, which needs no closing."""
        try:
            start, stop, step = where.indices(self._nbytes)
        except (AttributeError, TypeError, ValueError):
            step = 0
        if step != 1:
            raise InputTypeError(f"A buffer takes a range of bytes, as in [16:64], not {where!r}.")
        self._handle()
        place = self._token, self._offset + start, max(0, stop - start)
        return self._view_type(*place, self._whole, self._loan)  # type: ignore[return-value]

    def __enter__(self: _Self) -> _Self:
        if not self._token:
            raise self._closed_error()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if status := _release(self._token):
            try:
                self._close_slowly(status)
            except Exception as trouble:
                if error is None:
                    raise
                self._log_failed_close(error, trouble)
        else:
            self._token = 0

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Wait up to `timeout` seconds for the work that uses it, then free it.

        If the wait fails, the memory stays allocated and is reported, until a later close succeeds.
        """
        if timeout is not release.CLOSE_SECONDS:
            Guard.close(self, timeout)
        elif status := _release(self._token):
            self._close_slowly(status)
        else:
            self._token = 0

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"at {self.ptr:#x}"
        return f"<{self._name} of {self._nbytes:,} bytes, {place}>"

    @property
    def _whole(self) -> Buffer | None:
        """The guard that frees the memory, unless other code does."""
        return self

    def _close_slowly(self, status: int) -> None:
        if status not in _NOT_TRIED:  # Trying again at once could free someone else's block.
            lib.ag_guard_flag(self._token, lib.AG_CLOSING | lib.AG_STUCK, 0)
            raise failure(status, "release a handle")
        Guard.close(self)

    def _allocate(self, function: int, nbytes: int, policy: int, device: Where) -> None:
        self._nbytes = nbytes = whole_number(nbytes, "A buffer's size in bytes")
        # The runtime refuses 0 bytes, and an empty buffer still needs an address.
        nbytes, scope = nbytes or 1, current_scope.get()
        if device is None:
            loader.load()
            token = lib.ag_guard_acquire(function, nbytes, policy, scope)
        else:
            place = context_of(device).default_stream
            token = lib.ag_guard_acquire_in(place, function, nbytes, policy, scope)
        if token < 0:
            self._refuse(token)
        self._token = token

    def _refuse(self, result: int) -> None:
        memory = "device memory" if self._on_device else "pinned host memory"
        raise failure(-result, f"allocate {format_size(self._nbytes)} of {memory}")

    def _open_token(self) -> int:
        if not self._token:
            raise self._closed_error()
        return self._token


class View(Buffer):
    """Memory that something else frees: a slice, or the result of `from_ptr`."""

    def __init__(
        self, token: int, offset: int, nbytes: int, whole: Buffer | None, loan: _Loan | None
    ) -> None:
        self._token, self._offset, self._nbytes = token, offset, nbytes
        self._parent, self._loan = whole, loan
        self._ends_loan = False

    __enter__ = Guard.__enter__

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        Guard.__exit__(self, kind, error, traceback)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        deadline = release.patience(timeout)
        if self._ends_loan and (loan := self._loan):
            _end_loan(loan.token, None, deadline)
            loan.token = 0
        self._token, self._parent, self._loan = 0, None, None

    def __del__(self) -> None:
        pass

    @property
    def _whole(self) -> Buffer | None:
        return self._parent

    @property
    def _name(self) -> str:
        return "DeviceBuffer" if self._on_device else "HostBuffer"


class _Loan:
    """Other code's memory. Every view, array and queued operation that uses it holds this."""

    def __init__(self, token: int, owner: object) -> None:
        self.token, self._owner = token, owner

    def __del__(self) -> None:
        if not self.token or not lib or sys.is_finalizing():
            return
        if waits.awaited(self.token):  # Kernels may be using it.
            release.release_later(functools.partial(_end_loan, self.token, self._owner))
        else:
            _forget(self.token)


def _end_loan(token: int, _owner: object, deadline: Deadline) -> None:
    release.finish(waits.awaited(token), deadline)
    _forget(token)


def _forget(token: int) -> None:
    if lib.ag_guard_slot(token).flags & lib.AG_BORROWED:  # Else others have the same token.
        waits.marks.pop(token, None)
        lib.ag_guard_forget(token)
