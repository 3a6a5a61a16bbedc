"""Turns a ledger's memory into a Snapshot. This is the one reader, for any process."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, get_args, get_type_hints

from acl_guard.ledger.findings import finding_entries, rank_of, read_coverage, read_findings
from acl_guard.ledger.model import (
    DEVICE_FIGURES,
    Call,
    DeviceState,
    Group,
    Process,
    Shortage,
    StreamOp,
)
from acl_guard.ledger.names import Names, function_name, kind_name
from acl_guard.ledger.snapshot import Snapshot, merge
from acl_guard.runtime import layout
from acl_guard.runtime.layout import text
from acl_guard.runtime.ledger import Gap, Op
from acl_guard.runtime.structs import Header, RawGroup, RawHolder

_OPS = get_args(get_type_hints(StreamOp)["op"])  # In the order of `Op`.
_LOSES_NAMES = 1 << Gap.LOST_NAMES | 1 << Gap.FILE_FULL
_DAMAGED = "part of its ledger was deleted or cut short"


def read_groups(header: Header, raw_groups: list[RawGroup], names: Names) -> list[Group]:
    """The core's groups with their sites, largest first."""
    names.prepare(raw.site for raw in raw_groups)
    pid, rank = header.pid, rank_of(header)
    groups = []
    for raw in raw_groups:
        name, count, nbytes = raw.site, raw.count, raw.bytes
        site = names.site(name, raw.outcome)
        if not site.kind:
            if names.was_swept(name):  # So its handles were released during this reading.
                continue
            # It may have been kept on purpose. With a gap to say so, it is not called a leak.
            held = "its call site was lost" if header.gaps & _LOSES_NAMES else ""
            site = site._replace(kind=kind_name(raw.kind), held=held)
        peak_count, peak_bytes = names.peaks(name)
        peaks = max(count, peak_count), max(nbytes, peak_bytes)
        groups.append(Group(site, count, nbytes, *peaks, pid, rank, layout.cohorts(raw)))
    return merge(groups)


def read_snapshot(
    ledger_id: str,
    shared: Header,
    slot_limit: int,
    read_names: Callable[[], Names],
    *,
    alive: bool,
) -> Snapshot:
    """Read the ledger at `shared`, which its process may be writing, without holding that up."""
    raw_groups = layout.group_slots(shared, min(shared.slot_count, slot_limit))
    header, first_op = layout.copy_header(shared)
    names = read_names()  # Last, so that it has every name used above.
    groups = tuple(read_groups(header, raw_groups, names))
    findings = read_findings(header, finding_entries(header), names)
    coverage = read_coverage(header, names)
    # A live writer may have added slots since its file was measured.
    is_short = len(names.data) < header.names_size or (header.slot_count > slot_limit and not alive)
    if is_short and "file-full" not in coverage.gaps:
        coverage = replace(coverage, gaps={**coverage.gaps, "damaged": _DAMAGED})
    return Snapshot(
        _read_process(ledger_id, header, alive=alive),
        time.time(),
        groups=groups,
        findings=findings,
        coverage=coverage,
        step=header.step,
        init_count=header.init_count,
        devices=_read_devices(header),
        shortages=_read_shortages(header, names),
        calls=_read_calls(header, names),
        stream_ops=_read_stream_ops(header, first_op, names),
        stream_ops_complete=first_op == 0,
        serial=header.serial,
    )


def _read_process(ledger_id: str, header: Header, *, alive: bool) -> Process:
    ended: Literal["exited", "killed"] = "exited" if header.exited else "killed"
    attempt = text(header.attempt)
    return Process(
        ledger_id,
        text(header.host),
        header.pid,
        text(header.program),
        header.started_ns / 1e9,
        "live" if alive else ended,
        rank=rank_of(header),
        attempt=int(attempt) if attempt.isdecimal() else 0,
        chip=text(header.chip),
        simulated=bool(header.is_simulated),
    )


def physical_index(index: int, visible_devices: str) -> int:
    """A device's index on the host, given the process's ASCEND_RT_VISIBLE_DEVICES."""
    listed = re.findall(r"[0-9]+", re.split(r"[^0-9,]", visible_devices)[0])
    return int(listed[index]) if index < len(listed) else index


def _read_devices(header: Header) -> tuple[DeviceState, ...]:
    return tuple(
        DeviceState(
            index,
            physical_index(index, text(header.visible_devices)),
            device.set_count,
            **{name: value for name in DEVICE_FIGURES if (value := getattr(device, name)) >= 0},
        )
        for index, device in enumerate(header.devices)
        if device.used
    )


def _read_shortages(header: Header, names: Names) -> tuple[Shortage, ...]:
    def group(holder: RawHolder) -> Group:
        site = names.site(holder.site)
        return Group(site, holder.count, holder.bytes, pid=header.pid, rank=rank_of(header))

    entries = sorted(header.shortages, key=lambda entry: entry.time_ns)
    return tuple(
        Shortage(
            entry.time_ns / 1e9,
            entry.code,
            group(entry.request),
            tuple(group(holder) for holder in entry.holders if holder.count),
            bool(entry.recovered),
        )
        for entry in entries
        if entry.time_ns
    )


def _read_calls(header: Header, names: Names) -> tuple[Call, ...]:
    return tuple(
        Call(
            thread.id,
            text(thread.name),
            function_name(thread.function),
            thread.started_ns / 1e9,
            bool(thread.in_flight),
            names.stack(thread.stack),
            thread.stream or None,
            thread.event or None,
        )
        for thread in header.threads
        if thread.function
    )


def _read_stream_ops(header: Header, first: int, names: Names) -> tuple[StreamOp, ...]:
    ring = header.stream_ops
    first = max(first, header.stream_op_count - len(ring))
    entries = (ring[at % len(ring)] for at in range(first, header.stream_op_count))
    return tuple(
        StreamOp(
            _OPS[entry.op % len(_OPS)],
            entry.stream,
            entry.event,
            entry.context,
            names.stack(entry.stack),
            bool(entry.latching),
        )
        for entry in entries
        if entry.event or entry.op > Op.WAIT  # Notifies and values are not followed.
    )
