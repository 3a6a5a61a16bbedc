"""A diagnosis as text and as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from acl_guard.doctor.model import Diagnosis, Finding, Subject
from acl_guard.report.escape import printable

_QUALIFIERS = {"known": "", "likely": " (likely)", "unknown": " (cannot tell)"}
_NAMED_PROCESSES = 6


def render(diagnosis: Diagnosis) -> str:
    """The diagnosis for a terminal: the cause, the evidence, then the next step."""
    lines = list(_finding_lines("Cause", diagnosis.first))
    for finding in diagnosis.further:
        lines += ["", *_finding_lines("Also", finding)]
    if diagnosis.notes:
        lines += ["", *(line for note in diagnosis.notes for line in _wrap(f"Note: {note}"))]
    return "\n".join(map(printable, lines))


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    """The first finding's fields, then the further `findings` and the `notes`."""
    return _fields(diagnosis.first) | {
        "findings": [_fields(finding) for finding in diagnosis.further],
        "notes": list(diagnosis.notes),
    }


def _fields(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "certainty": finding.certainty,
        "summary": finding.summary,
        "evidence": [
            {"file": item.file or None, "line": item.line or None, "text": item.text}
            for item in finding.evidence
        ],
        "advice": finding.advice,
        "process": finding.process._asdict(),
        "affected": [process._asdict() for process in finding.affected],
    }


def _finding_lines(title: str, finding: Finding) -> Iterator[str]:
    yield f"{title}: {finding.cause}{_QUALIFIERS[finding.certainty]}"
    yield from _wrap(finding.summary)
    is_named = finding.process != Subject()
    if is_named:
        yield f"{'First to stop' if finding.affected else 'Process'}: {finding.process}"
    if finding.affected:
        names = [str(process) for process in finding.affected[:_NAMED_PROCESSES]]
        if more := len(finding.affected) - len(names):
            names.append(f"and {more:,} more")
        yield from _wrap(f"{'Also stopped' if is_named else 'Waiting'}: {'; '.join(names)}")
    if finding.evidence:
        yield "Evidence:"
    for item in finding.evidence:
        if item.file:
            yield f"  {item.file}:{item.line}" if item.line else f"  {item.file}"
        yield f"{'    ' if item.file else '  '}{item.text}"
    if finding.advice:
        yield from _wrap(f"Next: {finding.advice}")


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(
        text, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
