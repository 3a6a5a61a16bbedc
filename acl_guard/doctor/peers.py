"""When every error is a timeout, finds the rank that the others were waiting for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from acl_guard.analysis.waits import follow
from acl_guard.doctor.facts import fields
from acl_guard.doctor.model import Evidence, Finding, Subject
from acl_guard.doctor.processes import ProcessLog

_HEARTBEAT_PRIORITY = ("cqe", "stuck", "lost")
_UNEVEN_COLLECTIVES = ("send", "rec", "alltoallv", "allgatherv", "reducescatterv")
_QUOTED_LINES = 8
_READ_THE_CULPRIT = (
    "Find out what that process was doing: read its console output, check dmesg for a kill, or"
    " run `acl-guard doctor PID` on its host while it hangs."
)


def with_culprit(
    finding: Finding, waiters: Sequence[ProcessLog], run: Sequence[ProcessLog]
) -> Finding:
    """Name the culprit, if the logs allow. `waiters` timed out, the earliest first."""
    waiting = set(waiters)
    silent = [process for process in run if process not in waiting and process.rank is not None]
    better = (
        _by_heartbeat(finding, run)
        or _by_mismatch(finding, waiters)
        or _by_links(finding, waiters, run)
        or _by_silence(finding, silent)
    )
    victims = tuple(process.subject for process in waiters if process.subject != Subject())
    if better is None:
        return replace(finding, process=Subject(), affected=victims)
    return replace(better, affected=tuple(v for v in victims if v != better.process))


def _by_heartbeat(finding: Finding, run: Sequence[ProcessLog]) -> Finding | None:
    reports = [(k[1], k[2], line) for p in run for k, line in p.facts.items() if k[0] == "culprit"]
    for word in _HEARTBEAT_PRIORITY:
        named = {place: (state, line) for place, state, line in reports if word in state.lower()}
        for place, (state, _) in named.items():
            address, _, device = place.rpartition("/")
            culprit = Subject(device=int(device) if device.isdecimal() else None, host=address)
            for process in run:
                if (process.address, process.device) == (address, culprit.device):
                    culprit = process.subject
            summary = f"HCCL's heartbeat names {place} (host/device): {state}."
            if len(named) > 1:
                others = ", ".join(list(named)[1:_QUOTED_LINES])
                summary += (
                    f" It also names {others}; ranks that lose each other suggest the network."
                )
            return replace(
                finding,
                certainty="known" if len(named) == 1 else "likely",
                summary=f"{summary} The rank that reports this is a victim.",
                evidence=tuple(line for _, line in named.values())[:_QUOTED_LINES],
                advice=_READ_THE_CULPRIT,
                process=culprit,
            )
    return None


def _by_mismatch(finding: Finding, waiters: Sequence[ProcessLog]) -> Finding | None:
    calls: dict[tuple[str, str], dict[str, ProcessLog]] = {}
    for process in waiters:
        values = fields(" ".join(line.text for line in _collective_lines(process)))
        operator = values.get("tag", "").partition("_")[0]
        if not values.keys() >= {"group", "index", "tag", "count", "datatype"}:
            continue
        if not any(word in operator.lower() for word in _UNEVEN_COLLECTIVES):
            call = f"{operator} of {values['count']} {values['datatype']}"
            calls.setdefault((values["group"], values["index"]), {}).setdefault(call, process)
    for (_, index), callers in calls.items():
        if len(callers) > 1:
            ran = "; ".join(f"{_short(process)} ran {call}" for call, process in callers.items())
            lines = [line for process in callers.values() for line in _collective_lines(process)]
            return replace(
                finding,
                certainty="known",
                summary=f"The ranks made different collective calls at index {index}, so each"
                f" waited for the other: {ran}.",
                evidence=tuple(lines[:_QUOTED_LINES]),
                advice="Make every rank call the same collectives in the same order. Look for a"
                " branch on the rank, or on data that differs between ranks.",
                process=Subject(),
            )
    return None


def _by_links(
    finding: Finding, waiters: Sequence[ProcessLog], run: Sequence[ProcessLog]
) -> Finding | None:
    by_rank = {process.rank: process.subject for process in run}
    by_device = {(process.host, process.device): process.subject for process in run}
    links: dict[Subject, dict[Subject, Evidence]] = {}
    for process in waiters:
        for (kind, other, *own), line in process.facts.items():
            peer = None
            # A rank is relative to its communicator. Trust it where the waiter's own rank agrees.
            if kind == "waits for rank" and own[0] in ("", str(process.rank)):
                peer = by_rank.get(int(other), Subject(rank=int(other)))
            elif kind == "waits for device":
                place = (process.host, int(other))
                peer = by_device.get(place, Subject(device=place[1], host=place[0]))
            if peer is not None and peer != process.subject:
                links.setdefault(process.subject, {}).setdefault(peer, line)
    if not links:
        return None
    # The next in line explains most. Later links often only repeat it for the same culprit.
    trail = follow(next(iter(links)), lambda waiter: list(links.get(waiter, ()))[:1])
    path = trail.paths[0] if trail.paths else (*trail.approach, *trail.cycle, trail.cycle[0])
    culprit = path[-1]
    if trail.cycle or any(process.subject == culprit for process in waiters):
        return None
    ending = "logged no error" if culprit in by_rank.values() else "has no error in these logs"
    return replace(
        finding,
        summary=f"The waits lead to {culprit}, which {ending}. Each of these timed out on the next:"
        f" {' -> '.join(f'({subject})' for subject in path)}.",
        evidence=tuple(links[a][b] for a, b in pairwise(path))[-_QUOTED_LINES:],
        advice=_READ_THE_CULPRIT,
        process=culprit,
    )


def _by_silence(finding: Finding, silent: Sequence[ProcessLog]) -> Finding | None:
    if not silent:
        return None
    first = min(silent, key=lambda process: process.last)
    names = ", ".join(_short(process) for process in silent[:_QUOTED_LINES])
    return replace(
        finding,
        summary=f"{finding.summary} A rank that was killed or stuck logs no timeout, and {names}"
        " logged none.",
        advice=_READ_THE_CULPRIT,
        process=first.subject if len(silent) == 1 else Subject(),
    )


def _collective_lines(process: ProcessLog) -> list[Evidence]:
    lines = (line for key, line in process.facts.items() if key[0] == "collective")
    return list(dict.fromkeys(lines))


def _short(process: ProcessLog) -> str:
    return f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"
