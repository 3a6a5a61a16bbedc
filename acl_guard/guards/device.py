"""Guards for devices and explicit contexts."""

from __future__ import annotations

import contextlib
import functools
import threading
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar

from acl_guard.errors import InputError
from acl_guard.guards import bindings, contexts, release, teardown
from acl_guard.guards.base import Closing, Guard, whole_number
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.failures import NO_CONTEXT, ensure
from acl_guard.guards.waits import Deadline, checked_seconds
from acl_guard.runtime import calls, loader
from acl_guard.runtime.chips import Limits
from acl_guard.runtime.core import FUNCTIONS, ffi, lib
from acl_guard.scopes.blocks import current_scope

_Self = TypeVar("_Self", bound="_Place")
_HBM = 1
_WHERE_IT_IS = contextlib.nullcontext()
_DEFAULT_BUSY_TIMEOUT = 60


class MemoryInfo(NamedTuple):
    """A device's memory in bytes, over all its processes."""

    free: int
    total: int


class _Place(Closing):
    """Something that threads bind to. Leaving its block puts back the context there was before."""

    __slots__ = ()
    _context: ContextRef
    _earlier: dict[int, ContextRef | None]
    """By thread."""

    @property
    def index(self) -> int:
        """The device's index in this process."""
        return self._context.device

    def current(self: _Self) -> AbstractContextManager[_Self]:
        """Bind the calling thread to it for a block."""
        if self.closed:
            raise self._closed_error()
        return contexts.Bound(self._context, self)

    def __enter__(self: _Self) -> _Self:
        if self.closed:
            raise self._closed_error()
        if (now := contexts.current()) != self._context:
            self._earlier[threading.get_ident()] = now
            self._context.make_current()
        return self

    def __exit__(self, *exc_info: object) -> None:
        try:
            super().__exit__(*exc_info)  # type: ignore[arg-type]
        finally:
            contexts.restore(self._earlier.pop(threading.get_ident(), None))

    def _next_context(self) -> ContextRef | None:
        """What the thread should be bound to after a close: what it had before, if it has this."""
        if not self._context.is_alive:
            return None
        now = contexts.current()
        return self._earlier.get(threading.get_ident()) if now == self._context else now

    def _synchronize(self, places: list[ContextRef], timeout: float | None) -> None:
        deadline = Deadline(timeout)
        if self.closed:
            raise self._closed_error()
        for context in places:
            for work in teardown.streams_of(context):
                work.synchronize(deadline)
            with context.bound():  # For other code's streams. It covers only the current context.
                status = lib.AG_MISSING
                if timeout is not None:
                    milliseconds = max(1, int(deadline.left(2e6) * 1000))
                    status = calls.call("aclrtSynchronizeDeviceWithTimeout", milliseconds)
                if status == lib.AG_MISSING:
                    status = calls.call("aclrtSynchronizeDevice")
                ensure(status, f"finish the work on device {self.index}")


