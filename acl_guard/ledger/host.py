"""Reads the ledgers of this user's processes from outside: running, hung or dead."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger import folder
from acl_guard.ledger.decode import read_snapshot
from acl_guard.ledger.model import Coverage, Process
from acl_guard.ledger.names import Decoded, Names
from acl_guard.ledger.remains import Remains
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.runtime import layout


def read_all(*, resolve_native: bool = True) -> list[Snapshot]:
    """Every process that has used ACL and is alive or recently dead, oldest first.

    Resolving native frames starts a program, which CANN forbids while a copy is running.
    """
    snapshots = []
    for path in folder.ledgers():
        with contextlib.suppress(OSError, InputError):  # Pruned just now, or not ours to read.
            snapshots.append(read(path, resolve_native=resolve_native))
    used = (snapshot for snapshot in snapshots if snapshot.has_activity)
    return sorted(used, key=lambda snapshot: snapshot.process.started)


def read_pid(pid: int) -> Snapshot:
    """The process with this pid: the live one, or else the latest."""
    snapshots = [read(path) for path in folder.ledgers(f"*-{pid:d}-*")]
    if not snapshots:
        raise InputError(
            f"Process {pid} has no ledger in {folder.location()}. It has one once it calls ACL "
            "under `acl-guard run`, or uses a guard, as this user and with this ACL_GUARD_DIR."
        )
    return max(snapshots, key=lambda s: (s.process.state == "live", s.process.started))


def seconds_dead(process: Process) -> float:
    """How long ago a dead process of `read_all` was first seen to be so."""
    with contextlib.suppress(OSError, InputError):
        return folder.seconds_dead(folder.location() / f"{process.id}.ledger")
    return math.inf


def read(path: Path, *, resolve_native: bool = True) -> Snapshot:
    """One ledger file. Raises InputError for one that this version does not know."""
    with folder.opened(path) as descriptor:
        if folder.is_held(descriptor):
            snapshot = _read_live(path, descriptor, resolve_native)
            if folder.is_held(descriptor):  # Or its names may have been packed meanwhile.
                return snapshot
    return read_remains(path, folder.remains_of(path), resolve_native=resolve_native)


def read_remains(path: Path, remains: Remains, *, resolve_native: bool = True) -> Snapshot:
    """What a dead process left at `path`, which need not be there any more."""
    known = _decoded(path, resolve_native)
    return _decode(path, remains.ledger, lambda: Names(remains.names, known), alive=False)


def _read_live(path: Path, descriptor: int, resolve_native: bool) -> Snapshot:
    try:
        mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
    except ValueError:  # It is empty.
        return _unwritten(path, alive=True)
    with mapping:
        known = _decoded(path, resolve_native)
        return _decode(path, mapping, lambda: Names(folder.live_names(path), known), alive=True)


def _decode(
    path: Path,
    content: bytes | mmap.mmap,
    read_names: Callable[[], Names],
    *,
    alive: bool,
) -> Snapshot:
    signature = tuple(int.from_bytes(content[at : at + 4], "little") for at in (0, 4))
    if (magic := signature[0]) and signature != layout.SIGNATURE:
        raise InputError(f"{path} is not a ledger that this version of acl_guard can read.")
    if not magic or len(content) < layout.HEADER_SIZE:
        return _unwritten(path, alive=alive)
    slots = (len(content) - layout.HEADER_SIZE) // layout.SLOT_SIZE
    with layout.header_in(content) as header:
        snapshot = read_snapshot(path.stem, header, slots, read_names, alive=alive)
    peaks = (max(g.peak_count, g.peak_bytes, *map(abs, g.cohorts)) for g in snapshot.groups)
    counters = snapshot.step, snapshot.serial, sum(snapshot.coverage.calls.values())
    if max([*counters, *peaks]) >= 1 << 63:  # No recording could hold it.
        raise InputError(f"{path} is damaged: its totals are impossible. Delete it.")
    return snapshot


@functools.lru_cache(maxsize=128)
def _decoded(_path: Path, resolve_native: bool) -> Decoded:
    return Decoded(resolve_native=resolve_native)


def _unwritten(path: Path, *, alive: bool) -> Snapshot:
    pid = path.stem.partition("-")[2].partition("-")[0]
    process = Process(
        path.stem,
        os.uname().nodename,
        int(pid) if pid.isdecimal() else 0,
        "",
        time.time(),
        "live" if alive else "killed",
    )
    gap = (
        "its ledger could not be written, or someone has emptied it. If "
        f"{path.parent} is full, set ACL_GUARD_DIR to a folder with room"
    )
    return Snapshot(process, time.time(), coverage=Coverage(gaps={"no-ledger": gap}))
