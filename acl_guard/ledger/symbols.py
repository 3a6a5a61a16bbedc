"""Turns return addresses in native code into source lines, with binutils' addr2line."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from acl_guard.ledger.model import Frame, Stack

_PT_NOTE, _NT_GNU_BUILD_ID = 4, 3


def unresolved(library: str, address: int) -> Frame:
    """A frame that says only where in its library the call was."""
    return Frame(library, 0, f"+{address:#x}", library)


def resolve(library: str, addresses: Collection[int]) -> dict[int, Stack]:
    """The frames at each address, inlined ones first, as far as the library's file tells."""
    import subprocess

    output = ""
    if Path(library).is_file():
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            output = os.fsdecode(
                subprocess.run(
                    ["addr2line", "-afiC", f"--exe={library}"],
                    # One byte back is still in the call, and not on the line after it.
                    input="\n".join(hex(address - 1) for address in addresses).encode() + b"\n",
                    capture_output=True,
                    timeout=60,
                ).stdout
            )
    frames: dict[int, Stack] = {at: (unresolved(library, at),) for at in addresses}
    answers = re.split(r"^0x[0-9a-f]+\n", output, flags=re.MULTILINE)[1:]
    for address, answer in zip(addresses, answers, strict=False):
        places = re.findall(r"^(.*)\n(.*):(\d+|\?)(?: \(.*\))?$", answer, re.MULTILINE)
        named = tuple(
            Frame(file, int(line), function, library)
            if line not in ("0", "?")
            else Frame(library, 0, function, library)
            for function, file, line in places
            if function != "??"
        )
        frames[address] = named or frames[address]
    return frames


def is_build(library: str, build: str) -> bool:
    """Whether the file is the one that ran, by its build id or else its size and time of change."""
    with contextlib.suppress(OSError, ValueError, OverflowError, struct.error):
        if (path := Path(library)).is_file():
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                return build == (_build_id(file) or f"{status.st_size} {status.st_mtime_ns}")
    return False


def _build_id(file: BinaryIO) -> str:
    table, entry_size, count = struct.unpack("32xQ14xHH", file.read(58))
    for index in range(count):
        file.seek(table + index * entry_size)
        kind, offset, size, align = struct.unpack("I4xQ16xQ8xQ", file.read(56))
        if kind != _PT_NOTE:
            continue
        file.seek(offset)
        notes, at, align = file.read(min(size, 1 << 20)), 0, 8 if align == 8 else 4
        while at + 12 <= len(notes):
            name_size, content_size, note_type = struct.unpack_from("III", notes, at)
            start = (at + 12 + name_size + align - 1) & -align
            if note_type == _NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
                return notes[start : start + min(content_size, 32)].hex()
            at = (start + content_size + align - 1) & -align
    return ""
