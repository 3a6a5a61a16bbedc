"""Guards for devices and explicit contexts."""

from __future__ import annotations

import functools
import threading
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar

from acl_guard.arguments import as_seconds, whole_number
from acl_guard.guards import _devices, _lifetime, _reaper, _state
from acl_guard.guards._base import Guard, Request
from acl_guard.runtime import calls, contexts, ledger, loader, tokens
from acl_guard.runtime.chips import Limits
from acl_guard.runtime.contexts import Bound, ContextRef
from acl_guard.runtime.deadline import Deadline, for_close
from acl_guard.runtime.failures import ensure
from acl_guard.runtime.tables import FUNCTIONS, Flag

_Self = TypeVar("_Self", bound="_Place")
_LONGEST_WAIT_SECONDS = 2e6  # The runtime takes milliseconds, in 31 bits.


class MemoryInfo(NamedTuple):
    """A device's memory in bytes, over all its processes."""

    free: int
    total: int


class _Place(Guard):
    """Something that threads bind to. Leaving its block puts back the context there was before."""

    _is_place = True
    _context: ContextRef
    _earlier: dict[int, ContextRef | None]
    """By thread."""

    @property
    def index(self) -> int:
        """The device's index in this process."""
        return self._context.device

    def current(self: _Self) -> AbstractContextManager[_Self]:
        """Bind the calling thread to it for a block, as each new thread must before it allocates.

        >>> with device.current(), DeviceBuffer(64) as buffer: ...
        """
        return Bound(context_of(self), self)

    def __enter__(self: _Self) -> _Self:
        if (now := contexts.current()) != context_of(self):
            self._earlier[threading.get_ident()] = now
            self._context.make_current()
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            super().__exit__(*exc_info)
        finally:
            contexts.restore(self._earlier.pop(threading.get_ident(), None))

    def _release(self, timeout: float | None) -> None:
        """A thread that was bound to this goes back to what it had before."""
        deadline = for_close(timeout)
        after = contexts.current() if self._context.is_alive else None
        if after == self._context:
            after = self._earlier.get(threading.get_ident())
        try:
            self._tear_down(deadline)
        finally:
            contexts.restore(after)

    def _tear_down(self, deadline: Deadline) -> None:
        raise NotImplementedError


class Device(_Place):
    """An open device, bound to the calling thread. Several guards may have the same one.

    The last of them to close releases, as leaks, the guards that are still open there. It then
    resets the device, unless other code is using it or a numpy view is still alive.

    >>> with Device(0) as device:
    ...     print(device.memory_info().free)

    Args:
        index: The device's index, after `ASCEND_RT_VISIBLE_DEVICES` has renumbered them.
        busy_timeout: Just after a crash the driver may need a minute to free a device or its
            streams. They are retried for up to this many seconds, unless a living process is what
            holds them.

    Raises:
        AclError: There is no such device, or it stayed busy.
        MisuseError: This process was forked after its parent had opened a device.
    """

    def __init__(self, index: int = 0, busy_timeout: float | None = _devices.BUSY_SECONDS) -> None:
        index = whole_number(index, "A device's index", 2**31 - 1)
        seconds = as_seconds(busy_timeout)
        self._earlier = {threading.get_ident(): contexts.current()}
        self._stack, self._user = ledger.hold(tokens.stack()), object()
        self._binding: _devices.Binding | None = _devices.attach(index, self._user, seconds)
        """None once a close has succeeded."""
        self._context = self._binding.context
        self._token = self._context.default_stream

    @property
    def limits(self) -> Limits:
        """The chip, and how many streams, events and notifies all processes may have on it."""
        return loader.device_limits()

    def memory_info(self) -> MemoryInfo:
        """Free and total bytes, as the driver counts them."""
        with self.current():
            status, sizes = calls.memory_info()
            ensure(status, "read the device's memory")
        return MemoryInfo(*sizes)

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all work in the device's default context, and in each `Context` on it."""
        handles = filter(None, map(tokens.handle, _devices.contexts_on(self.index)))
        _synchronize([context_of(self), *map(contexts.of_handle, handles)], Deadline(timeout))

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Device {self.index}>"

    def _tear_down(self, deadline: Deadline) -> None:
        if self._binding:
            self._token = 0
            _devices.detach(self._binding, self._user, deadline)
            self._binding = None

    def _where_made(self) -> str:
        from acl_guard.report import holders

        return holders.where_called(self._stack)

    def _release_later(self) -> None:
        """Its thread may be relying on it, so it stays open until another `Device` closes it."""
        if self._binding:
            self._binding.users.pop(self._user, None)


