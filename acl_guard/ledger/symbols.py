"""Turns return addresses in native code into source lines, with binutils' addr2line."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from acl_guard.ledger.model import Frame, Stack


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
