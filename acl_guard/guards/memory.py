"""Guards for device memory and pinned host memory."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from acl_guard.errors import InputError
from acl_guard.guards import arrays, release
from acl_guard.guards.base import token_or_raise, whole_number
from acl_guard.guards.buffer import Buffer, View
from acl_guard.guards.device import Where, on
from acl_guard.guards.scopes import current_scope
from acl_guard.guards.stream import Stream
from acl_guard.runtime import loader
from acl_guard.runtime.core import FUNCTIONS, lib
from acl_guard.units import format_size

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_POLICIES = (
    *("huge_first", "huge_only", "normal_only"),
    *("huge_first_p2p", "huge_only_p2p", "normal_only_p2p", "huge1g_only", "huge1g_only_p2p"),
)
_SIZE = "A buffer's size in bytes"
_MALLOC_HOST = FUNCTIONS["aclrtMallocHost"]
_scope = current_scope.get


def _first_malloc(nbytes: int, policy: int, scope: int) -> int:
    """Loads the runtime, and then steps aside so that no later call pays for the check."""
    global _malloc
    loader.load()
    _malloc = lib.ag_guard_malloc
    return int(_malloc(nbytes, policy, scope))


_malloc = _first_malloc


class DeviceBuffer(Buffer):
    """`nbytes` of device memory, not initialised.

    `policy` is an `aclrtMemMallocPolicy`, by number or by name, such as "normal_only".
    """

    __slots__ = ()
    _kind = "device_memory"
    _on_device = 1

    def __init__(self, nbytes: int, policy: int | str = 0, device: Where = None) -> None:
        # The usual call is checked by cffi's own conversion, which costs nothing more.
        if type(nbytes) is int and device is None and not policy:
            try:
                token = _malloc(nbytes, 0, _scope())
            except OverflowError:
                token = 0
            if token > 0:
                self._token = token
                self._nbytes = nbytes
                return
            self._nbytes = whole_number(nbytes, _SIZE)
            token_or_raise(token, f"allocate {format_size(nbytes)} of device memory")
        self._nbytes = whole_number(nbytes, _SIZE)
        with on(device):
            token = _malloc(self._nbytes, _policy_number(policy), _scope())
            doing = f"allocate {format_size(self._nbytes)} of device memory"
            self._token = token_or_raise(token, doing)

    @classmethod
    def from_numpy(
        cls, array: Any, stream: Stream | None = None, *, device: Where = None
    ) -> DeviceBuffer:
        """A new buffer with a copy of the array, in C order. `to_numpy()` gives the array back."""
        array = arrays.as_array(array)
        buffer = cls(array.nbytes, device=device)
        try:
            buffer.copy_from(array, stream)
        except BaseException:
            buffer.close()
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
        self._nbytes = nbytes = whole_number(nbytes, _SIZE)
        if device is None and loader.load():
            token = lib.ag_guard_acquire(_MALLOC_HOST, nbytes or 1, 0, _scope())
        else:
            with on(device):
                token = lib.ag_guard_acquire(_MALLOC_HOST, nbytes or 1, 0, _scope())
        if token < 0:
            token_or_raise(token, f"allocate {format_size(nbytes)} of pinned host memory")
        self._token = token

    def array(self, dtype: DTypeLike = "uint8", shape: arrays.Shape = None) -> NDArray[Any]:
        """The memory as a numpy array, without a copy and without waiting for queued work.

        While the array or any view of it lives, closing the buffer or its device is put off.
        """
        import numpy as np

        dtype, shape = arrays.layout(self._nbytes, dtype, shape)
        token = self._open_token()
        viewer = release.viewers.setdefault(token, _Viewer(token))
        lib.ag_guard_flag(token, lib.AG_MARKED, 0)
        return np.ndarray(shape, dtype, np.asarray(_Window(self, viewer)))


class _Viewer:
    """Lives as long as any array over one allocation. Its end finishes a close that waited."""

    def __init__(self, token: int) -> None:
        self._token = token

    def __del__(self) -> None:
        if lib and lib.ag_guard_slot(self._token).flags & lib.AG_VIEWED:
            release.release_later(functools.partial(release.release, self._token))


class _Window:
    """The base of the arrays over a buffer or a slice of one."""

    def __init__(self, buffer: HostBuffer, viewer: object) -> None:
        self.pinned_token = buffer._token
        self._keeps = buffer, viewer
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (buffer.nbytes,),
            "data": (buffer.ptr, False),
        }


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
