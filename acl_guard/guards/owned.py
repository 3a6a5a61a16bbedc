"""Ways to port a pyACL program one line at a time."""

from __future__ import annotations

import contextlib
import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards import _lifetime, _state
from acl_guard.guards._base import Guard
from acl_guard.guards._streams import StreamLike, open_work_of
from acl_guard.runtime import calls, contexts, loader, tokens
from acl_guard.runtime.contexts import Bound, ContextRef
from acl_guard.runtime.deadline import Deadline
from acl_guard.runtime.failures import from_code, token_or_raise
from acl_guard.runtime.tables import KINDS, Flag

_Handle = TypeVar("_Handle")
_LEAST_CODE = 100000
_NO_HANDLE = 2**64 - 1


class Owned(Guard, Generic[_Handle]):
    """Guards any other handle. A closing `Device` releases these before memory and streams.

    >>> with Owned(check(acl.mdl.load_from_file(path)), acl.mdl.unload, kind="model") as model:
    ...     acl.mdl.execute(model.handle, inputs, outputs)

    Args:
        handle: Anything. If acl_guard saw it acquired, it is reported once, as what it is, and is
            not released again after other code or a reset has ended it.
        release: Closing calls `release(handle)` once, under the context that is current now, and
            raises `AclError` if that returns a negative number or one of ACL's error codes.
        kind: The kind of handle, as `acl-guard info` lists them. An address is known without it.
            A model's id could be any small number, so it needs `kind="model"` unless `release` is
            pyACL's own `acl.mdl.unload`.
    """

    def __init__(
        self, handle: _Handle, release: Callable[[_Handle], object], kind: str | None = None
    ) -> None:
        if not callable(release):
            raise InputTypeError(
                f"Owned needs a function that releases the handle, not {release!r}."
            )
        pyacl_models = getattr(sys.modules.get("acl"), "mdl", None)
        if kind is None and release is getattr(pyacl_models, "unload", None):
            kind = "model"
        if kind is not None and not (isinstance(kind, str) and kind in KINDS):
            raise InputError(f"There is no kind {kind!r}. Choose from {', '.join(KINDS)}.")
        loader.watch()
        number = getattr(handle, "value", handle)
        is_number = isinstance(number, (int, numbers.Integral)) and 0 <= int(number) < _NO_HANDLE
        context = contexts.current() if calls.offers("aclrtGetCurrentContext") else None
        self._value = handle
        word = int(number) if is_number else _NO_HANDLE  # type: ignore[arg-type]
        token = tokens.own(KINDS.get(kind or "", 0), word, tokens.current_scope.get())
        self._token = token_or_raise(token, "own a handle")
        once = [functools.partial(release, handle)]
        _state.record_of(token).release = functools.partial(_release_once, token, once, context)

    @property
    def handle(self) -> _Handle:
        """What it guards."""
        if self.closed:
            raise self._closed_error()
        return self._value

    @property
    def closed(self) -> bool:
        """Whether it was closed, or other code has released its handle or reset its device."""
        return tokens.slot(self._token).flags & (Flag.GUARDED | Flag.CLOSING) != Flag.GUARDED

    def record_stream(self, stream: StreamLike) -> None:
        """Say that work on `stream` uses the handle, so that closing waits for that stream."""
        work = open_work_of(stream)
        if token := self._token:
            _state.add_stream(token, work, is_recorded=True)
        if self.closed:  # Afterwards, as a close on another thread may have missed it.
            raise self._closed_error()

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Owned {self._value!r}>"

    def _release(self, timeout: float | None) -> None:
        if tokens.slot(self._token).flags & Flag.GUARDED:  # Or it is the program's again.
            super()._release(timeout)


def _release_once(
    token: int, once: list[Any], context: ContextRef | None, deadline: Deadline
) -> None:
    if not (once and _lifetime.stop_use(token, deadline)):
        return
    _lifetime.finish(_state.awaited(token), deadline)
    try:
        release = once.pop()
    except IndexError:  # Another thread has.
        return
    try:
        with contextlib.ExitStack() as block:
            if context and context.is_alive:
                block.enter_context(Bound(context))
            result = release()
            if type(result) is int and not 0 <= result < _LEAST_CODE and not _is_address(result):
                raise from_code(result, "release an owned handle")
    finally:
        tokens.forget(token)


def check(result: Any) -> Any:
    """Unpack what a pyACL call returned, or raise `AclError` if its code, which is last, is not 0.

    >>> stream = check(acl.rt.create_stream())

    Returns:
        None for a bare code, the value for `(value, code)`, and else a tuple of the values. A
        handle that comes with no code, as from `acl.mdl.create_dataset()`, is given back.
    """
    *values, code = result if isinstance(result, tuple) and result else (result,)
    if not isinstance(code, int) or isinstance(code, bool):
        raise InputTypeError(
            f"check takes a pyACL code, or a tuple that ends in one, not {result!r}."
        )
    if code:
        loader.watch()
        if not values and _is_address(code):
            return code
        raise from_code(code, "complete an ACL call")
    return tuple(values) if len(values) > 1 else values[0] if values else None


def _is_address(number: int) -> bool:
    return number >= 2**32 or (number >= _LEAST_CODE and bool(tokens.kind_at(number)))
