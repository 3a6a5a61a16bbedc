"""The live view: why processes hang or died, as a pure function of their snapshots."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from acl_guard.doctor import blocked, failures
from acl_guard.doctor.failures import last_active
from acl_guard.doctor.model import Diagnosis, Evidence, Finding, Subject
from acl_guard.doctor.ordering import Ordering
from acl_guard.ledger.model import Call, Process
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.units import format_duration

STALLED_AFTER = 1.0
"""The default for how many seconds without progress make a stall."""

_MISUSES_THAT_HANG = ("wait-without-record", "early-event-reuse")
_LAUNCH_SECONDS = 300
_SHOWN_THREADS = 4
_SHOWN_RANKS = 3
_SEE_THE_SCRIPT = "See where the script is, with `py-spy dump --pid PID` or faulthandler."


def diagnose(snapshots: Iterable[Snapshot], stalled_after: float = STALLED_AFTER) -> Diagnosis:
    """Why these processes hang or died. The cause is `none` while all are making progress."""
    every = list(snapshots)
    job = _latest_run(every)
    notes = [f"pid {s.process.pid}: {gap}" for s in job for gap in s.coverage.gaps.values()]
    if len(job) < len(every):
        notes.append(f"{len(every) - len(job):,} process(es) of earlier runs are left out.")
    hosts = {snapshot.process.host for snapshot in job}
    stopped = []
    for snapshot in job:
        finding = stall(snapshot, stalled_after)
        if finding and finding.cause == "blocked-in-runtime":
            finding = failures.misuse(snapshot, ["call-after-fork"]) or finding
        elif finding.cause == "other" if finding else snapshot.process.state != "live":
            finding = failures.explain(snapshot, every) or finding
        subject = _subject(snapshot, with_host=len(hosts) > 1)
        stopped.append((snapshot, finding and replace(finding, process=subject), subject))
    findings = sorted((f for _, f, _ in stopped if f), key=lambda finding: finding.time or 0)
    if not findings:
        return Diagnosis(_healthy(job), notes=tuple(notes))
    waiting = [f for f in findings if f.cause == "blocked-in-runtime"]
    own = [f for f in findings if f.cause not in ("blocked-in-runtime", "other")]
    ranks = {subject: snapshot for snapshot, _, subject in stopped if subject.rank is not None}
    first = own[0] if own else _across_ranks(waiting, findings, ranks) or (waiting or findings)[0]
    affected = tuple(f.process for f in findings if f.process != first.process)
    further = {f.cause: f for f in reversed(own) if f.cause != first.cause}
    return Diagnosis(replace(first, affected=affected), tuple(further.values()), tuple(notes))


def _latest_run(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Leave out earlier attempts, and each process that had ended before its successor began."""
    if not snapshots:
        return []

    def seat(process: Process) -> object:
        return (process.host, process.program) if process.rank is None else process.rank

    def ended(snapshot: Snapshot) -> float:
        is_live = snapshot.process.state == "live"
        return max(snapshot.time if is_live else last_active(snapshot), snapshot.process.started)

    processes = sorted((snapshot.process for snapshot in snapshots), key=lambda p: p.started)
    newest = processes[-1]
    taken = {seat(process): process.started for process in processes}
    launch = min(s.process.started for s in snapshots if ended(s) >= newest.started)
    return [
        snapshot
        for snapshot in snapshots
        if ended(snapshot) >= max(taken[seat(snapshot.process)], launch - _LAUNCH_SECONDS)
        and (snapshot.process.attempt >= newest.attempt or snapshot.process.state == "live")
    ]


def _calls(snapshot: Snapshot) -> list[Call]:
    return sorted(snapshot.calls, key=lambda call: call.started)


def stall(snapshot: Snapshot, stalled_after: float) -> Finding | None:
    """What one process is stuck on, if it has stopped."""
    calls = _calls(snapshot)
    if snapshot.process.state == "exited" or not calls:
        return None
    stuck = [c for c in calls if c.in_flight and snapshot.time - c.started >= stalled_after]
    if stuck:
        return _stuck_for_good(snapshot, stuck) or _blocked(snapshot, stuck)
    # A loop that polls never stops calling, so only what it polls can give it away.
    polls = [call for call in calls if _may_poll(call, snapshot.time - call.started, stalled_after)]
    if polls and (finding := _stuck_for_good(snapshot, polls)) and finding.certainty == "known":
        return replace(finding, certainty="likely")
    if snapshot.process.state == "live" and snapshot.time - calls[-1].started >= stalled_after:
        idle = format_duration(snapshot.time - calls[-1].started)
        return Finding(
            "other",
            "likely",
            "No thread is in an ACL call, so if the job is stuck, the script is at fault and not"
            f" the device. Its last call was {idle} ago.",
            (_describe(calls[-1], snapshot),),
            _SEE_THE_SCRIPT.replace("PID", str(snapshot.process.pid)),
            time=calls[-1].started,
        )
    return None


def _may_poll(call: Call, age: float, stalled_after: float) -> bool:
    if "Query" in call.function or "WithTimeout" in call.function:
        return age < stalled_after
    # `await stream.done()` shows as a synchronise that keeps returning with the work undone.
    return "Synchronize" in call.function and not call.in_flight and age < STALLED_AFTER


def _stuck_for_good(snapshot: Snapshot, stuck: Sequence[Call]) -> Finding | None:
    ordering = Ordering(snapshot)
    threads = [_describe(call, snapshot) for call in stuck[:_SHOWN_THREADS]]
    for call in stuck:
        if finding := blocked.stuck_for_good(call, ordering):
            evidence = dict.fromkeys([_describe(call, snapshot), *finding.evidence, *threads])
            if not snapshot.coverage.complete:  # The record may be among the missed calls.
                finding = replace(finding, certainty="likely")
            return replace(finding, evidence=tuple(evidence), time=call.started)
    return None


