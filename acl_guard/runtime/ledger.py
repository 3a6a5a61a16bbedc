"""The binding for this process's ledger: its header, scopes, gates, steps and injected faults.

csrc/api.h has each function's contract. Those that need no wrapping are the C functions themselves,
since every gate calls them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import cast

from acl_guard.errors import AclGuardError
from acl_guard.runtime import layout
from acl_guard.runtime._native import ffi, lib, text
from acl_guard.runtime.structs import Header, RawGroup


class Gap(IntEnum):
    """Why a reader cannot vouch for a ledger. Each is the number of a bit in `Header.gaps`."""

    FILE_FULL = lib.AG_GAP_FILE_FULL
    LOST_RECORDS = lib.AG_GAP_LOST_RECORDS
    LATE_ATTACH = lib.AG_GAP_LATE_ATTACH
    LOST_HOOKS = lib.AG_GAP_LOST_HOOKS
    UNKNOWN_FUNCTION = lib.AG_GAP_UNKNOWN_FUNCTION
    UNSEEN_CALLS = lib.AG_GAP_UNSEEN_CALLS
    GUARDS_ONLY = lib.AG_GAP_GUARDS_ONLY
    NO_PYTHON_STACKS = lib.AG_GAP_NO_PYTHON_STACKS
    REFUSED_CALLS = lib.AG_GAP_REFUSED_CALLS
    LOST_NAMES = lib.AG_GAP_LOST_NAMES
    LOST_FINDINGS = lib.AG_GAP_LOST_FINDINGS
    MANY_DEVICES = lib.AG_GAP_MANY_DEVICES
    MANY_THREADS = lib.AG_GAP_MANY_THREADS


class Misuse(IntEnum):
    """What a finding is about."""

    DOUBLE_RELEASE = lib.AG_DOUBLE_RELEASE
    UNKNOWN_RELEASE = lib.AG_UNKNOWN_RELEASE
    WRONG_RELEASE = lib.AG_WRONG_RELEASE
    USE_AFTER_RELEASE = lib.AG_USE_AFTER_RELEASE
    RELEASE_AFTER_RESET = lib.AG_RELEASE_AFTER_RESET
    NO_CONTEXT = lib.AG_NO_CONTEXT
    WRONG_CONTEXT = lib.AG_WRONG_CONTEXT
    WAIT_WITHOUT_RECORD = lib.AG_WAIT_WITHOUT_RECORD
    EARLY_EVENT_REUSE = lib.AG_EARLY_EVENT_REUSE
    CALL_AFTER_FORK = lib.AG_CALL_AFTER_FORK
    VIOLATION = lib.AG_VIOLATION


class Op(IntEnum):
    """A step in the ordering of streams."""

    RECORD = lib.AG_OP_RECORD
    WAIT = lib.AG_OP_WAIT
    RESET = lib.AG_OP_RESET
    STREAM_DONE = lib.AG_OP_STREAM_DONE
    EVENT_DONE = lib.AG_OP_EVENT_DONE
    WAITS_DONE = lib.AG_OP_WAITS_DONE
    CONTEXT_DONE = lib.AG_OP_CONTEXT_DONE
    CREATED = lib.AG_OP_CREATED


class Action(IntEnum):
    """What a row of the table of calls does."""

    UNWATCHED = lib.AG_UNWATCHED
    ACQUIRE = lib.AG_ACQUIRE
    RELEASE = lib.AG_RELEASE
    USE = lib.AG_USE
    ORDER = lib.AG_ORDER
    NAME_STREAM = lib.AG_NAME_STREAM
    INIT = lib.AG_INIT
    FINALIZE = lib.AG_FINALIZE
    SET_DEVICE = lib.AG_SET_DEVICE
    RESET_DEVICE = lib.AG_RESET_DEVICE
    SET_CONTEXT = lib.AG_SET_CONTEXT
    UNLISTED = lib.AG_UNLISTED


class Returns(IntEnum):
    """What the function of such a row gives back."""

    CODE = lib.AG_RETURNS_CODE
    HANDLE = lib.AG_RETURNS_HANDLE
    NOTHING = lib.AG_RETURNS_NOTHING


class Origin(IntEnum):
    """Whose code a native library is."""

    PROGRAM = lib.AG_FROM_PROGRAM
    CANN = lib.AG_FROM_CANN
    MODEL_API = lib.AG_FROM_MODEL_API


set_thread_scope = lib.ag_set_thread_scope
has_room_for_label = lib.ag_has_room_for_label
open_gate = lib.ag_gate_open
anything_since = lib.ag_anything_since
reset_peaks = lib.ag_reset_peaks
step = lib.ag_step
set_fault = lib.ag_fault_set
fault_fired = lib.ag_fault_fired
clear_fault = lib.ag_fault_clear


def own_header() -> Header:
    """The live header, made on first use. Do not keep it across a fork."""
    if found := lib.ag_own_header():
        return found
    raise AclGuardError("There was no memory or address space for acl_guard's ledger.")


def own_id() -> str:
    """What tells this process's ledger from every other."""
    return text(lib.ag_own_id())


def own_names() -> bytes:
    """The table of names as far as it is written. It is a view that reads as bytes do."""
    size = own_header().names_size
    return cast("bytes", ffi.buffer(lib.ag_own_names(), size))


def own_groups(bounds: Sequence[int]) -> list[RawGroup]:
    """The handles that are newer than an odd number of `bounds`, which are rising serials."""
    return layout.collect(functools.partial(lib.ag_group_within, bounds, len(bounds)))


class _HeldName(int):
    """A name's id, which is not swept away while this object lives."""

    hold: object


def _held(hold: int) -> int:
    name = _HeldName(hold & 0xFFFFFFFF)
    # A finalizer in Python could swallow a KeyboardInterrupt.
    name.hold = ffi.gc(ffi.cast("uint64_t", hold), lib.ag_let_go)
    return name


def hold(name: int) -> int:
    """The same id, which stays valid for as long as the result is kept."""
    return _held(lib.ag_hold(name))


def tag(text: bytes) -> int:
    """The id of a label and a reason to keep, which is the low half of a scope. See `hold`."""
    return _held(lib.ag_tag(text, len(text)))


def origin_of(library: str) -> Origin:
    """Whose code the library at this path is."""
    return Origin(lib.ag_origin_of_library(library.encode(errors="replace")))
