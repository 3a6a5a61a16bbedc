"""Reads a ledger's names: strings, stacks and sites, by id."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from acl_guard.ledger import libraries, symbols
from acl_guard.ledger.model import Frame, Site, Stack
from acl_guard.runtime.core import FUNCTION_NAMES, KIND_NAMES, ffi, lib

_NAME_SIZE = ffi.sizeof("ag_name")
_PEAKS = struct.Struct("QQ")
_PEAKS_AT = _NAME_SIZE + ffi.offsetof("ag_site", "usage", "peak_count")
_NOTES = {
    lib.AG_VIEWED: "closed, but a numpy view still holds the memory",
    lib.AG_STUCK: "closed, but the wait for its queued work failed",
    lib.AG_DROPPED: "its guard was garbage-collected without being closed",
    lib.AG_TORN_DOWN: "still open when its Device or Context closed",
    lib.AG_RECLAIMED: "swept away by a reset or the end of its context",
}


def function_name(number: int) -> str:
    """The ACL function with this row in the table of calls."""
    return FUNCTION_NAMES[number] if number < len(FUNCTION_NAMES) else ""


def kind_name(number: int) -> str:
    """The kind of handle with this number."""
    return KIND_NAMES[number] if number < len(KIND_NAMES) else "unknown"


class Names:
    """The names of one ledger. They never change, so what was decoded is kept.

    `data` is replaced as the file grows. An id that it does not reach reads as empty.
    """

    def __init__(self, *, resolve_native: bool) -> None:
        self.data: Any = b""
        self._resolve_native = resolve_native
        self._frames: dict[int, Stack] = {}
        self._stacks: dict[int, Stack] = {}
        self._sites: dict[tuple[int, int], Site] = {}

    def text(self, name: int) -> str:
        """A string."""
        try:
            return self._content(name).decode(errors="surrogatepass")
        except UnicodeDecodeError:  # A library's path, or a text that was cut short.
            return self._content(name).decode(errors="surrogateescape")

    def record(self, c_type: str, name: int) -> Any:
        """A copy of a struct, zeroed if it is not there."""
        copy, start = ffi.new(f"{c_type} *"), name + _NAME_SIZE
        content = self.data[start : start + ffi.sizeof(c_type)] if name else b""
        ffi.memmove(copy, content, len(content))
        return copy

    def site(self, name: int, outcome: int = 0) -> Site:
        """A site, for those of its handles that met `outcome`."""
        site = self._sites.get((name, outcome))
        if site is None:
            key = self.record("ag_site_key", name)
            label, _, reason = self.text(key.tag).partition("\0")
            stack = self.stack(key.stack)
            keeper = "CANN" if key.by_cann else libraries.keeper(stack[0].library if stack else "")
            kind = kind_name(key.kind)
            site = self._sites[name, outcome] = Site(
                kind,
                stack,
                device=key.device if name and key.device != lib.AG_NO_DEVICE else None,
                function=function_name(key.function),
                label=label,
                held=reason or keeper,
                indirect=bool(keeper) and kind.endswith("_memory"),
                reclaimed=bool(outcome & lib.AG_RECLAIMED),
                note=next((note for flag, note in _NOTES.items() if outcome & flag), ""),
            )
        return site

    def peaks(self, site: int) -> tuple[int, ...]:
        """The most handles, and the most bytes, that a site has had at once."""
        is_there = site and site + _PEAKS_AT + _PEAKS.size <= len(self.data)
        return _PEAKS.unpack_from(self.data, site + _PEAKS_AT) if is_there else (0, 0)

    def stack(self, name: int) -> Stack:
        """A stack, without the frames that only carry Python's calls into native code."""
        stack = self._stacks.get(name)
        if stack is None:
            self._decode_frames(frames := self._frame_ids(name))
            whole = [frame for one in frames for frame in self._frames[one]]
            native = []
            python = [frame for frame in whole if not frame.library]
            for frame in whole[: len(whole) - len(python)]:
                if python and libraries.is_interpreter(frame.library):
                    break
                if not (python and libraries.is_bridge(frame.library)):
                    native.append(frame)
            stack = self._stacks[name] = (*native, *python)
        return stack

    def prepare(self, sites: Iterable[int]) -> None:
        """Decode the frames of many sites together, so that each library is opened only once."""
        new = (name for name in sites if (name, 0) not in self._sites)
        stacks = {self.record("ag_site_key", name).stack for name in new}
        self._decode_frames(frame for stack in stacks for frame in self._frame_ids(stack))

    def _content(self, name: int) -> bytes:
        size = int.from_bytes(self.data[name : name + 4], "little") if name else 0
        return bytes(self.data[name + _NAME_SIZE : name + _NAME_SIZE + min(size, 4096)])

    def _frame_ids(self, stack: int) -> tuple[int, ...]:
        content = self._content(stack)
        return struct.unpack_from(f"{len(content) // 4}I", content)

    def _decode_frames(self, names: Iterable[int]) -> None:
        by_library: dict[str, dict[int, int]] = defaultdict(dict)
        for name in {name for name in names if name not in self._frames}:
            frame = self.record("ag_frame", name)
            file = self.text(frame.file)
            if frame.function:
                self._frames[name] = (Frame(file, frame.position, self.text(frame.function)),)
                continue
            self._frames[name] = (symbols.unresolved(file, frame.position),)
            if self._resolve_native and libraries.may_be_users(file):
                by_library[file][frame.position] = name
        for library, wanted in by_library.items():
            for address, frames in symbols.resolve(library, wanted).items():
                self._frames[wanted[address]] = frames