def _blocked(snapshot: Snapshot, stuck: Sequence[Call]) -> Finding:
    threads = [_describe(call, snapshot) for call in stuck[:_SHOWN_THREADS]]
    call = stuck[0]
    is_live = snapshot.process.state == "live"
    summary = (
        f"{call.function} has not returned, and no missing record or cycle of waits explains it."
        " Likely reasons are a long or hung kernel, or a collective that a rank has not reached."
    )
    if not is_live:
        summary = f"The process was killed or crashed in {call.function}, and may have hung there."
    elif "RecordEvent" in call.function:
        summary = f"{call.function} has not returned. It blocks when no event ID is free."
    misuses = (f for f in snapshot.findings if f.code in _MISUSES_THAT_HANG)
    suspects = [blocked.at(f.sites.get("misused", ()), f"earlier, {f.code}") for f in misuses]
    ahead = blocked.waits_ahead(call, Ordering(snapshot))
    return Finding(
        "blocked-in-runtime",
        "likely" if is_live else "unknown",
        summary,
        tuple(dict.fromkeys([*threads, *ahead, *suspects[:_SHOWN_THREADS]])),
        "Give the doctor the other ranks too, and the logs (~/ascend/log and ~/ascend/atrace)."
        " `npu-smi info` shows whether the device is still computing.",
        time=call.started,
    )


def _across_ranks(
    waiting: Sequence[Finding], findings: Sequence[Finding], ranks: dict[Subject, Snapshot]
) -> Finding | None:
    """Put ranks that wait on the device down to the one that stopped calling it."""
    waiters = {finding.process: finding for finding in waiting if finding.process in ranks}
    # Where others still wait, a rank that was killed in a call is no fellow victim.
    waiters = {s: f for s, f in waiters.items() if ranks[s].process.state == "live"} or waiters
    stopped = {finding.process for finding in findings}
    # A rank's helpers, such as its data loaders, inherit its number and may well be idle or gone.
    busy = (
        s for s in ranks if s not in stopped and ranks[s].process.state == "live" and ranks[s].calls
    )
    accounted_for = {subject.rank for subject in (*waiters, *busy)}
    absent = [
        subject
        for subject, snapshot in ranks.items()
        if subject.rank not in accounted_for
        and (subject in stopped or snapshot.process.state == "exited")
    ]
    if not waiters or len(absent) + len(waiters) < 2:
        return None
    culprit = min(absent or waiters, key=lambda subject: last_active(ranks[subject]))
    snapshot = ranks[culprit]
    evidence = [_describe(call, snapshot) for call in _calls(snapshot)[-1:]]
    evidence = [line._replace(text=f"rank {culprit.rank}: {line.text}") for line in evidence]
    for subject in [subject for subject in waiters if subject != culprit][:_SHOWN_RANKS]:
        line = waiters[subject].evidence[0]
        evidence.append(line._replace(text=f"rank {subject.rank}: {line.text}"))
    if not absent:
        summary = (
            f"Every stopped rank is waiting in the runtime, and rank {culprit.rank} stopped first."
        )
        advice = f"Check that all ranks make the same collective calls. {waiters[culprit].advice}"
        return replace(waiters[culprit], summary=summary, evidence=tuple(evidence), advice=advice)
    state, advice = {
        "live": ("is in its script, not in an ACL call", _SEE_THE_SCRIPT),
        "exited": ("has exited", "Read that rank's console output for why it left early."),
        "killed": ("was killed or crashed", "Read that rank's console output, and dmesg."),
    }[snapshot.process.state]
    return Finding(
        "peer-rank-stuck",
        "likely",
        f"Rank {culprit.rank} stopped first: it {state}, while {len(waiters):,} other rank(s) wait"
        " in the runtime.",
        tuple(evidence),
        advice.replace("PID", str(culprit.pid)),
        culprit,
        time=last_active(snapshot),
    )


def _healthy(job: Sequence[Snapshot]) -> Finding:
    active = [snapshot for snapshot in job if _calls(snapshot)]
    if not active:
        summary = "No ACL call has been seen, so if the job is stuck, it is stuck in the script."
        return Finding("none", "unknown", summary, advice=_SEE_THE_SCRIPT)
    evidence = tuple(_describe(_calls(s)[-1], s) for s in active[:_SHOWN_THREADS])
    if all(snapshot.process.state == "exited" for snapshot in job):
        return Finding("none", "known", "The job has exited, with no hang or shortage.", evidence)
    return Finding("none", "known", "Nothing has stalled: the last ACL call is recent.", evidence)


def _describe(call: Call, snapshot: Snapshot) -> Evidence:
    thread = f"thread {call.thread_id}" + (f" ({call.thread_name})" if call.thread_name else "")
    span = format_duration(max(snapshot.time - call.started, 0))
    if snapshot.process.state != "live":
        doing = "ended inside" if call.in_flight else "last called"
        return blocked.at(call.stack, f"{thread} {doing} {call.function}")
    if call.in_flight:
        return blocked.at(call.stack, f"{thread} has been in {call.function} for {span}")
    return blocked.at(call.stack, f"{thread} last called {call.function}, {span} ago")


def _subject(snapshot: Snapshot, *, with_host: bool) -> Subject:
    process = snapshot.process
    device = snapshot.devices[0].physical if len(snapshot.devices) == 1 else None
    return Subject(process.pid, process.rank, device, process.host if with_host else "")
