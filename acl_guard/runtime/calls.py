"""Calls that take no guard, and what a failed call raises."""

from __future__ import annotations

import threading
from typing import Any

from acl_guard import errors
from acl_guard.runtime import core
from acl_guard.runtime.core import FUNCTIONS, ffi, lib

_TYPES: dict[int, type[errors.AclError]] = {
    **dict.fromkeys((200000, 207001, 207018, 245000), errors.OutOfMemoryError),
    **dict.fromkeys((207005, 207008), errors.StreamsExhaustedError),
    207007: errors.EventsExhaustedError,
    **dict.fromkeys((107019, 507046, 507047), errors.AclTimeoutError),
}
_thread = threading.local()


def call(function: str, a: Any = 0, b: Any = 0, c: Any = 0) -> int:
    """Call an ACL function with integers or cffi pointers, and return its status."""
    return int(_call(function, a, b, c) & 0xFFFFFFFF)


def ask(function: str, c_type: str) -> int | None:
    """The value that a function writes through its one argument, or None if it fails."""
    answer = ffi.new(f"{c_type} *")
    return None if call(function, answer) else int(answer[0])


def ask_text(function: str) -> str:
    """The text that a function returns, or "" if it gives none or is missing."""
    address = _call(function, 0, 0, 0)
    return "" if address == lib.AG_MISSING else core.text(ffi.cast("char *", address))


def take_error_text() -> str:
    """The runtime's text for this thread's failures, which it then forgets.

    A thread with no context gets "". Asking there would log errors, set the last error, and under
    aclInit's defaultDevice open that device.
    """
    _thread.has_unread_text = not lib.ag_guard_has_context()
    return "" if _thread.has_unread_text else ask_text("aclGetRecentErrMsg")


def drop_unread_error_text() -> None:
    """Forget the text that the thread could not take, or it would be quoted for a later failure."""
    if getattr(_thread, "has_unread_text", False):
        take_error_text()


def error_type(code: int) -> type[errors.AclError]:
    """The exception that stands for one of the runtime's codes."""
    return _TYPES.get(code, errors.AclError)


def failed_function() -> str:
    """This thread's latest watched call, if that failed; else empty."""
    return core.FUNCTION_NAMES[int(lib.ag_guard_failed_function())]


def _call(function: str, *arguments: Any) -> Any:
    words = (int(ffi.cast("uint64_t", argument)) for argument in arguments)
    return lib.ag_guard_call(FUNCTIONS[function], *words)
