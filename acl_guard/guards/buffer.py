"""What device and pinned buffers have in common: copies, fills, slices and safe closing."""

from __future__ import annotations

import math
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import arrays, release, waits
from acl_guard.guards.base import Guard, token_or_raise, whole_number
from acl_guard.guards.device import Where, on
from acl_guard.guards.failures import failure
from acl_guard.guards.scopes import current_scope
from acl_guard.guards.stream import Stream, as_stream
from acl_guard.guards.waits import Deadline, marks
from acl_guard.runtime import loader
from acl_guard.runtime.core import KINDS, lib
from acl_guard.units import format_size

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Self = TypeVar("_Self", bound="Buffer")
_release = lib.ag_guard_release


class Buffer(Guard):
    """Memory that is not freed, nor read or written at once, while queued work may be using it.

    Arrays are copied in C order, to or from the start of the buffer.
    """

    __slots__ = ("_layout", "_nbytes")
    _nbytes: int
    _layout: tuple[Any, tuple[int, ...]]
    _offset = 0
    _is_borrowed = False
    _kind: ClassVar[str]
    _on_device: ClassVar[int]
    _view_type: ClassVar[type[View]]

    @classmethod
    def from_ptr(cls: type[_Self], ptr: int, nbytes: int, owner: object = None) -> _Self:
        """Use other code's memory, such as a tensor's, and keep `owner` alive while it is in use.

        Closing the result waits for the work that was queued with it, and frees nothing.
        """
        loader.load()
        ptr = whole_number(getattr(ptr, "value", ptr), "A pointer", 2**64 - 1)
        nbytes = whole_number(nbytes, "A buffer's size in bytes")
        if nbytes and not ptr:
            raise InputError("The pointer is NULL. Check the result of the call that gave it.")
        token = lib.ag_guard_borrow(KINDS[cls._kind], ptr or 1)  # An empty tensor's is NULL.
        view = cls._view_type(token_or_raise(token, "use other code's memory"), 0, nbytes, owner)
        view._is_root = True
        if 0 < (whole := lib.ag_guard_slot(token).bytes) < nbytes:
            raise InputError(f"Only {whole:,} bytes were allocated at {ptr:#x}, not {nbytes:,}.")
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
        if not isinstance(src, Buffer):
            src = arrays.in_c_order(arrays.as_array(src))
        _copy(self, src, stream)

    def copy_to(self, dst: Any, stream: Stream | None = None) -> None:
        """Copy all of this into a buffer, array or bytes-like object, now or queued on `stream`."""
        if not isinstance(dst, Buffer):
            dst = arrays.as_destination(dst)
            if not arrays.is_contiguous(dst):
                self._copy_to_scattered(dst, stream)
                return
        _copy(dst, self, stream)

    def fill(self, byte: int, stream: Stream | None = None) -> None:
        """Set every byte, now or queued on `stream`."""
        byte = whole_number(byte, "A fill byte", 255)
        arguments = (self._open_token(), self._offset, byte, self._nbytes)
        _submit(lib.ag_guard_fill, arguments, [(self._token, self)], stream, "fill a buffer")

    def to_numpy(self, dtype: DTypeLike | None = None, shape: arrays.Shape = None) -> NDArray[Any]:
        """A copy as a new array: by default like the one given to `from_numpy`, or else bytes."""
        if dtype is None:
            dtype, first_shape = getattr(self, "_layout", ("uint8", None))
            shape = first_shape if shape is None else shape
        array = arrays.empty(*arrays.layout(self._nbytes, dtype, shape))
        _copy(array, self if array.nbytes == self._nbytes else self[: array.nbytes], None)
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
        view = self._view_type(self._token, self._offset + start, max(0, stop - start), self)
        view._is_borrowed = self._is_borrowed
        return view  # type: ignore[return-value]

    def __enter__(self: _Self) -> _Self:
        if not self._token:
            raise self._closed_error()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if _release(self._token):
            Guard.__exit__(self, kind, error, traceback)
        else:
            self._token = 0

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Wait up to `timeout` seconds for the work that uses it, then free it.

        If the wait fails, the memory stays allocated and is reported, until a later close succeeds.
        """
        if timeout is not release.CLOSE_SECONDS or _release(self._token):
            super().close(timeout)
        else:
            self._token = 0

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"at {self.ptr:#x}"
        return f"<{self._name} of {self._nbytes:,} bytes, {place}>"

    def _allocate(
        self, function: int, nbytes: int, policy: int, device: Where, refusal: int = 0
    ) -> None:
        """Check the arguments and acquire the memory, unless there has been a `refusal` already."""
        self._nbytes = nbytes = whole_number(nbytes, "A buffer's size in bytes")
        # The runtime refuses 0 bytes, and an empty buffer still needs an address.
        arguments = function, nbytes or 1, policy, current_scope.get()
        if refusal and loader.loaded():
            token = refusal
        elif device is None and loader.load():
            token = lib.ag_guard_acquire(*arguments)
        else:
            with on(device):
                if (token := lib.ag_guard_acquire(*arguments)) < 0:
                    self._refuse(token)  # While the thread is on the device that refused.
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

    def _copy_to_scattered(self, dst: Any, stream: Stream | None) -> None:
        if stream is not None or dst.nbytes != self._nbytes or isinstance(dst, memoryview):
            raise InputError(
                "The destination is not contiguous in C order, so it can be filled only whole, as "
                "a numpy array, and without a stream. Copy into np.ascontiguousarray(dst) instead."
            )
        dst[...] = self.to_numpy(dst.dtype, dst.shape)


class View(Buffer):
    """Memory that something else frees."""

    _is_borrowed = True
    _is_root = False
    """It came from `from_ptr`, so no other guard will wait for its work."""

    def __init__(self, token: int, offset: int, nbytes: int, owner: object) -> None:
        self._token, self._offset, self._nbytes, self._owner = token, offset, nbytes, owner

    __enter__ = Guard.__enter__

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        Guard.__exit__(self, kind, error, traceback)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        deadline = release.patience(timeout)
        if self._is_root:
            release.finish(waits.awaited(self._token), deadline)
        self.__del__()
        self._token, self._owner = 0, None

    def __del__(self) -> None:
        if self._is_root and lib:
            flags = lib.ag_guard_slot(self._token).flags
            if flags & lib.AG_BORROWED or not (
                flags & lib.AG_GUARDED or waits.awaited(self._token)
            ):
                marks.pop(self._token, None)
                lib.ag_guard_forget(self._token)

    @property
    def _name(self) -> str:
        return "DeviceBuffer" if self._on_device else "HostBuffer"


def _side(memory: Any) -> tuple[int, int, int]:
    """A token, an offset from its handle, and whether that is on a device."""
    if isinstance(memory, Buffer):
        return memory._open_token(), memory._offset, memory._on_device
    address, base = arrays.address_of(memory), memory
    while (inner := getattr(base, "base", None)) is not None:
        base = inner
    # A view of a HostBuffer marks the buffer, so that closing that waits.
    token = getattr(base, "pinned_token", 0)
    if token and (start := lib.ag_guard_handle(token)):
        return token, address - start, 0
    return 0, address, 0


def _copy(dst: Any, src: Any, stream: Stream | None) -> None:
    to, to_offset, to_device = _side(dst)
    source, offset, from_device = _side(src)
    nbytes = src.nbytes
    if nbytes > dst.nbytes:
        raise InputError(
            f"A copy of {nbytes:,} bytes does not fit in {dst.nbytes:,}. "
            "Slice the source, or use a larger destination."
        )
    if stream is not None and not (to_device or from_device):
        as_stream(stream).synchronize()  # PCIe cards refuse to queue a copy within the host.
        stream = None
    arguments = (to, to_offset, source, offset, nbytes, to_device | from_device << 1)
    _submit(lib.ag_guard_copy, arguments, [(to, dst), (source, src)], stream, "copy")


def _submit(
    operation: Any,
    arguments: tuple[int, ...],
    sides: list[tuple[int, Any]],
    stream: Stream | None,
    doing: str,
) -> None:
    """Run an operation after the work on its memory, or queue it and mark that memory."""
    if stream is None:
        for token, _ in sides:
            if token in marks:
                for work in waits.awaited(token):
                    work.synchronize(Deadline(None))
        status = operation(*arguments, 0)
    else:
        stream = as_stream(stream)
        work = stream._work
        work.limit_kept()
        with work.lock:
            for token, memory in sides:
                if token:
                    waits.mark(token, work, work.queued + 1)
                if not token or getattr(memory, "_is_borrowed", False):
                    work.keep_alive(memory, memory.nbytes)
            try:
                status = operation(*arguments, work.token)
            finally:
                work.queued += 1
    if status:
        raise failure(status, doing)
