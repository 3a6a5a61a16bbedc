"""Turns the processes found in logs into one diagnosis: which failed first, and why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from acl_guard.doctor import peers, runs
from acl_guard.doctor.cascades import COLLECTIVE_SECONDS, Cascade, split
from acl_guard.doctor.model import Diagnosis, Finding, Subject
from acl_guard.doctor.processes import UNDATED, ProcessLog
from acl_guard.doctor.reader import LogReader
from acl_guard.units import format_duration

_TIE_SECONDS = 2
_SURVIVAL_SECONDS = 300
_FURTHER_FINDINGS = 8
_NOTED_RUNS = 3
_CLEAN = Finding("none", "known", "No failure is recorded in the latest run of these logs.")
_UNREADABLE = Finding(
    "none",
    "unknown",
    "Nothing here shows a failure, and no line is from a CANN log.",
    advice="Give the doctor the job's console output, its log folder (~/ascend/log, or"
    " $ASCEND_PROCESS_LOG_PATH), or the pid of a process under `acl-guard run`.",
)


def diagnose(logs: LogReader) -> Diagnosis:
    """The first cause in the latest run."""
    processes = logs.processes
    runs.name_hosts(processes)
    crashed = {p.pid for p in processes if any(h.signature.name == "crash" for h in p.hits)}
    cascades = {
        process: split(
            process, logs.signatures, has_core=not crashed.isdisjoint((process.pid, None))
        )
        for process in processes
    }
    run = runs.latest_run(cascades)
    notes = (*_earlier_runs(cascades, set(run)), *_remarks(run))
    failures = _in_order([cascade for process in run for cascade in cascades[process]])
    # A trace that was copied out of its folder has no pid, but still answers the watchdog.
    if any(hit.signature.name == "compiled" for p in run if p.pid is None for hit in p.hits):
        failures = [cascade for cascade in failures if cascade.root.signature.name != "watchdog"]
    if not failures:
        return Diagnosis(_CLEAN if logs.recognised else _UNREADABLE, notes=notes)
    survived = {cascade for cascade in failures if _survived(cascade, cascades[cascade.process])}
    fatal = [cascade for cascade in failures if cascade not in survived] or failures[::-1]
    first = _first_cause(fatal)
    finding = runs.with_restart(first.finding(), first, cascades)
    finding = _with_doubt(finding, first)
    if first.cause == "peer-rank-stuck":
        waiters = dict.fromkeys(c.process for c in fatal if c.role != "hint")
        finding = peers.with_culprit(finding, list(waiters), run)
    else:
        others = dict.fromkeys(cascade.process.subject for cascade in fatal)
        finding = replace(finding, affected=tuple(s for s in others if _differ(s, finding.process)))
        notes += _ties(first, fatal)
    further: dict[str, Cascade] = {}
    for cascade in failures:
        if cascade.cause != first.cause and _stands_apart(cascade, first):
            further.setdefault(cascade.cause, cascade)
    also = [cascade.finding() for cascade in further.values()]
    return Diagnosis(finding, tuple(also[:_FURTHER_FINDINGS]), notes)


def _differ(one: Subject, other: Subject) -> bool:
    """A console that gives no pid or rank may well be that of the same process."""
    if one.pid is not None and other.pid is not None:
        return (one.pid, one.host) != (other.pid, other.host)
    return one.rank is not None and one.rank != other.rank


def _in_order(cascades: list[Cascade]) -> list[Cascade]:
    """By time. One that has none goes by its place in its file, and after those of other files."""
    following: dict[str, float] = {}
    times = {}
    for cascade in sorted(cascades, key=lambda cascade: cascade.place, reverse=True):
        file = cascade.place[0]
        times[cascade] = following[file] = cascade.time or following.get(file, math.inf)
    return sorted(cascades, key=lambda cascade: (times[cascade], cascade.place))


def _survived(cascade: Cascade, own: Sequence[Cascade]) -> bool:
    """Whether the process went on for too long for this to be what stopped it."""
    process = cascade.process
    went_on = process.last if process.exited else own[-1].time
    limit = _SURVIVAL_SECONDS if cascade.role != "cause" else max(COLLECTIVE_SECONDS, own[-1].reach)
    return bool(cascade.time and went_on and went_on - cascade.time > limit)


def _with_doubt(finding: Finding, cascade: Cascade) -> Finding:
    """Say so if the process outlived its errors by more than any timeout that they could cause."""
    ran_on = cascade.process.last - cascade.hits[-1].time
    if not cascade.time or cascade.hits[-1].time <= UNDATED or ran_on <= 2 * COLLECTIVE_SECONDS:
        return finding
    return replace(
        finding,
        certainty="likely" if finding.certainty == "known" else finding.certainty,
        summary=f"{finding.summary} The process went on logging for {format_duration(ran_on)},"
        " so it may have got over this.",
    )


def _first_cause(failures: Sequence[Cascade]) -> Cascade:
    def first(*roles: str) -> Cascade | None:
        return next((cascade for cascade in failures if cascade.role in roles), None)

    errors = [cascade for cascade in failures if cascade.role in ("error", "fallout")]
    if cause := first("cause"):
        # An error with no signature outranks a known cause only by clearly coming first elsewhere.
        earlier = (e for e in errors if _TIE_SECONDS < (e.lead_over(cause) or 0) <= cause.reach)
        return next((error for error in earlier if error.process is not cause.process), cause)
    wait = first("timeout") or first("symptom")
    if wait is None:
        named = (e for e in errors if e.root.signature.certainty != "unknown")
        ties = (e for e in named if abs(errors[0].lead_over(e) or 0) <= _TIE_SECONDS)
        return next(ties, errors[0]) if errors else failures[0]
    for error in errors:
        lead = error.lead_over(wait)
        if lead is None and (error.place[0] != wait.place[0] or error.place < wait.place):
            return error
        if lead is not None and lead > _TIE_SECONDS:
            return error
    return wait


def _stands_apart(cascade: Cascade, first: Cascade) -> bool:
    """Whether it is a failure in its own right, which `first` does not explain."""
    if cascade.role == "timeout":
        is_explained = first.root.signature.certainty != "unknown"
        return not is_explained or (cascade.lead_over(first) or 0) > _TIE_SECONDS
    return cascade.role == "cause"


def _ties(first: Cascade, failures: Sequence[Cascade]) -> tuple[str, ...]:
    for other in failures:
        lead = first.lead_over(other)
        elsewhere = other.process.host != first.process.host and other.role == first.role
        if elsewhere and lead is not None and abs(lead) <= _TIE_SECONDS:
            return (
                f"{other.process.subject} failed within {_TIE_SECONDS} s of it. Clocks differ"
                " between hosts, so either may have been first.",
            )
    return ()


def _remarks(run: Sequence[ProcessLog]) -> list[str]:
    hits = (hit for process in run for hit in process.hits if hit.signature.role == "support")
    return list(dict.fromkeys(hit.signature.summary for hit in hits if hit.signature.summary))[:1]


def _earlier_runs(cascades: runs.Cascades, run: set[ProcessLog]) -> tuple[str, ...]:
    earlier = sorted((p for p in cascades if p not in run), key=lambda process: -process.last)
    failed = [_first_cause(cascades[process]) for process in earlier if cascades[process]]
    notes = [
        f"An earlier run is left out, which ended in errors at"
        f" {datetime.fromtimestamp(cascade.process.last):%Y-%m-%d %H:%M:%S}."
        f" They begin at {cascade.place[0]}:{cascade.place[1]}."
        for cascade in failed[:_NOTED_RUNS]
    ]
    if len(failed) > _NOTED_RUNS:
        notes.append(f"So are {len(failed) - _NOTED_RUNS:,} more failed processes of earlier runs.")
    return tuple(notes)
