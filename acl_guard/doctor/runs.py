"""Tells the latest run from the earlier ones that share its log folder."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from acl_guard.doctor.cascades import Cascade
from acl_guard.doctor.model import RECLAIM_SECONDS, Evidence, Finding
from acl_guard.doctor.processes import ProcessLog
from acl_guard.units import format_duration

Cascades = Mapping[ProcessLog, Sequence[Cascade]]

RESTART_ADVICE = (
    "Wait 60 s after a job is killed, or start with `acl-guard preflight --wait 60`. If it still"
    " fails, stop other users of the device, check that the job is within the chip's limits,"
    " and last of all reboot."
)
_LEFT_BEHIND = {
    "streams-exhausted", "events-exhausted", "notifies-exhausted", "device-busy", "restart-too-soon"
}  # fmt: skip
_START_UP_SECONDS = 180
_LAUNCH_SPREAD_SECONDS = 10


def latest_run(cascades: Cascades) -> list[ProcessLog]:
    """The process that logged last, and those that were alive with it."""
    dated = sorted((process for process in cascades if process.is_dated), key=lambda p: -p.last)
    run = [process for process in cascades if not process.is_dated]
    since = math.inf
    taken_over: dict[tuple[str, int | None], float] = {}
    replaced, asked = set(), set()
    by_host: dict[str, dict[ProcessLog, Sequence[Cascade]]] = {}
    for process in dated:
        by_host.setdefault(process.host, {})[process] = cascades[process]
    for process in dated:
        if process is not dated[0] and process.last < since:
            break
        seat = (process.host, process.device)
        if process in replaced or process.last < taken_over.get(seat, -math.inf):
            continue
        run.append(process)
        since = min(since, _alive_since(process, cascades[process]))
        waited = any(cascade.role in ("timeout", "symptom") for cascade in cascades[process])
        # In containers every rank may be "device 0", so a victim's error log proves no takeover.
        if process.device is not None and (process.started or not waited):
            taken_over.setdefault(seat, process.started or process.first - _START_UP_SECONDS)
        if cascades[process] and seat not in asked:
            asked.add(seat)
            replaced.add(_predecessor(cascades[process][0], by_host[process.host]))
    return run


def with_restart(finding: Finding, cascade: Cascade, cascades: Cascades) -> Finding:
    """Put a shortage down to a restart, but only if another process had just ended there."""
    before = _predecessor(cascade, cascades)
    if before is None:
        return finding
    gap = format_duration(_start_of(cascade.process) - before.last)
    fact = f"pid {before.pid} last logged {gap} before this process began, with no orderly exit"
    return replace(
        finding,
        cause="restart-too-soon",
        certainty="likely",
        summary=f"This process began {gap} after pid {before.pid} ended, and the driver takes up to"
        f" {RECLAIM_SECONDS} s to reclaim what a killed process held. {finding.summary}",
        evidence=(*finding.evidence, Evidence(fact)),
        advice=RESTART_ADVICE,
    )


def name_hosts(processes: Sequence[ProcessLog]) -> None:
    """Shorten each host's folder to the part that tells it from the others."""
    folders = {process.host: os.path.realpath(process.host) for process in processes}
    common = os.path.commonpath(list(folders.values())) if folders else ""
    for process in processes:
        process.host = folders[process.host].removeprefix(common).strip("/")


def _start_of(process: ProcessLog) -> float:
    return process.started or process.first


def _alive_since(process: ProcessLog, cascades: Sequence[Cascade]) -> float:
    if process.started or not cascades:
        return _start_of(process) - _LAUNCH_SPREAD_SECONDS
    # An error log begins at the first error, and a victim's first error is a whole timeout late.
    return min(process.first, (cascades[0].time or process.first) - cascades[0].reach)


def _predecessor(cascade: Cascade, cascades: Cascades) -> ProcessLog | None:
    process, start = cascade.process, _start_of(cascade.process)
    if cascade.cause not in _LEFT_BEHIND or (cascade.time or math.inf) - start > _START_UP_SECONDS:
        return None
    for other, failures in cascades.items():
        if other.host != process.host or other.exited or other.pid is None:
            continue
        if not 0 < start - other.last <= RECLAIM_SECONDS:
            continue
        same_device = other.device == process.device is not None
        may_be_same = same_device or other.device is None or process.device is None
        # Ranks of one job start and fail together, and none of them is the one before.
        lived_before = start - other.first > RECLAIM_SECONDS
        failed_alike = any(failure.cause in _LEFT_BEHIND for failure in failures)
        if may_be_same and lived_before:
            return other
        if same_device and (process.started or not failed_alike):
            return other
    return None
