"""The processes of a job that are still there when its command has ended.

They are found in /proc, which they cannot notice. Adopting orphans would change their parent.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from acl_guard.ledger.roll import is_tool

# Helpers such as multiprocessing's resource tracker leave when they see that their parent has.
_GRACE_SECONDS = 2.0
_BUSY_GRACE_SECONDS = 6.0  # The same while one is running, or waiting for a CPU.
_LOOK_SECONDS = 0.01


class Straggler(NamedTuple):
    """A process that may yet use ACL."""

    pid: int
    """0 for one that /proc does not show."""
    name: str
    is_busy: bool = False
    is_sure: bool = True
    """If not, it is in the middle of an `exec`, and may be anyone's."""


def outwait(job_id: str, has_members: Callable[[], bool]) -> list[Straggler]:
    """Give the job's processes a moment to end. Returns those that have not, except for tools."""
    began, was_empty = time.monotonic(), False
    while True:
        found = list(_members(job_id))
        if not any(member.is_sure for member in found) and has_members():
            found.append(Straggler(0, ""))
        left = [member for member in found if not _runs_a_tool(member)]
        if not left and was_empty:  # One look can miss a process that forks or execs just then.
            return []
        if not (was_empty := not left):
            is_busy = any(member.is_busy for member in left)
            if time.monotonic() - began > (_BUSY_GRACE_SECONDS if is_busy else _GRACE_SECONDS):
                return [member for member in left if member.is_sure]
            time.sleep(_LOOK_SECONDS)


def _runs_a_tool(member: Straggler) -> bool:
    """A script has its own name, but its first argument is its interpreter."""
    process = Path("/proc", str(member.pid))
    try:
        first = os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0])
    except OSError:
        return False
    return is_tool(Path(first).name, str(process / "exe"))


class _Status(NamedTuple):
    name: str
    is_busy: bool
    started: int


def _status(process: Path) -> _Status:
    head, _, tail = (process / "stat").read_bytes().rpartition(b") ")
    fields = tail.split()
    return _Status(os.fsdecode(head.partition(b"(")[2]), fields[0] in (b"R", b"D"), int(fields[19]))


def _members(job_id: str) -> Iterator[Straggler]:
    try:
        since = _status(Path("/proc/self")).started
        processes = [path for path in Path("/proc").iterdir() if path.name.isdecimal()]
    except OSError:
        return
    for process in processes:
        with contextlib.suppress(OSError, IndexError):  # It has ended, or is another user's.
            status = _status(process)
            if status.started < since or not (maps := (process / "maps").read_bytes()):
                continue
            # The mapping is made a moment after `exec`, and a new title overwrites the variables.
            is_ours = f"/{job_id}.job".encode() in maps or (
                f"ACL_GUARD_JOB={job_id}".encode() in (process / "environ").read_bytes()
            )
            if is_ours or not (process / "cmdline").read_bytes():
                yield Straggler(int(process.name), status.name, status.is_busy, is_ours)
