"""A verdict as JSON. The keys are public: they may be added to, and never changed."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from acl_guard.analysis.leaks import Growth, Verdict
from acl_guard.ledger.model import Finding, Group, Shortage, Stack


def to_json(verdict: Verdict) -> dict[str, Any]:
    """The whole report, as plain data."""
    return {
        "verdict": verdict.verdict,
        "leaks": list(map(group_to_json, verdict.leaks)),
        "held": list(map(group_to_json, verdict.held)),
        "growth": list(map(_growth_to_json, verdict.growth)),
        "findings": list(map(_finding_to_json, verdict.findings)),
        "shortages": list(map(_shortage_to_json, verdict.shortages)),
        "gaps": verdict.gaps,
        "notes": verdict.notes,
        "suppressed": verdict.suppressed,
        "processes": list(map(asdict, verdict.processes)),
        "calls": verdict.calls,
    }


def group_to_json(group: Group) -> dict[str, Any]:
    """One group, with its site's fields beside its totals."""
    totals = {"kind": group.kind, "count": group.count, "bytes": group.bytes}
    process = {"pid": group.pid, "rank": group.rank}
    return totals | group.site._asdict() | {"stack": stack_to_json(group.stack)} | process


def stack_to_json(stack: Stack) -> list[dict[str, Any]]:
    """Frames, innermost first. Only native ones have a `library`."""
    return [
        {key: value for key, value in frame._asdict().items() if key != "library" or value}
        for frame in stack
    ]


def _growth_to_json(growth: Growth) -> dict[str, Any]:
    return group_to_json(growth.group) | {
        "host": growth.process.host,
        "attempt": growth.process.attempt,
        "sites": max(len(growth.parts), 1),
        "unit": "bytes" if growth.in_bytes else "handles",
        "onset": growth.onset,
        "onset_step": growth.onset_step,
        "rate_per_hour": growth.per_hour,
        "rate_per_step": growth.per_step,
        "as_of": growth.as_of,
        "limit": growth.limit,
        "seconds_to_limit": growth.seconds_left,
    }


def _finding_to_json(finding: Finding) -> dict[str, Any]:
    sites = {role: stack_to_json(stack) for role, stack in finding.sites.items()}
    return asdict(finding) | {"stack": sites.get("misused", []), "sites": sites}


def _shortage_to_json(shortage: Shortage) -> dict[str, Any]:
    return {
        "time": shortage.time,
        "code": shortage.code,
        "recovered": shortage.recovered,
        "request": group_to_json(shortage.request),
        "holders": list(map(group_to_json, shortage.holders)),
    }
