"""Calls that take no guard, and what the runtime can do."""

from __future__ import annotations

import threading

from acl_guard.runtime._native import ffi, lib, text
from acl_guard.runtime.tables import FUNCTION_NAMES, FUNCTIONS, Status

_HBM, _OF_THIS_THREAD = 1, 0
_thread = threading.local()

has = lib.ag_runtime_has
"""Whether the runtime has a `Feature`."""


def offers(function: str) -> bool:
    """Whether the runtime has a function."""
    return lib.ag_runtime_offers(FUNCTIONS[function])


def event_query() -> int:
    """The number of the function that says whether an event's latest record has run."""
    return FUNCTIONS[
        "aclrtQueryEventStatus" if offers("aclrtQueryEventStatus") else "aclrtQueryEvent"
    ]


def call(function: str, a: int = 0, b: int = 0, c: int = 0) -> int:
    """Call an ACL function, and return its status."""
    return lib.ag_guard_call(FUNCTIONS[function], a, b, c) & 0xFFFFFFFF


def ask(function: str, *arguments: int | str) -> tuple[int, list[int]]:
    """The same, where each C type among the arguments stands for an output. Gives those too."""
    outputs = {at: ffi.new(f"{a} *") for at, a in enumerate(arguments) if isinstance(a, str)}
    given = (outputs[at] if isinstance(a, str) else a for at, a in enumerate(arguments))
    words = (int(ffi.cast("uint64_t", argument)) for argument in given)
    return call(function, *words), [output[0] for output in outputs.values()]


def current_device() -> int:
    """The index of the calling thread's device, or 0 if it has none."""
    return ask("aclrtGetDevice", "int32_t")[1][0]


def device_count() -> int:
    """How many devices the process can see."""
    return ask("aclrtGetDeviceCount", "uint32_t")[1][0]


def memory_info() -> tuple[int, list[int]]:
    """A status, and the free and total bytes of the calling thread's device."""
    return ask("aclrtGetMemInfo", _HBM, "size_t", "size_t")


def version() -> tuple[int, list[int]]:
    """A status, and the three numbers of the version of the runtime's interface."""
    return ask("aclrtGetVersion", "int32_t", "int32_t", "int32_t")


def ask_text(function: str) -> str:
    """The text that a function returns, or "" if it gives none or is missing."""
    address = lib.ag_guard_call(FUNCTIONS[function], 0, 0, 0)
    return "" if address == Status.MISSING else text(ffi.cast("char *", address))


def take_error_text() -> str:
    """The runtime's text for this thread's failures, which it then forgets.

    A thread with no context gets "". Asking there would log errors, set the last error, and under
    aclInit's defaultDevice open that device.
    """
    _thread.has_unread_text = not lib.ag_guard_has_context()
    return "" if _thread.has_unread_text else ask_text("aclGetRecentErrMsg")


def forget_failure() -> None:
    """After a failure that is not raised, clear what would be taken for a later one's."""
    take_error_text()
    if not _thread.has_unread_text:
        call("aclrtGetLastError", _OF_THIS_THREAD)


def drop_unread_error_text() -> None:
    """Forget the text that the thread could not take while it had no context."""
    if getattr(_thread, "has_unread_text", False):
        take_error_text()


def failed_function(status: int) -> str:
    """This thread's latest watched call, if that failed with `status`; else empty."""
    is_a_status = -(2**31) <= status < 2**31
    return FUNCTION_NAMES[lib.ag_guard_failed_function(status)] if is_a_status else ""
