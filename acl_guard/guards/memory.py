"""Guards for device memory and pinned host memory."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

from acl_guard import arrays
from acl_guard.arguments import as_handle, whole_number
from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import _copies, _lifetime, _reaper, _state
from acl_guard.guards._base import Guard, Request
from acl_guard.guards._streams import StreamLike, open_work_of, work_of
from acl_guard.guards.device import Where, place_of
from acl_guard.runtime import loader, tokens
from acl_guard.runtime.deadline import Deadline, for_close
from acl_guard.runtime.failures import failure, token_or_raise
from acl_guard.runtime.tables import FUNCTIONS, ROWS, Flag
from acl_guard.units import format_size

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Self = TypeVar("_Self", bound="Buffer")
_SIZE = "A buffer's size in bytes"
_POLICY_NAMES = (
    *("huge_first", "huge_only", "normal_only"),
    *("huge_first_p2p", "huge_only_p2p", "normal_only_p2p", "huge1g_only", "huge1g_only_p2p"),
)
_POLICIES = {name: number for number, name in enumerate(_POLICY_NAMES)}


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
        ptr, nbytes = as_handle(ptr, "A pointer"), whole_number(nbytes, _SIZE)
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


class DeviceBuffer(Buffer):
    """Device memory, not initialised. Closing waits for the work that is known to use it.

    >>> with DeviceBuffer(4096) as weights:
    ...     weights.copy_from(array, stream)

    Args:
        nbytes: The size, which may be 0.
        policy: An `aclrtMemMallocPolicy`, by number or by name, such as "normal_only".
        device: Where to allocate. The default is the calling thread's context.

    Raises:
        OutOfMemoryError: The device has too little left. The error names the holders.
    """

    __slots__ = ()
    _acquirer, _on_device = FUNCTIONS["aclrtMalloc"], _copies.ON_DEVICE

    def __init__(self, nbytes: int, policy: int | str = 0, device: Where = None) -> None:
        number = _POLICIES.get(policy) if type(policy) is str else None
        number = _policy_number(policy) if number is None else number
        place = 0 if device is None else place_of(device)
        self._acquire(self._acquirer, whole_number(nbytes, _SIZE), number, place)

    @classmethod
    def from_numpy(
        cls, array: Any, stream: StreamLike | None = None, *, device: Where = None
    ) -> DeviceBuffer:
        """A new buffer with a copy of the array, in C order. `to_numpy()` gives the array back."""
        array = arrays.as_array(array)
        buffer = cls(array.nbytes, device=device)
        try:
            buffer.copy_from(array, stream)
        except BaseException as error:
            buffer.__exit__(type(error), error, None)
            raise
        if not isinstance(array, memoryview):
            buffer._layout = array.dtype, array.shape
        return buffer

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise InputTypeError("The host cannot read device memory. Copy it with to_numpy().")


class HostBuffer(Buffer):
    """Pinned host memory, not initialised, which copies can use asynchronously.

    >>> with HostBuffer(4096) as host:
    ...     host.array(np.float32)[:] = 1.0

    Args:
        nbytes: The size, which may be 0.
        device: The device whose closing also closes this. The default is the calling thread's.
    """

    __slots__ = ()
    _acquirer, _on_device = FUNCTIONS["aclrtMallocHost"], _copies.ON_HOST

    def __init__(self, nbytes: int, device: Where = None) -> None:
        self._acquire(self._acquirer, whole_number(nbytes, _SIZE), 0, place_of(device))

    def array(self, dtype: DTypeLike = "uint8", shape: arrays.Shape = None) -> NDArray[Any]:
        """The memory as a numpy array, without a copy and without waiting for queued work.

        While the array or any view of it lives, closing the buffer or its device is put off.
        `np.asarray(buffer)` is the same as `buffer.array()`.
        """
        import numpy as np

        dtype, shape = arrays.layout(self._nbytes, dtype, shape)
        token, *_, borrowed = self._as_side()
        # The view is noted before `ptr` is read, which fails once a close has begun.
        view = _View(token, borrowed or self._owner or self)
        window = arrays.Window(token, self.ptr, self._nbytes, view)
        return np.ndarray(shape, dtype, np.asarray(window))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.array().astype(dtype or "uint8", copy=bool(copy))


class _View:
    """Lives as long as one array and its views. The last to end finishes a close that waited."""

    def __init__(self, token: int, owner: object) -> None:
        self._token, self._owner, self._views = token, owner, _state.record_of(token).views
        self._views.add(weakref.ref(self, self._views.discard))  # Even if Ctrl-C ends `__del__`.

    def __del__(self) -> None:
        self._views.discard(weakref.ref(self))
        is_last = not (self._views or sys.is_finalizing())
        if is_last and tokens.slot(self._token).flags & Flag.VIEWED:
            _reaper.release_later(self._token)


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


def _policy_number(policy: int | str) -> int:
    if not isinstance(policy, str):
        return whole_number(policy, "A policy, if it is not a name,", len(_POLICIES) - 1)
    name = policy.lower().removeprefix("acl_mem_malloc_")
    if name not in _POLICIES:
        raise InputError(f"There is no policy {policy!r}. Choose from {', '.join(_POLICIES)}.")
    return _POLICIES[name]