class Context(_Place):
    """An explicit context, current inside its block. It has a default stream of its own.

    Closing it releases, as leaks, the guards that are still open in it.

    >>> with Device(0) as device, Context(device), Stream() as stream: ...

    Args:
        device: An open `Device` or its index. The default is the calling thread's device.
    """

    def __init__(self, device: Device | int | None = None) -> None:
        self._earlier = {threading.get_ident(): contexts.current()}
        with Bound(place := context_of(device)):
            self._acquire(FUNCTIONS["aclrtCreateContext"], place.device)
            self._context = contexts.required("create a context")
        _state.record_of(self._token).release = functools.partial(_end, self._token, self._context)
        self._context.make_current()

    @property
    def handle(self) -> int:
        """The `aclrtContext`."""
        return self._handle()

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all work in this context."""
        _synchronize([context_of(self)], Deadline(timeout))

    def _retry(self, status: int, request: Request) -> int:
        return retry_for_streams(status, request, "create a context")

    def _tear_down(self, deadline: Deadline) -> None:
        _reaper.drain()
        _lifetime.release(self._token, deadline)

    def _release_later(self) -> None:
        """While a thread or a guard is using it, it is left for its `Device` to close."""
        context = self._context
        if context.is_alive and (
            contexts.current() == context or _devices.guards_in(context, whole_device=False)
        ):
            tokens.flag(self._token, Flag.DROPPED, 0)
        else:
            super()._release_later()


Where = Device | Context | int | None
"""What a constructor takes as `device`. None is the calling thread's context."""


def context_of(device: _Place | int | None) -> ContextRef:
    """The context that a constructor's `device` stands for."""
    if isinstance(device, _Place):
        if device.closed:
            raise device._closed_error()
        return device._context
    if device is None:
        return contexts.required("use the current device")
    return _devices.default_context(whole_number(device, "device=, if not a Device or a Context,"))


def place_of(device: Where) -> int:
    """The same as a token for `Guard._acquire`, which takes 0 for the calling thread's."""
    return 0 if device is None else context_of(device).default_stream


def retry_for_streams(status: int, request: Request, doing: str) -> int:
    """A token for something that takes streams, which a dead process may still be holding."""
    index = tokens.slot(request[0]).device if request[0] else calls.current_device()
    return _devices.retry(functools.partial(tokens.acquire, *request), status, doing, index)


def _synchronize(contexts: list[ContextRef], deadline: Deadline) -> None:
    for context in contexts:
        for work in _devices.streams_of(context):
            work.synchronize(deadline)
        with Bound(context):  # For other code's streams. It covers only the current context.
            left = deadline.left(_LONGEST_WAIT_SECONDS)
            if left < _LONGEST_WAIT_SECONDS and calls.offers("aclrtSynchronizeDeviceWithTimeout"):
                status = calls.call("aclrtSynchronizeDeviceWithTimeout", max(1, int(left * 1000)))
            else:
                status = calls.call("aclrtSynchronizeDevice")
            ensure(status, f"finish the work on device {context.device}")


def _end(token: int, context: ContextRef, deadline: Deadline) -> None:
    steps = _devices.Teardown(deadline)
    if not context.is_alive or steps.empty(context, whole_device=False):
        steps.attempt(_lifetime.destroy, token, deadline)
    steps.conclude("Context")
