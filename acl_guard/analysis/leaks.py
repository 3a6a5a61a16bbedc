"""Decides which handles are leaks, and what the verdict is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from acl_guard import frameworks
from acl_guard.analysis.suppressions import Suppression
from acl_guard.ledger.model import Finding, Group, Process, Shortage, Site, in_bytes
from acl_guard.ledger.snapshot import Snapshot, largest_first


@dataclass(frozen=True)
class Growth:
    """One site of one process that keeps growing. Rates are in bytes, or else in handles."""

    group: Group
    """What it had at the last sample that was judged."""
    process: Process
    onset: float
    onset_step: int | None
    per_hour: float
    per_step: float | None
    as_of: float
    limit: int | None = None
    seconds_left: float | None = None
    """From `as_of` until the device runs out, at the pace of all this process's growth there."""
    peers: int = 1
    """How many processes of the job were judged."""
    sure: bool = True
    """If not, it is too new or too erratic to be called growth yet."""
    parts: frozenset[Site] = frozenset()
    """The `ranks.common` of each site that was added up. The group has what they share."""

    @property
    def in_bytes(self) -> bool:
        """Whether its rates are in bytes."""
        return in_bytes(self.group.kind, self.group.peak_bytes)


@dataclass(frozen=True)
class Verdict:
    """What was found in a job, or by a gate."""

    leaks: list[Group] = field(default_factory=list)
    held: list[Group] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    shortages: list[Shortage] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    suppressed: int = 0
    """How many leaked handles and findings the suppressions excused."""
    processes: list[Process] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    """How many calls of each ACL function succeeded."""

    @property
    def verdict(self) -> str:
        """The first that applies of misuse, leaks, growth, incomplete and clean."""
        evidence = {
            "misuse": self.findings,
            "leaks": self.leaks,
            "growth": self.growth,
            "incomplete": self.gaps,
        }
        return next((name for name, found in evidence.items() if found), "clean")

    @property
    def exit_code(self) -> int:
        """0 for clean, 3 for incomplete, else 1."""
        return {"clean": 0, "incomplete": 3}.get(self.verdict, 1)

    def without(self, suppressions: Sequence[Suppression]) -> Verdict:
        """The same, with what the suppressions excuse counted and left out."""
        leaks = [g for g in self.leaks if not any(rule.matches(g) for rule in suppressions)]
        findings = [f for f in self.findings if not any(rule.matches(f) for rule in suppressions)]
        excused = _count([*self.leaks, *self.findings]) - _count([*leaks, *findings])
        return replace(self, leaks=leaks, findings=findings, suppressed=self.suppressed + excused)


def judge(snapshots: Iterable[Snapshot], suppressions: Sequence[Suppression] = ()) -> Verdict:
    """Judge a job by the last snapshot of each of its processes."""
    found = Verdict()
    used = [snapshot for snapshot in snapshots if snapshot.has_activity]
    used.sort(key=lambda s: (s.process.rank is None, s.process.rank, s.process.started))
    for snapshot in used:
        process = snapshot.process
        who = describe(process)
        for group in _never_released(snapshot):
            is_leak = not group.site.held and (group.reclaimed or process.state == "exited")
            (found.leaks if is_leak else found.held).append(group)
        found.findings.extend(snapshot.findings)
        found.shortages.extend(snapshot.shortages)
        found.processes.append(process)
        found.gaps.extend(f"{who}: {gap}." for gap in snapshot.coverage.gaps.values())
        found.notes.extend(f"{who}: {note}." for note in _notes(snapshot))
        is_explained = "no-ledger" in snapshot.coverage.gaps or _is_idle_pool_worker(snapshot)
        if process.state == "killed" and not is_explained:
            found.gaps.append(
                f"{who} ended without running its exit handlers (a signal, _exit or exec), "
                "so what it had open is listed as held."
            )
        for function, count in snapshot.coverage.calls.items():
            found.calls[function] = found.calls.get(function, 0) + count
    if not used:
        found.gaps.append("No ACL call was seen, so there is nothing to judge.")
    elif all(s.calls and not (s.coverage.calls or s.groups or s.findings) for s in used):
        found.gaps.append("No ACL call succeeded. Check the runtime with `acl-guard info`.")
    ordered = replace(found, leaks=largest_first(found.leaks), held=largest_first(found.held))
    return ordered.without(suppressions)


def describe(process: Process | Group | Finding) -> str:
    """Name a process by its rank, if it has one, and its pid."""
    pid = f"pid {process.pid}"
    return pid if process.rank is None else f"rank {process.rank} ({pid})"


def _never_released(snapshot: Snapshot) -> list[Group]:
    """A release that came after the reset is misuse, and its handle is not a leak as well."""
    late: Counter[object] = Counter()
    for finding in snapshot.findings:
        if finding.code == "release-after-reset":
            late[finding.kind, finding.sites.get("acquired", ())] += finding.count
    for group in snapshot.groups:
        if group.reclaimed and (group.kind, group.stack) in late:
            late[group.kind, group.stack] -= group.count
    return [g for g in snapshot.groups if not g.reclaimed or late.get((g.kind, g.stack), -1) < 0]


def _is_idle_pool_worker(snapshot: Snapshot) -> bool:
    """`with Pool()` ends by killing its workers. One with nothing open leaves nothing in doubt."""
    frames = (frame for call in snapshot.calls for frame in call.stack)
    return (
        any(f.function == "worker" and f.file.endswith("/multiprocessing/pool.py") for f in frames)
        and not any(call.in_flight for call in snapshot.calls)
        and all(group.site.held or group.reclaimed for group in snapshot.groups)
    )


def _count(items: Iterable[Group | Finding]) -> int:
    return sum(item.count for item in items)


def _notes(snapshot: Snapshot) -> list[str]:
    notes = list(snapshot.coverage.notes)
    # A framework sets the device once a thread and resets it once.
    has_framework = any(group.site.held in frameworks.NAMES for group in snapshot.groups)
    if snapshot.process.state == "exited" and not has_framework:
        notes += [
            f"device {d.index} was set and never reset" for d in snapshot.devices if d.set_count
        ]
        notes += ["ACL was initialised and never finalized"] if snapshot.init_count else []
    return notes
