"""Guards for device memory and pinned host memory."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from acl_guard.errors import InputError
from acl_guard.guards import arrays, release
from acl_guard.guards.base import whole_number
from acl_guard.guards.buffer import Buffer, View
from acl_guard.guards.device import Where
from acl_guard.guards.stream import Stream
from acl_guard.runtime import loader
from acl_guard.runtime.core import FUNCTIONS, lib
from acl_guard.scopes.blocks import current_scope

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_POLICIES = (
    *("huge_first", "huge_only", "normal_only"),
    *("huge_first_p2p", "huge_only_p2p", "normal_only_p2p", "huge1g_only", "huge1g_only_p2p"),
)
_DEFAULT_POLICY = 0
_MALLOC = FUNCTIONS["aclrtMalloc"]
_MALLOC_HOST = FUNCTIONS["aclrtMallocHost"]
_NOT_TRIED = -lib.AG_MISSING
"""As when no runtime is loaded yet."""
_scope = current_scope.get
_malloc = lib.ag_guard_malloc
_acquire = lib.ag_guard_acquire


class DeviceBuffer(Buffer):
    """`nbytes` of device memory, not initialised.

    `policy` is an `aclrtMemMallocPolicy`, by number or by name, such as "normal_only".
    """

    __slots__ = ()
    _kind = "device_memory"
    _on_device = 1

    def __init__(
        self, nbytes: int, policy: int | str = _DEFAULT_POLICY, device: Where = None
    ) -> None:
        if type(nbytes) is int and device is None and policy is _DEFAULT_POLICY:
            try:
                scope = _scope()
                token = _acquire(_MALLOC, nbytes or 1, 0, scope) if scope else _malloc(nbytes)
            except OverflowError:
                token = _NOT_TRIED
            if token > 0:
                self._token = token
                self._nbytes = nbytes
                return
            if token != _NOT_TRIED:
                self._nbytes = whole_number(nbytes, "A buffer's size in bytes")
                loader.load()
                self._refuse(token)
        self._allocate(_MALLOC, nbytes, _policy_number(policy), device)

    @classmethod
    def from_numpy(
        cls, array: Any, stream: Stream | None = None, *, device: Where = None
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


class HostBuffer(Buffer):
    """`nbytes` of pinned host memory, not initialised, which copies can use asynchronously."""

    __slots__ = ()
    _kind = "host_memory"
    _on_device = 0

    def __init__(self, nbytes: int, device: Where = None) -> None:
        self._allocate(_MALLOC_HOST, nbytes, 0, device)

    def array(self, dtype: DTypeLike = "uint8", shape: arrays.Shape = None) -> NDArray[Any]:
        """The memory as a numpy array, without a copy and without waiting for queued work.

        While the array or any view of it lives, closing the buffer or its device is put off.
        """
        import numpy as np

        dtype, shape = arrays.layout(self._nbytes, dtype, shape)
        token = self._open_token()
        viewer = release.viewers.get(token) or release.viewers.setdefault(token, _Viewer(token))
        lib.ag_guard_flag(token, lib.AG_MARKED, 0)
        window = arrays.Window(token, self.ptr, self._nbytes, (self._whole, self._loan, viewer))
        return np.ndarray(shape, dtype, np.asarray(window))


class _Viewer:
    """Lives as long as any array over one allocation. Its end finishes a close that waited."""

    def __init__(self, token: int) -> None:
        self._token = token

    def __del__(self) -> None:
        if lib and lib.ag_guard_slot(self._token).flags & lib.AG_VIEWED:
            # Weak references outlive this call, and the release must not find a view through one.
            release.viewers.pop(self._token, None)
            release.release_later(functools.partial(release.release, self._token))


class _DeviceView(View, DeviceBuffer):
    pass


class _HostView(View, HostBuffer):
    pass


DeviceBuffer._view_type = _DeviceView
HostBuffer._view_type = _HostView


def _policy_number(policy: int | str) -> int:
    if not isinstance(policy, str):
        return whole_number(policy, "A policy, if it is not a name,", len(_POLICIES) - 1)
    name = policy.lower().removeprefix("acl_mem_malloc_")
    if name not in _POLICIES:
        raise InputError(f"There is no policy {policy!r}. Choose from {', '.join(_POLICIES)}.")
    return _POLICIES.index(name)
