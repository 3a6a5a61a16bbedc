"""The calls that guards make. csrc/api.h has the contract of each.

A token names one life of one handle, and goes stale when that ends. Most functions return a status:
0, one of the runtime's codes, or a `Status`. Those that give a token return a negated status.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from acl_guard.runtime import calls
from acl_guard.runtime._native import Handle, collect, current_scope, ffi, lib
from acl_guard.runtime.tables import FUNCTIONS, KIND_ROWS, Flag, Kind, Status

__all__ = ["Handle", "collect", "current_scope"]

acquire = lib.ag_guard_acquire
borrow = lib.ag_guard_borrow
own = lib.ag_guard_own
transfer = lib.ag_guard_transfer
swap = lib.ag_guard_swap
release = lib.ag_guard_release
forget = lib.ag_guard_forget

flag = lib.ag_guard_flag
handle = lib.ag_guard_handle
slot = lib.ag_guard_slot
context_of = lib.ag_guard_context_of
is_ending = lib.ag_guard_is_ending
is_capturing = lib.ag_guard_is_capturing
kind_at = lib.ag_kind_at
device_has_others = lib.ag_device_has_others

enter = lib.ag_guard_enter
copy = lib.ag_guard_copy
order = lib.ag_guard_order
hand_off = lib.ag_guard_hand_off
link = lib.ag_guard_link
poll = lib.ag_guard_poll
finish = lib.ag_guard_finish
block = lib.ag_guard_block
stop_waiting = lib.ag_guard_stop_waiting
stack = lib.ag_guard_stack

_UINTPTR, _BYTES = ffi.typeof("uintptr_t"), ffi.typeof("char[]")


def is_gone(token: int) -> bool:
    """Whether its handle has been released. One that is only closing has not."""
    return not slot(token).serial


def has_ended(token: int) -> bool:
    """Whether it is gone, and the call that released it has returned."""
    return is_gone(token) and not is_ending(token)


def kind_of(token: int) -> Kind:
    """The kind of a token's handle. Its name is empty if the token is stale."""
    return KIND_ROWS[slot(token).kind]


def is_recorded(token: int) -> bool:
    """Whether any code has recorded an event since it was made or last reset."""
    return bool(slot(token).flags & Flag.RECORDED)


def is_empty(stream: int) -> bool:
    """Whether a stream is known to have nothing queued. This does not wait for it."""
    status = order(FUNCTIONS["aclrtStreamQuery"], 0, stream)
    if status not in (0, Status.PENDING, Status.CLOSED, Status.MISSING):
        calls.forget_failure()
    return status in (0, Status.CLOSED)


def in_context(context: int, device: int) -> list[int]:
    """The guards of a context, newest first, with those of `device` whose own context is gone."""
    return _listed(functools.partial(lib.ag_guard_tokens, context, device))


def queues(kind: str) -> list[int]:
    """All guards of the kind "stream" or "context", newest first."""
    return [token for token in _listed(lib.ag_guard_queues) if kind_of(token).name == kind]


def elapsed(start: int, end: int) -> tuple[int, float]:
    """A status, and the milliseconds between two events."""
    milliseconds = ffi.new("float *")
    return lib.ag_guard_elapsed(milliseconds, start, end), milliseconds[0]


def address_of(contiguous: Any) -> int:
    """Where the memory of a bytes-like object starts."""
    return int(ffi.cast(_UINTPTR, ffi.from_buffer(_BYTES, contiguous)))


def _listed(write_into: Callable[[Any, int], int]) -> list[int]:
    found = ffi.new("uint64_t[]", 256)
    while (count := write_into(found, len(found))) > len(found):
        found = ffi.new("uint64_t[]", count)
    return cast("list[int]", ffi.unpack(found, count))
