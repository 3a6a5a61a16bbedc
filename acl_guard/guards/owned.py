"""Ways to port a pyACL program one line at a time."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from acl_guard.errors import InputTypeError
from acl_guard.guards import contexts, release, waits
from acl_guard.guards.base import Guard, token_or_raise
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.failures import runtime_failure
from acl_guard.guards.waits import Deadline
from acl_guard.runtime import calls, core, loader
from acl_guard.runtime.core import lib
from acl_guard.scopes.blocks import current_scope

_Handle = TypeVar("_Handle")
_LEAST_CODE = 100000


class Owned(Guard, Generic[_Handle]):
    """Guards any other handle, such as a pyACL model: `Owned(model_id, acl.mdl.unload)`.

    Closing calls `release(handle)` once, under the context that is current now, and raises
    `AclError` if that returns one of ACL's error codes. A closing `Device` does this before it
    frees memory and streams.
    """

    __slots__ = ("_value",)

    def __init__(self, handle: _Handle, release: Callable[[_Handle], object]) -> None:
        if not callable(release):
            raise InputTypeError(
                f"Owned needs a function that releases the handle, not {release!r}."
            )
        loader.watch()
        number = getattr(handle, "value", handle)
        is_number = isinstance(number, (int, numbers.Integral)) and 0 <= int(number) < 2**64
        number = int(number) if is_number else 2**64 - 1  # type: ignore[arg-type]
        has_runtime = loader.loaded() or core.provider("aclrtGetCurrentContext")
        context = contexts.current() if has_runtime else None
        self._value = handle
        # A model's id is a small number, which could be anything else's as well.
        kind = core.KINDS["model"] if "unload" in getattr(release, "__name__", "").lower() else 0
        token = lib.ag_guard_own(kind, number, current_scope.get())
        self._token = token_or_raise(token, "own a handle")
        _register(self._token, [functools.partial(release, handle)], context)

    @property
    def handle(self) -> _Handle:
        """What it guards."""
        if self.closed:
            raise self._closed_error()
        return self._value

    @property
    def closed(self) -> bool:
        """Whether it was closed, or other code has released its handle or reset its device."""
        slot = lib.ag_guard_slot(self._token)
        return bool(slot.flags & (lib.AG_GUARDED | lib.AG_CLOSING) != lib.AG_GUARDED)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Owned {self._value!r}>"


def _register(token: int, once: list[Callable[[], object]], context: ContextRef | None) -> None:
    def call_release(deadline: Deadline) -> None:
        if not (once and release.start_closing(token, deadline)):
            return
        release.finish(waits.awaited(token), deadline)  # Queued through `from_ptr`.
        try:
            give_back = once.pop()
        except IndexError:  # Another thread has.
            return
        try:
            with context.bound() if context and context.is_alive else contextlib.nullcontext():
                result = give_back()
                if type(result) is int and result >= _LEAST_CODE:
                    raise runtime_failure(
                        result, "release an owned handle", calls.failed_function()
                    )
        finally:
            lib.ag_guard_forget(token)

    release.custom[token] = call_release


def check(result: Any) -> Any:
    """Unpack what a pyACL call returned, or raise `AclError` if its code, which is last, is not 0.

    Gives None for a bare code, the value for `(value, code)`, and else a tuple of the values.
    """
    *values, code = result if isinstance(result, tuple) and result else (result,)
    if not isinstance(code, int) or isinstance(code, bool):
        raise InputTypeError(
            f"check takes a pyACL code, or a tuple that ends in one, not {result!r}."
        )
    if code:
        loader.watch()
        raise runtime_failure(code, "complete an ACL call", calls.failed_function())
    return tuple(values) if len(values) > 1 else values[0] if values else None
