"""Reads and studies the pids, recordings and folders that `acl-guard report` is given."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from acl_guard.analysis import growth, ranks
from acl_guard.analysis.growth import Study
from acl_guard.errors import InputError
from acl_guard.ledger import host, recording
from acl_guard.ledger.recording import History
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report.growth import moment

_FILES_FOR_A_WORKER = 32
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Source:
    """One process, as a recording or its ledger has it."""

    study: Study
    path: Path | None = None
    cut_off: bool = False
    """The recording has stopped without its writer saying so."""
    earlier: Snapshot | None = None
    """The sample that a diff over a duration starts from."""


@dataclass
class Job:
    """Every process that was named, each one once."""

    sources: list[Source] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    @property
    def snapshots(self) -> list[Snapshot]:
        """The last that is known of each process."""
        return [source.study.latest for source in self.sources]


def read(words: Sequence[str], back: float | None = None) -> Job:
    """Study every source. `back` asks also for the sample that many seconds before the last."""
    sources: list[Source] = []
    named: dict[Path, bool] = {}
    for word in words:
        path = Path(word)
        if not word:  # As from a variable that is not set. It would mean the current folder.
            raise InputError("A source is empty. Name a pid, a recording or a folder of them.")
        if path.is_dir():
            if not (found := recording.find(path)):
                raise InputError(f"{word} has no recordings. `run --record DIR` writes them.")
            named = dict.fromkeys(found, False) | named
        elif word.isascii() and word.isdigit() and not path.exists():
            sources.append(Source(Study(host.read_pid(int(word)), 1)))
        else:
            named[path] = True

    # One bad file in a folder must not hide the other ranks, but it does leave a gap.
    refusals = []
    for path, result in zip(
        named, _with_progress(_study_all(list(named), back), len(named)), strict=True
    ):
        if isinstance(result, Source):
            sources.append(result)
        elif named[path]:
            raise InputError(result)
        else:
            refusals.append(result)
    if not sources:
        raise InputError(refusals[0])
    job = Job(_one_for_each_process(sources), refusals[:5])
    if len(refusals) > 5:
        job.gaps.append(f"{len(refusals) - 5:,} more recordings could not be read.")
    if stopped := [source.study.latest for source in job.sources if source.cut_off]:
        job.gaps.append(
            f"The recording of {ranks.names(s.process for s in stopped)} stops at"
            f" {moment(max(s.time for s in stopped))}, before the process's end. It was killed,"
            " the disk was full, or this is a copy."
        )
    return job


def _study_all(paths: list[Path], back: float | None) -> Iterator[Source | str]:
    cores = len(os.sched_getaffinity(0))
    workers = min(cores, len(paths) // _FILES_FOR_A_WORKER, _MOST_WORKERS)
    if workers < 2:
        yield from (_study(path, back) for path in paths)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _ignore_interrupts)
    try:
        yield from pool.map(_study, paths, [back] * len(paths), chunksize=4)
    finally:
        pool.shutdown(cancel_futures=True)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _study(path: Path, back: float | None) -> Source | str:
    try:
        history = recording.history(path)
    except InputError as error:
        return str(error)
    latest = history.latest
    cut_off = False
    if latest.process.state == "live" and not history.finished:
        ended = recording.has_ended(latest.process)
        cut_off = ended or _overdue(history)
        if ended:
            latest = replace(latest, process=replace(latest.process, state="killed"))
            history = replace(history, latest=latest)
    earlier = None if back is None else history.at(latest.time - back)
    return Source(growth.study(history), path, cut_off, earlier)


def _overdue(history: History) -> bool:
    """Whether several samples should have come by now, allowing for another host's clock."""
    every = history.time[-1] - history.time[-2] if len(history) > 1 else 0
    return bool(time.time() - history.time[-1] > 3 * every + 300)


def _with_progress(results: Iterable[Source | str], total: int) -> Iterator[Source | str]:
    terminal = sys.stderr.isatty()
    due = time.monotonic() + 1
    shown = False
    for done, result in enumerate(results, 1):
        if time.monotonic() > due and done < total:
            line = f"Reading recordings: {done:,} of {total:,}"
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
            due, shown = time.monotonic() + (0.2 if terminal else 5), True
        yield result
    if shown and terminal:
        print("\x1b[K", end="", file=sys.stderr, flush=True)


def _one_for_each_process(sources: list[Source]) -> list[Source]:
    """Where sources share a process, join the longest history with the newest snapshot."""
    merged: dict[str, Source] = {}
    for source in sorted(sources, key=lambda source: source.study.latest.time):
        latest = source.study.latest
        other = merged.get(latest.process.id)
        if other and other.study.samples > source.study.samples:
            source = replace(
                other, study=replace(other.study, latest=latest), cut_off=source.cut_off
            )
        merged[latest.process.id] = source

    def order(source: Source) -> tuple[bool, int, float]:
        process = source.study.latest.process
        return process.rank is None, process.rank or 0, process.started

    return sorted(merged.values(), key=order)
