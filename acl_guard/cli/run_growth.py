"""How `acl-guard run` learns of growth: from samples in memory, and from any recording."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from acl_guard.analysis.leaks import Verdict
from acl_guard.analysis.suppressions import Suppression
from acl_guard.errors import InputError
from acl_guard.ledger.job import Job
from acl_guard.ledger.sampler import Sampler
from acl_guard.ledger.snapshot import Snapshot

if TYPE_CHECKING:
    from acl_guard.analysis.growth import Study

# Samples come quickly at first, so that a short job has enough, and then ever more seldom.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.2, 60
_RUN_PARTS = 200
_MOST_CPU_PARTS = 25  # Sampling takes at most one such part of a core, after the first few.
_FIRST_SAMPLES, _FIRST_CPU_PARTS = 32, 3


class GrowthWatch:
    """Samples a job. It imports numpy only once there is something to judge."""

    def __init__(self, job: Job, folder: str | None) -> None:
        self._job, self._sampler, self._recorder = job, Sampler(), None
        self._studies: dict[str, Study] = {}
        self._started = self._due = time.monotonic()
        self._failure = ""
        if folder:
            from acl_guard.ledger.recording import Recorder

            self._recorder = Recorder(folder)

    def chores(self, every: float) -> dict[Callable[[], object], float]:
        """What to call while the job runs, and every how many seconds."""
        chores: dict[Callable[[], object], float] = {self._sample_if_due: _SHORTEST_SECONDS}
        if recorder := self._recorder:
            chores[lambda: recorder.sample(self._job.snapshots())] = every
        return chores

    def add_to(
        self,
        verdict: Verdict,
        last: Sequence[Snapshot],
        suppressions: Sequence[Suppression],
        status: int,
    ) -> Verdict:
        """Add growth to the verdict on the `last` snapshots of a job that ended with `status`."""
        self._sample(last, is_last=True)
        if status:  # For whoever reads the recordings later.
            failure = f"its command failed, with status {status}"
            last = [one.with_gap("failed", failure) if one.has_activity else one for one in last]
        notes = self._read_recordings(last)
        verdict = replace(verdict, gaps=[*verdict.gaps, *filter(None, [self._failure])])
        if self._studies:
            from acl_guard.analysis import growth

            # Every leak has been judged, and whoever else fills the device is not part of the job.
            lenient: list[growth.Doubt] = ["samples", "device"]
            lenient += [] if self._recorder else ["rise"]
            verdict = growth.add_to(verdict, self._studies.values(), suppressions, lenient)
        return replace(verdict, notes=[*verdict.notes, *notes])

    def _sample_if_due(self) -> None:
        if (now := time.monotonic()) >= self._due:
            began = time.thread_time()
            self._sample(self._job.snapshots())
            period = min((now - self._started) / _RUN_PARTS, _LONGEST_SECONDS)
            parts = _MOST_CPU_PARTS if self._sampler.most > _FIRST_SAMPLES else _FIRST_CPU_PARTS
            cost = min(parts * (time.thread_time() - began), _LONGEST_SECONDS)
            self._due = now + max(period, cost)

    def _sample(self, snapshots: Sequence[Snapshot], *, is_last: bool = False) -> None:
        try:
            for history in self._sampler.sample(snapshots, last=is_last):
                from acl_guard.analysis import growth

                self._studies[history.latest.process.id] = growth.study(history)
        except (MemoryError, ImportError) as error:  # The report on leaks must not go with it.
            self._failure = f"Growth could not be judged: {error!r}."

    def _read_recordings(self, last: Sequence[Snapshot]) -> list[str]:
        """A recording that can be judged comes first, so that `report` agrees. Returns notes."""
        if not (recorder := self._recorder):
            return []
        from acl_guard.analysis import growth
        from acl_guard.ledger import recording

        recorder.sample(last, last=True)
        notes = [f"{recorder.lost} samples were lost: {recorder.error}"] if recorder.lost else []
        for path in recorder.paths:
            try:
                study = growth.study(recording.history(path))
            except (InputError, MemoryError) as error:
                notes.append(str(error) or f"There was too little memory to judge {path}.")
                continue
            if study.judged or study.latest.process.id not in self._studies:
                self._studies[study.latest.process.id] = study
        return notes