class Device(_Place):
    """An open device, bound to the calling thread. Several guards may have the same one.

    Just after a crash the driver may need a minute to free a device or its streams. They are
    retried for up to `busy_timeout` seconds, unless a living process is what holds them.
    """

    __slots__ = ("_binding", "_context", "_earlier", "_user")

    def __init__(self, index: int = 0, busy_timeout: float | None = _DEFAULT_BUSY_TIMEOUT) -> None:
        index = whole_number(index, "A device's index", 2**31 - 1)
        seconds = checked_seconds(busy_timeout)
        self._earlier = {threading.get_ident(): contexts.current()}
        self._user: object = object()
        """None once a close has succeeded."""
        self._binding = bindings.attach(index, self._user, seconds)
        self._context = self._binding.context

    @property
    def closed(self) -> bool:
        """Whether it was closed, or other code has reset the device."""
        return not (self._user in self._binding.users and self._context.is_alive)

    @property
    def limits(self) -> Limits:
        """The chip, and how many streams, events and notifies all processes may have on it."""
        return loader.device_limits()

    def memory_info(self) -> MemoryInfo:
        """Free and total bytes, as the driver counts them."""
        free, total = ffi.new("size_t *"), ffi.new("size_t *")
        with self.current():
            ensure(calls.call("aclrtGetMemInfo", _HBM, free, total), "read the device's memory")
        return MemoryInfo(free[0], total[0])

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all work in the device's default context, and in each `Context` on it."""
        children = (lib.ag_guard_handle(token) for token in bindings.contexts_on(self.index).copy())
        places = [self._context, *map(contexts.of_handle, filter(None, children))]
        self._synchronize(places, timeout)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Close it. The last guard of a device releases, as leaks, the guards still open there.

        It then resets the device, unless other code is using it or a numpy view is still alive.
        """
        deadline = release.patience(timeout)
        if self._user is None:
            return
        after = self._next_context()
        try:
            bindings.detach(self._binding, self._user, deadline)
        finally:
            contexts.restore(after)
        self._user = None

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Device {self.index}>"


class Context(_Place, Guard):
    """An explicit context on a device, current inside its block.

    Closing it releases, as leaks, the guards still open in it.
    """

    __slots__ = ("_context", "_earlier")

    def __init__(self, device: Device | int | None = None) -> None:
        self._earlier = {threading.get_ident(): contexts.current()}
        with on(device):
            index = contexts.required("create a context").device
            self._token = acquire_patiently("aclrtCreateContext", index, "create a context")
            self._context = contexts.required("create a context")
        children = bindings.contexts_on(index)
        children.append(self._token)
        release.custom[self._token] = functools.partial(_end, self._token, self._context, children)
        self._context.make_current()

    @property
    def handle(self) -> int:
        """The `aclrtContext`."""
        return self._handle()

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all work in this context."""
        self._synchronize([self._context], timeout)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Release the guards still open in it, then destroy it."""
        if self._token:
            release.drain()
            after = self._next_context()
            try:
                super().close(timeout)
            finally:
                contexts.restore(after)

    def _release_later(self) -> None:
        """While a thread or a guard is using it, it is left for its `Device` to close."""
        context = self._context
        if not context.is_alive or not (
            contexts.current() == context or teardown.has_guards(context)
        ):
            super()._release_later()


def _end(token: int, context: ContextRef, siblings: list[int], deadline: Deadline) -> None:
    steps = teardown.Teardown(deadline)
    if not context.is_alive or steps.empty(context, whole_device=False):
        steps.attempt(release.destroy, token, deadline)
    if not lib.ag_guard_slot(token).serial:
        with contextlib.suppress(ValueError):
            siblings.remove(token)
    steps.conclude("Context")


Where = Device | Context | int | None
"""What a constructor takes as `device`."""


def on(device: Where) -> AbstractContextManager[object]:
    """Bind the calling thread to where a constructor was asked to make its handle."""
    loader.load()
    return _WHERE_IT_IS if device is None else context_of(device).bound()


def context_of(device: Device | Context | int) -> ContextRef:
    """The context that a constructor's `device` stands for."""
    if isinstance(device, _Place):
        if device.closed:
            raise device._closed_error()
        return device._context
    index = whole_number(device, "device=, if it is not a Device or a Context,")
    if binding := bindings.find(index):
        return binding.context
    loader.load()
    states = lib.ag_own_header().devices
    if index >= len(states) or not (states[index].set_count and states[index].default_context):
        raise InputError(f"Device {index} is not open. Open it first, with `Device({index})`.")
    return contexts.of_handle(states[index].default_context)


def acquire_patiently(function: str, argument: int, doing: str) -> int:
    """A token for something that takes streams, which a dead process may still be holding."""
    acquire = functools.partial(
        lib.ag_guard_acquire, FUNCTIONS[function], argument, 0, current_scope.get()
    )
    result: int = acquire()
    if result < 0:
        from acl_guard.guards import holders

        index = (calls.ask("aclrtGetDevice", "int32_t") or 0) if result != -NO_CONTEXT else 0
        timeouts = list(binding.users.values()) if (binding := bindings.find(index)) else []
        seconds = timeouts[-1] if timeouts else _DEFAULT_BUSY_TIMEOUT
        result = holders.retry(acquire, -result, doing, index, seconds)
    return result
