"""Decides when `run --stall` has something new to say."""

from __future__ import annotations

from collections.abc import Sequence

from acl_guard.doctor import live
from acl_guard.doctor.output import render
from acl_guard.ledger.snapshot import Snapshot

_Stall = tuple[str, str | float]
"""A process, and when it stopped or what it polls for."""


class StallWatcher:
    """Explains each stall of a job once, when it has lasted `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: dict[_Stall, float] = {}
        self._due: set[_Stall] = set()
        self._told: object = None

    def look(self, snapshots: Sequence[Snapshot]) -> str:
        """The report on a stall that has none yet, if any. Give it the ended processes too."""
        began, due, stalled = {}, set(), []
        for snapshot in snapshots:
            if snapshot.process.state == "live" and (found := live.stall(snapshot, self._seconds)):
                since = found.time or 0
                # A loop that polls is in a new call at each look, so it goes by what it waits for.
                is_poll = snapshot.time - since < self._seconds
                key = (snapshot.process.id, found.summary if is_poll else since)
                began[key] = self._began.get(key, since)
                if snapshot.time - began[key] >= self._seconds:
                    due.add(key)
                    if key not in self._due:
                        stalled.append(snapshot)
        self._began, self._due = began, due
        if not due:
            self._told = None
        if not stalled:
            return ""
        # Ranks explain each other, and they stop a moment apart. Other processes stand alone.
        is_ranked = any(snapshot.process.rank is not None for snapshot in stalled)
        ranks = [s for s in snapshots if s.process.rank is not None] if is_ranked else []
        alone = [snapshot for snapshot in stalled if snapshot.process.rank is None]
        diagnosis = live.diagnose([*ranks, *alone], self._seconds / 2)
        first = diagnosis.first
        told, self._told = self._told, (first.cause, first.process, first.time)
        return "" if told == self._told else render(diagnosis)
