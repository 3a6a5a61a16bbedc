"""The core's tables and constants: what each call does, and what each kind of handle is."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

from acl_guard.runtime._native import lib, text

_Row = TypeVar("_Row")

NO_DEVICE = lib.AG_NO_DEVICE


class Status(IntEnum):
    """What the core's functions return besides 0 and the runtime's codes. See csrc/api.h."""

    CLOSED = lib.AG_CLOSED
    BUSY = lib.AG_BUSY
    PENDING = lib.AG_PENDING
    MISSING = lib.AG_MISSING
    NO_ROOM = lib.AG_NO_ROOM
    CAPTURED = lib.AG_CAPTURED
    OVERLAP = lib.AG_OVERLAP
    ELSEWHERE = lib.AG_ELSEWHERE
    WRONG_KIND = lib.AG_WRONG_KIND
    OTHER_CONTEXT = lib.AG_OTHER_CONTEXT
    UNRECORDED = lib.AG_UNRECORDED
    UNUSUAL = lib.AG_UNUSUAL


class Code(IntEnum):
    """The runtime's codes that we act on."""

    REPEAT_INITIALIZE = 100002
    STUB_MODE = 100039
    INVALID_DEVICE = 107001
    NO_CONTEXT = 107002
    WRONG_CONTEXT = 107003
    NO_TIMESTAMP = 107006
    WAIT_TIMEOUT = 107019
    BAD_ALLOC = 200000
    NOT_SUPPORTED = 207000
    NO_DEVICE = 207004
    OUT_OF_EVENTS = 207007
    INTERNAL_ERROR = 500000
    DEVICE_BUSY = 507033
    STREAM_TIMEOUT = 507046
    EVENT_TIMEOUT = 507047


# These three are bits. They are no IntFlag, whose operators take a microsecond each.


class Flag(IntEnum):
    """The state of a live handle. See csrc/layout.h."""

    RECLAIMED = lib.AG_RECLAIMED
    DROPPED = lib.AG_DROPPED
    TORN_DOWN = lib.AG_TORN_DOWN
    VIEWED = lib.AG_VIEWED
    STUCK = lib.AG_STUCK
    BORROWED = lib.AG_BORROWED
    GUARDED = lib.AG_GUARDED
    MARKED = lib.AG_MARKED
    CLOSING = lib.AG_CLOSING
    RECORDED = lib.AG_RECORDED
    AWAITABLE = lib.AG_AWAITABLE


class EventFlag(IntEnum):
    """What the runtime is to make an event for. Only `SYNC` takes a hardware ID."""

    SYNC = 0x1
    PROGRESS = 0x2
    TIME_LINE = 0x8


class Resource(IntEnum):
    """What a device, or the host, can run out of."""

    DEVICE_MEMORY = lib.AG_DEVICE_MEMORY
    HOST_MEMORY = lib.AG_HOST_MEMORY
    STREAMS = lib.AG_STREAMS
    EVENTS = lib.AG_EVENTS
    NOTIFIES = lib.AG_NOTIFIES
    MODELS = lib.AG_MODELS


class Feature(IntEnum):
    """What only some generations of CANN can do. See csrc/api.h."""

    EX_EVENTS = lib.AG_EX_EVENTS
    COUNTED_RESETS = lib.AG_COUNTED_RESETS
    DEFERRED_DESTROY = lib.AG_DEFERRED_DESTROY
    UNALIGNED_COPIES = lib.AG_UNALIGNED_COPIES


class Kind(NamedTuple):
    """A row of csrc/kinds.def."""

    number: int
    name: str
    in_bytes: bool
    """Whether it is measured in bytes, and not in handles."""
    release: str
    """The ACL function that usually releases it, if there is one."""
    turn: int
    """Guards that are left open are released by rising turn."""
    takes: int
    """The resources that can run out because of it."""


def _until_null(row_at: Callable[[int], _Row]) -> list[_Row]:
    return list(itertools.takewhile(bool, map(row_at, itertools.count())))


ROWS = _until_null(lib.ag_row_of)
"""The table of calls, by function number."""
FUNCTION_NAMES = [text(row.name) for row in ROWS]
FUNCTIONS = {
    name: number for number, name in enumerate(FUNCTION_NAMES) if name.startswith(("acl", "hi_"))
}
LEFT_OUT = {text(row.name): text(row.reason) for row in ROWS if row.reason}
"""The functions that acquire or release and are not tracked, each with the reason."""
QUERIES = {name for name, number in FUNCTIONS.items() if ROWS[number].status}
"""The functions that only ask whether something has run."""

KIND_ROWS = [
    Kind(number, text(row.name), row.in_bytes, FUNCTION_NAMES[row.release], row.turn, row.takes)
    for number, row in enumerate(_until_null(lib.ag_kind_of))
]
"""The table of kinds, by number. Row 0 stands for none."""
KIND_NAMES = [kind.name for kind in KIND_ROWS]
KINDS = {kind.name: kind.number for kind in KIND_ROWS[1:]}
TRANSFERS = {
    name
    for name, number in FUNCTIONS.items()
    if ROWS[number].other_memory
    or (ROWS[number].kind == KINDS["host_memory"] and ROWS[number].bytes)
}
"""The functions that copy, or that acquire pinned memory to copy through."""


def resource_behind(code: int, function: str = "") -> Resource | None:
    """What has run out when an ACL function returns `code`, if anything has."""
    found = lib.ag_resource_behind(code, FUNCTIONS.get(function, 0)) if 0 < code < 2**31 else 0
    return Resource(found) if found else None


def kinds_that_take(resource: Resource) -> tuple[str, ...]:
    """The kinds that may be to blame for a shortage, the commonest first."""
    return tuple(kind.name for kind in KIND_ROWS if kind.takes & resource)
