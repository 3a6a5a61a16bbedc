"""The binding for any process's ledger: where its structs lie, and how to copy them out."""

from __future__ import annotations

import contextlib
import functools
import mmap
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

from acl_guard.runtime._native import ffi, lib
from acl_guard.runtime._native import text as text
from acl_guard.runtime.structs import Header, RawFrame, RawGroup, SiteKey

if TYPE_CHECKING:
    from cffi import FFI

SIGNATURE = (lib.AG_MAGIC, lib.AG_LAYOUT)
"""The first two words of a ledger that this version can read."""

HEADER_SIZE = ffi.sizeof("ag_header")
SLOT_SIZE = ffi.sizeof("ag_slot")
NAME_SIZE = ffi.sizeof("ag_name")
"""What comes before each record in the table of names."""
NAME_PLACES = 1 << lib.AG_PLACE_BITS

EXITED_AT = ffi.offsetof("ag_header", "exited")
NEWEST_SLOT_AT = HEADER_SIZE + ffi.offsetof("ag_slot", "older")
"""Slot 0 heads the list by age, so this is 0 when no handle is left."""
PEAKS_AT = NAME_SIZE + ffi.offsetof("ag_site", "usage", "peak_count")
"""From the place of a site."""
_new_uncleared = ffi.new_allocator(should_clear_after_alloc=False)
_COHORTS = struct.Struct(f"{2 * lib.AG_COHORTS}q")
_COHORTS_AT = ffi.offsetof("ag_group", "cohort_counts")


@contextlib.contextmanager
def header_in(content: bytes | mmap.mmap) -> Iterator[Header]:
    """The header that `content` starts with, in place. It is valid inside the block."""
    with ffi.from_buffer(content) as memory:
        yield cast("Header", ffi.cast("ag_header *", memory))


def copy_header(shared: Header) -> tuple[Header, int]:
    """A copy of a header that may be changing, and the position of its first whole stream op."""
    copy = cast("Header", ffi.new("ag_header *"))
    return copy, lib.ag_copy_header(shared, copy)


def group_slots(shared: Header, count: int) -> list[RawGroup]:
    """Add up the first `count` slots after a header. They may be changing."""
    return collect(functools.partial(lib.ag_group_slots, shared, count))


def collect(group_into: Callable[[FFI.CData, FFI.CData, int], int]) -> list[RawGroup]:
    """Run one of the core's grouping functions with a table that is large enough."""
    capacity, count = 2, -1
    while count < 0:
        capacity *= 16
        table = _new_uncleared("ag_group[]", capacity)
        count = group_into(table, ffi.new("uint32_t[]", lib.AG_INDEX_WORDS * capacity), capacity)
    # Copies, since an item of a cffi array does not keep that array alive.
    return [cast("RawGroup", ffi.new("ag_group *", raw)) for raw in table[0:count]]


def cohorts(group: RawGroup) -> tuple[int, ...]:
    """A group's counts by cohort, and then its bytes."""
    return _COHORTS.unpack_from(ffi.buffer(cast("FFI.CData", group)), _COHORTS_AT)


def site_key(content: bytes) -> SiteKey:
    """A name's content as a site's key."""
    return cast("SiteKey", _record("ag_site_key", content))


def frame(content: bytes) -> RawFrame:
    """A name's content as a frame."""
    return cast("RawFrame", _record("ag_frame", content))


def _record(c_type: str, content: bytes) -> FFI.CData:
    copy = ffi.new(f"{c_type} *")
    ffi.memmove(copy, content, min(len(content), ffi.sizeof(c_type)))
    return copy
