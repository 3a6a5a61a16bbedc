"""Guards for device memory and pinned host memory."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from acl_guard import arrays
from acl_guard.arguments import whole_number
from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import _reaper, _state
from acl_guard.guards._buffer import SIZE, Buffer
from acl_guard.guards._copies import ON_DEVICE, ON_HOST
from acl_guard.guards._streams import StreamLike
from acl_guard.guards.device import Where, place_of
from acl_guard.runtime import tokens
from acl_guard.runtime.tables import FUNCTIONS, Flag

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_POLICY_NAMES = (
    *("huge_first", "huge_only", "normal_only"),
    *("huge_first_p2p", "huge_only_p2p", "normal_only_p2p", "huge1g_only", "huge1g_only_p2p"),
)
_POLICIES = {name: number for number, name in enumerate(_POLICY_NAMES)}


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
    _acquirer, _on_device = FUNCTIONS["aclrtMalloc"], ON_DEVICE

    def __init__(self, nbytes: int, policy: int | str = 0, device: Where = None) -> None:
        number = _POLICIES.get(policy) if type(policy) is str else None
        number = _policy_number(policy) if number is None else number
        place = 0 if device is None else place_of(device)
        self._acquire(self._acquirer, whole_number(nbytes, SIZE), number, place)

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
    _acquirer, _on_device = FUNCTIONS["aclrtMallocHost"], ON_HOST

    def __init__(self, nbytes: int, device: Where = None) -> None:
        self._acquire(self._acquirer, whole_number(nbytes, SIZE), 0, place_of(device))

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


def _policy_number(policy: int | str) -> int:
    if not isinstance(policy, str):
        return whole_number(policy, "A policy, if it is not a name,", len(_POLICIES) - 1)
    name = policy.lower().removeprefix("acl_mem_malloc_")
    if name not in _POLICIES:
        raise InputError(f"There is no policy {policy!r}. Choose from {', '.join(_POLICIES)}.")
    return _POLICIES[name]
