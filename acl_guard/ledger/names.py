"""Reads a ledger's names: strings, stacks and sites, by id."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable

from acl_guard import frameworks
from acl_guard.ledger import libraries, symbols
from acl_guard.ledger.model import Frame, Site, Stack, is_memory
from acl_guard.runtime import layout
from acl_guard.runtime.layout import NAME_SIZE, PEAKS_AT
from acl_guard.runtime.tables import FUNCTION_NAMES, KIND_NAMES, NO_DEVICE, Flag

_PEAKS = struct.Struct("QQ")
_NOTES = {
    Flag.VIEWED: "closed, but a numpy view still holds the memory",
    Flag.STUCK: "closed, but the wait for its queued work failed",
    Flag.DROPPED: "its guard was garbage-collected without being closed",
    Flag.TORN_DOWN: "still open when its Device or Context closed",
    Flag.RECLAIMED: "swept away by a reset or the end of its context",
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
        self.data = b""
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

    def site(self, name: int, outcome: int = 0) -> Site:
        """A site, for those of its handles that met `outcome`."""
        site = self._sites.get((name, outcome))
        if site is None:
            key = layout.site_key(self.data, name)
            label, _, reason = self.text(key.tag).partition("\0")
            stack = self.stack(key.stack)
            keeper = (
                "CANN" if key.by_cann else frameworks.owner_of(stack[0].library if stack else "")
            )
            kind = kind_name(key.kind)
            site = self._sites[name, outcome] = Site(
                kind,
                stack,
                device=key.device if name and key.device != NO_DEVICE else None,
                function=function_name(key.function),
                label=label,
                held=reason or keeper,
                indirect=bool(keeper) and is_memory(kind),
                reclaimed=bool(outcome & Flag.RECLAIMED),
                note=next((note for flag, note in _NOTES.items() if outcome & flag), ""),
            )
        return site

    def peaks(self, site: int) -> tuple[int, ...]:
        """The most handles, and the most bytes, that a site has had at once."""
        is_there = site and site + PEAKS_AT + _PEAKS.size <= len(self.data)
        return _PEAKS.unpack_from(self.data, site + PEAKS_AT) if is_there else (0, 0)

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
        stacks = {layout.site_key(self.data, name).stack for name in new}
        self._decode_frames(frame for stack in stacks for frame in self._frame_ids(stack))

    def _content(self, name: int) -> bytes:
        size = int.from_bytes(self.data[name : name + 4], "little") if name else 0
        return bytes(self.data[name + NAME_SIZE : name + NAME_SIZE + min(size, 4096)])

    def _frame_ids(self, stack: int) -> tuple[int, ...]:
        content = self._content(stack)
        return struct.unpack_from(f"{len(content) // 4}I", content)

    def _decode_frames(self, names: Iterable[int]) -> None:
        by_library: dict[str, dict[int, int]] = defaultdict(dict)
        for name in {name for name in names if name not in self._frames}:
            frame = layout.frame(self.data, name)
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
