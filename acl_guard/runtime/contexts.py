"""The runtime's contexts, whoever made them, held in a way that cannot go stale."""

from __future__ import annotations

import functools
from typing import Generic, NamedTuple, TypeVar

from acl_guard.runtime import calls, loader, tokens
from acl_guard.runtime.failures import ensure, failure, token_or_raise
from acl_guard.runtime.tables import KINDS, Code, Status

_Value = TypeVar("_Value")
_STREAM = KINDS["stream"]
_BINDING = "bind this thread to a device"


class ContextRef(NamedTuple):
    """One life of a context. A default context has the same handle in its next."""

    handle: int
    default_stream: int
    """A token, which goes stale when the context ends."""
    device: int

    @property
    def is_alive(self) -> bool:
        """Whether the handle is still safe to give to the runtime."""
        return bool(tokens.handle(self.default_stream))

    def make_current(self) -> None:
        """Bind the calling thread to it."""
        ensure(tokens.enter(self.default_stream), _BINDING)


class Bound(Generic[_Value]):
    """A block in which the calling thread is bound to a context. `with` gives `value`."""

    def __init__(self, context: ContextRef, value: _Value | None = None) -> None:
        self._context, self._value = context, value

    def __enter__(self) -> _Value:
        self._earlier = current()
        if self._earlier != self._context:
            self._context.make_current()
        return self._value  # type: ignore[return-value]

    def __exit__(self, *exc_info: object) -> None:
        restore(self._earlier)


def current() -> ContextRef | None:
    """The calling thread's context."""
    loader.load()
    token = tokens.borrow(_STREAM, 0)
    return None if -token == Code.NO_CONTEXT else _of_default_stream(token)


def required(doing: str) -> ContextRef:
    """The calling thread's context, which it must have."""
    if context := current():
        return context
    raise failure(Code.NO_CONTEXT, doing, "aclrtGetCurrentContext")


def of_handle(handle: int) -> ContextRef:
    """The context with this handle, which the ledger holds to be alive."""
    earlier = current()
    if earlier and earlier.handle == handle:
        return earlier
    ensure(calls.call("aclrtSetCurrentContext", handle), _BINDING)
    try:
        return required(_BINDING)
    finally:
        restore(earlier)


def restore(context: ContextRef | None) -> None:
    """Put back a thread's earlier context, if it had one and that is still alive."""
    if context and (status := tokens.enter(context.default_stream)) and status != Status.CLOSED:
        raise failure(status, _BINDING)


@functools.lru_cache(maxsize=256)
def _of_default_stream(token: int) -> ContextRef:
    slot = tokens.slot(token_or_raise(token, "find this thread's context"))
    return ContextRef(slot.context, token, slot.device)
