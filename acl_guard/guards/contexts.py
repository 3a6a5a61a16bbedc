"""The runtime's contexts, whoever made them, held in a way that cannot go stale."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from acl_guard.guards.base import token_or_raise
from acl_guard.guards.failures import NO_CONTEXT, ensure, failure
from acl_guard.runtime import calls, loader
from acl_guard.runtime.core import KINDS, lib


class ContextRef(NamedTuple):
    """One life of a context. A default context has the same handle in its next."""

    handle: int
    default_stream: int
    """A token, which goes stale when the context ends."""
    device: int

    @property
    def is_alive(self) -> bool:
        """Whether the handle is still safe to give to the runtime."""
        return bool(lib.ag_guard_handle(self.default_stream))

    def make_current(self) -> None:
        """Bind the calling thread to it."""
        if not self.is_alive:
            raise failure(lib.AG_CLOSED, "bind this thread to a device")
        if calls.current_context() != self.handle:
            ensure(
                calls.call("aclrtSetCurrentContext", self.handle), "bind this thread to a device"
            )

    @contextlib.contextmanager
    def bound(self) -> Iterator[None]:
        """Bind the calling thread to it for a block."""
        earlier = current()
        self.make_current()
        try:
            yield
        finally:
            restore(earlier)


def current() -> ContextRef | None:
    """The calling thread's context."""
    loader.load()
    token = lib.ag_guard_borrow(KINDS["stream"], 0)
    if token == -NO_CONTEXT:
        calls.ask_text("aclGetRecentErrMsg")  # Or it would be attached to some later error.
        return None
    slot = lib.ag_guard_slot(token_or_raise(token, "find this thread's context"))
    return ContextRef(slot.context, token, slot.device)


def required(doing: str) -> ContextRef:
    """The calling thread's context, which it must have."""
    if context := current():
        return context
    raise failure(NO_CONTEXT, doing, "aclrtGetCurrentContext")


def of_handle(handle: int) -> ContextRef:
    """The context with this handle, which the ledger holds to be alive."""
    earlier = current()
    if earlier and earlier.handle == handle:
        return earlier
    ensure(calls.call("aclrtSetCurrentContext", handle), "bind this thread to a device")
    try:
        return required("bind this thread to a device")
    finally:
        restore(earlier)


def restore(context: ContextRef | None) -> None:
    """Put back a thread's earlier context, if it had one and that is still alive."""
    if context and context.is_alive:
        context.make_current()
