"""Reads a ledger's names: strings, stacks and sites, by id."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from acl_guard import frameworks
from acl_guard.ledger import libraries, symbols
from acl_guard.ledger.model import CUT, Frame, Site, Stack, is_memory
from acl_guard.runtime import layout
from acl_guard.runtime.layout import NAME_PLACES, NAME_SIZE, PEAKS_AT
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


class Decoded:
    """What has been made of one ledger's names, for the next reading to use again."""

    def __init__(self, *, resolve_native: bool) -> None:
        self.resolve_native = resolve_native
        self.native: dict[int, Stack] = {}
        """Native frames, which are never swept away."""
        self.changed: dict[str, None] = {}
        """The libraries whose files are no longer the ones that ran."""
        self.since_sweep = _SinceSweep(0, {}, {}, {})


class _SinceSweep(NamedTuple):
    sweeps: int
    frames: dict[int, Stack]
    stacks: dict[int, Stack]
    sites: dict[tuple[int, int], Site]


class _MissingError(Exception):
    """A name was swept away, never had room, or is past the end of the file."""

    def __init__(self, name: int) -> None:
        self.name = name


class Names:
    """One reading of a ledger's names, which may be changing. A missing one reads as empty."""

    def __init__(self, data: bytes, decoded: Decoded) -> None:
        self.data, self._decoded = data, decoded
        # Starting again bounds the memory, and ids repeat only after hundreds of sweeps.
        if decoded.since_sweep.sweeps != (sweeps := self._sweeps()):
            decoded.since_sweep = _SinceSweep(sweeps, {}, {}, {})
        _, self._frames, self._stacks, self._sites = decoded.since_sweep

    @property
    def changed_libraries(self) -> list[str]:
        """Those of the frames so far whose files are no longer the ones that ran."""
        return list(self._decoded.changed)

    def text(self, name: int) -> str:
        """A string."""
        try:
            return self._text(name)
        except _MissingError:
            return ""

    def stack(self, name: int) -> Stack:
        """A stack, without the frames that only carry Python's calls into native code."""
        try:
            return self._stack(name)
        except _MissingError:
            return ()

    def site(self, name: int, outcome: int = 0) -> Site:
        """A site, for those of its handles that met `outcome`. If missing, it has no kind."""
        site = self._sites.get((name, outcome))
        if site is None:
            note = next((note for flag, note in _NOTES.items() if outcome & flag), "")
            site = Site("", (), reclaimed=bool(outcome & Flag.RECLAIMED), note=note)
            with contextlib.suppress(_MissingError):
                site = self._sites[name, outcome] = self._fill_in(site, name) if name else site
        return site

    def was_swept(self, site: int) -> bool:
        """Whether a site, or a part of it, has gone since its id was read, as nothing used it."""
        try:
            self._fill_in(Site("", ()), site)
        except _MissingError as missing:
            is_in_file = 0 < _start(missing.name) < len(self.data)
            return is_in_file and self._sweeps() > 0 and not self._is_there(missing.name)
        return False

    def peaks(self, site: int) -> tuple[int, ...]:
        """The most handles, and the most bytes, that a site has had at once."""
        start = _start(site) + PEAKS_AT
        peaks = self.data[start : start + _PEAKS.size]
        is_whole = site and len(peaks) == _PEAKS.size and self._is_there(site)
        return _PEAKS.unpack(peaks) if is_whole else (0, 0)

    def prepare(self, sites: Iterable[int]) -> None:
        """Decode the frames of many sites together, so that each library is opened only once."""
        frames: set[int] = set()
        for name in sites:
            if (name, 0) not in self._sites:
                with contextlib.suppress(_MissingError):
                    frames.update(self._frame_ids(layout.site_key(self._content(name)).stack))
        self._decode_frames(frames)

    def _sweeps(self) -> int:
        return int.from_bytes(self.data[:4], "little")

    def _is_there(self, name: int) -> bool:
        return self.data[_start(name) : _start(name) + 4] == name.to_bytes(4, "little")

    def _content(self, name: int) -> bytes:
        if not name:
            return b""
        start = _start(name) + NAME_SIZE
        size = int.from_bytes(self.data[_start(name) + 4 : _start(name) + 6], "little")
        content = self.data[start : start + size]
        # Last, as the writer clears the id before it changes anything else.
        if len(content) < size or not self._is_there(name):
            raise _MissingError(name)
        return content

    def _text(self, name: int) -> str:
        content = self._content(name)
        try:
            return content.decode(errors="surrogatepass")
        except UnicodeDecodeError:  # A library's path, or a text that was cut short.
            return content.decode(errors="surrogateescape")

    def _fill_in(self, site: Site, name: int) -> Site:
        key = layout.site_key(self._content(name))
        label, _, reason = self._text(key.tag).partition("\0")
        stack, kind = self._stack(key.stack), kind_name(key.kind)
        keeper = "CANN" if key.by_cann else frameworks.owner_of(stack[0].library if stack else "")
        return site._replace(
            kind=kind,
            stack=stack,
            device=None if key.device == NO_DEVICE else key.device,
            function=function_name(key.function),
            label=label,
            held=reason or keeper,
            indirect=bool(keeper) and is_memory(kind),
        )

    def _stack(self, name: int) -> Stack:
        stack = self._stacks.get(name)
        if stack is None:
            self._decode_frames(ids := self._frame_ids(name))
            try:
                whole = [frame for one in ids for frame in self._frames[one]]
            except KeyError as frame:
                raise _MissingError(frame.args[0]) from None
            stack = self._stacks[name] = _without_bridges(whole)
        return stack

    def _frame_ids(self, stack: int) -> tuple[int, ...]:
        content = self._content(stack)
        return struct.unpack_from(f"{len(content) // 4}I", content)

    def _decode_frames(self, names: Iterable[int]) -> None:
        native = self._decoded.native
        by_library: dict[str, dict[int, int]] = defaultdict(dict)
        for name in {name for name in names if name not in self._frames}:
            if not name or name in native:
                self._frames[name] = native.get(name, (CUT,))
                continue
            with contextlib.suppress(_MissingError):
                frame = layout.frame(self._content(name))
                file = self._text(frame.file)
                if frame.function:
                    self._frames[name] = (Frame(file, frame.position, self._text(frame.function)),)
                else:
                    by_library[file][frame.position] = name
        for file, wanted in by_library.items():
            for address, frames in self._resolve(file, wanted).items():
                self._frames[wanted[address]] = native[wanted[address]] = frames

    def _resolve(self, file: str, addresses: Collection[int]) -> dict[int, Stack]:
        library, _, build = file.partition("\0")
        if self._decoded.resolve_native and libraries.may_be_users(library):
            found = symbols.resolve(library, addresses)
            if symbols.is_build(library, build):  # Afterwards, as it may change at any time.
                return found
            self._decoded.changed[library] = None
        return {at: (symbols.unresolved(library, at),) for at in addresses}


def _start(name: int) -> int:
    return name % NAME_PLACES * NAME_SIZE


def _without_bridges(whole: list[Frame]) -> Stack:
    in_python = (at for at, frame in enumerate(whole) if not frame.library and frame is not CUT)
    first = next(in_python, None)
    if first is None:
        return tuple(whole)
    native = itertools.takewhile(lambda f: not libraries.is_interpreter(f.library), whole[:first])
    return (*(frame for frame in native if not libraries.is_bridge(frame.library)), *whole[first:])
