"""Sets a starved input pipeline beside the host's I/O pressure at the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from acl_guard.doctor.model import Evidence, Finding
from acl_guard.ledger import recording

_BEFORE_SECONDS = 300
_AFTER_SECONDS = 60
_HIGH_PERCENT = 20


def with_io_pressure(finding: Finding, recordings: Sequence[Path]) -> Finding:
    """Add what the recordings say about I/O round the time of a GetNext timeout."""
    if finding.cause != "input-starvation" or finding.time is None:
        return finding
    readings = []
    for path in recordings:
        history = recording.history(path)
        measured = ~np.isnan(history.io_pressure)
        offset = history.time - finding.time
        near = measured & (offset >= -_BEFORE_SECONDS) & (offset <= _AFTER_SECONDS)
        if near.any():
            earlier = history.io_pressure[measured & (offset < -_BEFORE_SECONDS)]
            usual = f", against {np.median(earlier):.0f}% earlier" if len(earlier) else ""
            is_own = history.latest.process.pid == finding.process.pid
            readings.append((is_own, float(history.io_pressure[near].max()), usual, path))
    if not readings:
        fact = "no recording has the I/O pressure for that time (log times are read as local time)"
        return replace(finding, evidence=(*finding.evidence, Evidence(fact)))
    _, peak, usual, path = max(readings)
    reading = Evidence(f"I/O pressure reached {peak:.0f}% round the timeout{usual}", str(path))
    if peak >= _HIGH_PERCENT:
        verdict = "The host was waiting on I/O at the time, which points to storage."
    else:
        verdict = (
            "The host's I/O pressure was low at the time, which points to preprocessing, or to"
            " network storage, whose waits that figure can miss."
        )
    return replace(
        finding, summary=f"{finding.summary} {verdict}", evidence=(*finding.evidence, reading)
    )
