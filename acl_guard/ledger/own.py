"""Reads this process's own ledger, which is whole even when its file is not."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace

from acl_guard import frameworks
from acl_guard.ledger import decode, folder
from acl_guard.ledger.findings import (
    finding_entries,
    read_blind_calls,
    read_coverage,
    read_findings,
)
from acl_guard.ledger.model import Coverage, Finding, Group, Site, Stack
from acl_guard.ledger.names import Decoded, Names
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.runtime import ledger, loader, process, tokens
from acl_guard.runtime.tables import KINDS

header = ledger.own_header
ledger_id = ledger.own_id
"""Gives the `Process.id` of this process."""

GateFilter = Callable[[int, int], bool]
"""Whether something that happened under a gate's number, at a serial, is wanted."""

# Without `acl-guard run`, nothing else clears up after workers that use no guard.
folder.prune_if_crowded()
process.after_fork_in_parent.append(folder.prune_if_crowded)


def snapshot(*, ask_torch: bool = True) -> Snapshot:
    """What this process holds now, through guards or any other code."""
    loader.watch()
    if ask_torch:
        _note_frameworks_memory()
    whole = decode.read_snapshot(ledger_id(), header(), sys.maxsize, _names, alive=True)
    return replace(whole, coverage=_in_memory(whole.coverage))


def step() -> None:
    """Mark the end of an iteration, so that reports can give growth per step."""
    ledger.step()


def used_devices() -> list[int]:
    """The index of each device that the process has used."""
    return [index for index, device in enumerate(header().devices) if device.used]


def running_frameworks() -> list[tuple[frameworks.Framework, int]]:
    """Each framework that has started, beside each of `used_devices`."""
    return [(framework, index) for framework in frameworks.running() for index in used_devices()]


def coverage() -> Coverage:
    """What has been seen so far, and what may have been missed."""
    return _in_memory(read_coverage(header(), _names()))


def groups_within(bounds: list[int], wanted: GateFilter) -> list[Group]:
    """The handles never released, of those acquired after one serial and up to the next, in turn.

    The last span may have no end. Handles older than the first cost nothing.
    """
    chosen = [raw for raw in ledger.own_groups(bounds) if wanted(raw.gate, raw.last_serial)]
    return decode.read_groups(header(), chosen, _names()) if chosen else []


def findings_since(serial: int, wanted: GateFilter) -> list[Finding]:
    """The misuse that last happened after `serial`."""
    live = header()
    if live.last_finding <= serial:
        return []
    entries = finding_entries(live)
    chosen = [f for f in entries if f.serial > serial and wanted(f.key.gate, f.serial)]
    return list(read_findings(live, chosen, _names()))


def gaps_since(serial: int, wanted: GateFilter) -> list[str]:
    """What was called after `serial` and is not tracked, or was refused by the simulator."""
    chosen = [c for c in header().blind_calls if c.serial > serial and wanted(c.gate, c.serial)]
    return read_blind_calls(chosen, _names())


def site(name: int) -> Site:
    """The site with this id, such as a slot has."""
    return _names().site(name)


def stack(name: int) -> Stack:
    """The stack with this id."""
    return _names().stack(name)


def site_at(kind: str, handle: int) -> Site:
    """Where other code's live handle was acquired. Its stack is empty if that was not seen."""
    token = max(tokens.borrow(KINDS[kind], handle), 0)
    found = site(tokens.slot(token).site)
    tokens.forget(token)
    return found


def _in_memory(found: Coverage) -> Coverage:
    return replace(found, gaps={k: gap for k, gap in found.gaps.items() if k != "file-full"})


def _names() -> Names:
    return Names(ledger.own_names(), _decoded(ledger_id()))


@functools.lru_cache(maxsize=1)
def _decoded(_ledger_id: str) -> Decoded:
    # Resolving native frames starts a program, which CANN forbids while a copy is running.
    return Decoded(resolve_native=False)


def _note_frameworks_memory() -> None:
    """Put their counters where every reader finds them."""
    for framework, index in running_frameworks():
        device, memory = header().devices[index], framework.memory(index)
        setattr(device, framework.allocated_figure, memory.allocated)
        setattr(device, framework.reserved_figure, memory.reserved)
