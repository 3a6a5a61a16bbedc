"""What a ledger says about why a process died: a shortage, a misuse, or a kill."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from acl_guard.doctor.blocked import at
from acl_guard.doctor.model import RECLAIM_SECONDS, Evidence, Finding
from acl_guard.doctor.runs import RESTART_ADVICE
from acl_guard.ledger.model import Group, Shortage
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report.text import format_amount
from acl_guard.runtime.tables import KIND_ROWS, KINDS, Resource, resource_behind
from acl_guard.units import format_duration, format_size

_CAUSES: dict[int | None, str] = {
    Resource.STREAMS: "streams-exhausted",
    Resource.EVENTS: "events-exhausted",
    Resource.NOTIFIES: "notifies-exhausted",
    Resource.HOST_MEMORY: "host-out-of-memory",
    Resource.DEVICE_MEMORY: "device-out-of-memory",
}
_SOME_RESOURCE = 207005  # Usually streams, but the driver gives it for other IDs too.
_MISUSES = {
    "no-context": ("no-context", "Set the device or the context on each thread that uses ACL."),
    "wrong-context": ("wrong-context", "Make the context that created the stream current first."),
    "call-after-fork": ("fork-after-init", "Start workers with the spawn or forkserver method."),
}
_STARTS = ("aclrtSetDevice", "aclrtCreateContext")
_WIND_DOWN_SECONDS = 60
_SHOWN_HOLDERS = 3


def last_active(snapshot: Snapshot) -> float:
    """When the process last began an ACL call."""
    return max((call.started for call in snapshot.calls), default=snapshot.process.started)


def explain(snapshot: Snapshot, others: Sequence[Snapshot]) -> Finding | None:
    """The failure that a stopped process did not get past, if there is one."""
    last = max(snapshot.calls, key=lambda call: call.started, default=None)
    time = last_active(snapshot)
    for shortage in snapshot.shortages:
        # A program may do without. After a failed start, though, every later call fails too.
        is_final = time - shortage.time <= _WIND_DOWN_SECONDS
        if not shortage.recovered and (is_final or shortage.request.site.function in _STARTS):
            return _with_restart(_shortage(shortage), snapshot, others)
    if finding := misuse(snapshot, _MISUSES):
        return finding
    if snapshot.process.state != "killed":
        return None
    evidence: tuple[Evidence, ...] = ()
    if last:
        doing = "it ended inside" if last.in_flight else "its last call was"
        evidence = (at(last.stack, f"{doing} {last.function}"),)
    return Finding(
        "other",
        "unknown",
        "The process was killed or crashed. Its ledger shows no shortage or hang before that.",
        (*evidence, *(Evidence(f"{f.code}: {f.message}") for f in snapshot.findings[-3:])),
        "Give the doctor its console output and logs, and look in dmesg for the host's"
        " out-of-memory killer.",
        time=time,
    )


def misuse(snapshot: Snapshot, codes: Container[str]) -> Finding | None:
    """The first misuse with one of these codes."""
    for found in snapshot.findings:
        if found.code in codes:
            cause, advice = _MISUSES[found.code]
            evidence = tuple(at(stack, f"{role} here") for role, stack in found.sites.items())
            time = last_active(snapshot)
            return Finding(cause, "likely", found.message, evidence, advice, time=time)
    return None


def _shortage(shortage: Shortage) -> Finding:
    request = shortage.request
    cause = _CAUSES.get(resource_behind(shortage.code, request.site.function), "other")
    takes = KIND_ROWS[KINDS.get(request.kind, 0)].takes
    if shortage.code == _SOME_RESOURCE and takes in (Resource.EVENTS, Resource.NOTIFIES):
        cause = _CAUSES[takes]
    asked = f" for {format_size(request.bytes)}" if request.bytes else ""
    summary = f"{request.site.function or 'A request'}{asked} failed with {shortage.code}"
    holders = (at(group.stack, _holding(group)) for group in shortage.holders[:_SHOWN_HOLDERS])
    return Finding(
        cause,
        "likely",
        f"{summary}, and no later request for that kind succeeded.",
        (at(request.stack, summary), *holders),
        "Release what the largest holder no longer needs. If this process holds little, look for"
        " other holders with `acl-guard top` or `npu-smi info`.",
        time=shortage.time,
    )


def _holding(group: Group) -> str:
    return f"held {format_amount(group.kind, group.count, group.bytes)} at that moment"


def _with_restart(finding: Finding, snapshot: Snapshot, others: Sequence[Snapshot]) -> Finding:
    process, time = snapshot.process, finding.time or 0
    devices = {device.physical for device in snapshot.devices}
    for other in others:
        if other.process.state != "killed" or other.process.host != process.host or not len(other):
            continue
        ended = last_active(other)
        shared = not devices or any(device.physical in devices for device in other.devices)
        if shared and ended < process.started and time - ended <= RECLAIM_SECONDS:
            fact = (
                f"pid {other.process.pid} was killed with {len(other):,} handles open, at most"
                f" {format_duration(time - ended)} earlier"
            )
            return replace(
                finding,
                cause="restart-too-soon",
                summary=f"{finding.summary} The driver takes up to {RECLAIM_SECONDS} s to reclaim"
                " what a killed process held, and one had just been killed on this device.",
                evidence=(*finding.evidence, Evidence(fact)),
                advice=RESTART_ADVICE,
            )
    return finding
