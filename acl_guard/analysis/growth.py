"""Finds the sites that keep growing: since when, how fast, and how long is left.

One call adds growth to a verdict:

    studies = (growth.study(recording.history(path)) for path in recorder.paths)
    verdict = growth.add_to(verdict, studies, suppressions)

`acl_guard.report.growth.lines(verdict.growth)` is then the text for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from acl_guard.analysis import capacity, ranks, trend
from acl_guard.analysis.leaks import Verdict
from acl_guard.analysis.suppressions import Suppression
from acl_guard.ledger.history import Floats, History, is_memory
from acl_guard.ledger.model import Group, Process, Site
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.units import format_size

TORCH_KIND = "torch_memory"
"""The kind of the growth in what torch has allocated, which has no site."""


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

    def to_json(self) -> dict[str, Any]:
        """The group's own keys, and those of its growth."""
        group = self.group
        return group.site._asdict() | {
            "stack": [
                {k: v for k, v in f._asdict().items() if v or k != "library"} for f in group.stack
            ],
            "count": group.count,
            "bytes": group.bytes,
            "pid": group.pid,
            "rank": group.rank,
            "host": self.process.host,
            "attempt": self.process.attempt,
            "unit": "bytes" if is_memory(self.group.kind) else "handles",
            "onset": self.onset,
            "onset_step": self.onset_step,
            "rate_per_hour": self.per_hour,
            "rate_per_step": self.per_step,
            "as_of": self.as_of,
            "limit": self.limit,
            "seconds_to_limit": self.seconds_left,
        }


@dataclass(frozen=True)
class Study:
    """What the samples of one process show."""

    latest: Snapshot
    samples: int
    """How many could be judged."""
    growth: tuple[Growth, ...] = ()
    unexplained: tuple[tuple[str, float], ...] = ()
    """Totals that grow though no site does: each one's name, and its bytes an hour."""

    @property
    def judged(self) -> bool:
        """Whether there were enough samples."""
        return self.samples >= trend.FEWEST_SAMPLES


def study(history: History) -> Study:
    """Judge one process's recording."""
    end = _end_of_work(history)
    time = history.time[:end]
    if end < trend.FEWEST_SAMPLES or time[0] == time[-1]:
        return Study(history.latest, min(end, len(set(time))))
    found = [*_growing_sites(history, end), *_growing_tensors(history, end)]
    growth = tuple(_with_limit(one, found, history, end) for one in found)
    return Study(history.latest, end, growth, tuple(_unexplained(history, end, found)))


def add_to(
    verdict: Verdict, studies: Iterable[Study], suppressions: Sequence[Suppression] = ()
) -> Verdict:
    """Add the growth of a job's processes to its verdict, with a gap if samples are too few."""
    studies = [one for one in studies if one.latest.has_activity]
    judged = [one for one in studies if one.judged]
    ranked = {one.latest.process.rank for one in judged} - {None}
    found = [replace(g, peers=len(ranked) or len(judged)) for one in judged for g in one.growth]
    growth = [g for g in found if not any(rule.matches(g.group) for rule in suppressions)]
    kept = {id(g) for g in growth}
    # What a process still had when it exited has been counted as a leak already.
    excused = sum(g.group.count for g in found if id(g) not in kept and g.process.state != "exited")
    growth.sort(key=lambda g: (g.seconds_left is None, g.seconds_left, -g.per_hour))

    # A helper that came and went in a long job has had its leaks judged, and cannot grow.
    short = [
        s for s in studies if not (s.judged or (judged and s.latest.process.state == "exited"))
    ]
    gaps = []
    if short:
        most = max(one.samples for one in short)
        gaps.append(
            f"Too few samples to judge growth in {ranks.names(s.latest.process for s in short)}:"
            f" {most}, and it takes {trend.FEWEST_SAMPLES}. Record for longer, or more often, with"
            " `acl-guard run --record DIR --every S` or `Monitor`."
        )
    return replace(
        verdict,
        growth=growth,
        suppressed=verdict.suppressed + excused,
        gaps=[*verdict.gaps, *gaps],
        notes=[*verdict.notes, *_notes(judged)],
    )


def by_site(growth: Iterable[Growth]) -> list[list[Growth]]:
    """Merge the growth of equal sites on different ranks, keeping the order."""
    merged = defaultdict(list)
    for one in growth:
        merged[ranks.common(one.group.site)].append(one)
    return list(merged.values())


def _end_of_work(history: History) -> int:
    """How many samples come before the teardown, whose releases would hide a climb."""
    end = len(history)
    if history.latest.process.state == "exited":
        end -= 1
    if history.finished and end > trend.FEWEST_SAMPLES:
        last = max(end // 20, 3)
        rows = [not site.reclaimed for site in history.sites]
        totals = np.array(
            [part[rows, end - last : end].sum(0) for part in (history.counts, history.bytes)]
        )
        working = np.flatnonzero((totals >= 0.75 * totals.max(axis=1, keepdims=True)).all(axis=0))
        end -= last - 1 - int(working.max(initial=0))
    return end


def _growing_sites(history: History, end: int) -> Iterator[Growth]:
    # A label for each step would cut one leak into many sites, each of which only jumps once.
    families = defaultdict(list)
    for row, site in enumerate(history.sites):
        if not site.reclaimed:
            families[site._replace(label="", note="")].append(row)
    parts = [(history.sites[row], [row]) for rows in families.values() for row in rows]
    parts += [(site, rows) for site, rows in families.items() if len(rows) > 1]

    explained: set[int] = set()
    for start in range(0, len(parts), 256):
        batch = parts[start : start + 256]
        counts, nbytes = (
            np.array([table[rows, :end].sum(axis=0) for _, rows in batch], float)
            for table in (history.counts, history.bytes)
        )
        memory = np.array([is_memory(site.kind) for site, _ in batch])
        found = trend.find(history.time[:end], np.where(memory[:, None], nbytes, counts))
        for n, climb in found.items():
            site, rows = batch[n]
            if explained.isdisjoint(rows):
                explained.update(rows)
                yield _growth(history, site, counts[n], nbytes[n], climb)


def _growing_tensors(history: History, end: int) -> Iterator[Growth]:
    """Tensors can pile up for long inside torch's cache, before it asks the runtime for more."""
    for index, figures in history.devices.items():
        allocated = _filled(figures["torch_allocated"][:end])
        for climb in trend.find(history.time[:end], allocated[None]).values():
            yield _growth(history, Site(TORCH_KIND, (), index), 0 * allocated, allocated, climb)


def _growth(
    history: History, site: Site, counts: Floats, nbytes: Floats, climb: trend.Trend
) -> Growth:
    process, last = history.latest.process, len(counts) - 1
    totals = (int(counts[-1]), int(nbytes[-1]), int(counts.max()), int(nbytes.max()))
    onset, as_of = float(history.time[climb.onset]), float(history.time[last])
    steps = int(history.step[last] - history.step[climb.onset])
    return Growth(
        Group(site, *totals, process.pid, process.rank),
        process,
        onset,
        int(history.step[climb.onset]) if steps > 0 else None,
        climb.rate * 3600,
        climb.rate * (as_of - onset) / steps if steps > 0 else None,
        as_of,
    )


def _with_limit(one: Growth, every: Sequence[Growth], history: History, end: int) -> Growth:
    kind, index = one.group.kind, one.group.site.device
    pace = sum(g.per_hour for g in every if (g.group.kind, g.group.site.device) == (kind, index))
    recent = slice(end - max(end // 20, 1), end)  # It is a peak that meets the limit.
    figures = history.devices.get(-1 if index is None else index, {})
    spare = 0.0
    if kind == TORCH_KIND:
        kind, cached = "device_memory", figures["torch_reserved"] - figures["torch_allocated"]
        spare = float(_filled(cached)[recent].min())
    limit = capacity.limit_of(history.latest, kind, index)
    rooms = []
    if limit:
        held = history.on_device(kind, index)
        rooms.append(limit - held[recent].max())
    if (name := capacity.FREE_FIGURE.get(kind)) in figures:
        rooms += [free for free in figures[name][recent] if np.isfinite(free)]
    left = max(float(min(rooms)) + spare, 0) / pace * 3600 if rooms else None
    return replace(one, limit=limit, seconds_left=left)


def _unexplained(
    history: History, end: int, found: Sequence[Growth]
) -> Iterator[tuple[str, float]]:
    kinds = {one.group.kind for one in found}
    totals = {}
    if "host_memory" not in kinds:
        totals["The process's resident memory on the host"] = history.rss
    if kinds.isdisjoint({"device_memory", TORCH_KIND}):
        totals["Device memory from all sites together"] = history.amounts(
            lambda site: site.kind == "device_memory"
        )
        for index, figures in history.devices.items():
            own = history.on_device("device_memory", index)
            name = "Device memory that other processes or untracked code hold"
            totals[f"{name} on device {index}"] = (
                figures["total_bytes"] - figures["free_bytes"] - own
            )
    if totals:
        time, series = history.time[:end], np.array([_filled(t[:end]) for t in totals.values()])
        for row, climb in trend.find(time, series).items():
            if climb.rate * (time[-1] - time[climb.onset]) > max(series[row, -1] / 50, 2**24):
                yield list(totals)[row], climb.rate * 3600


def _notes(studies: Sequence[Study]) -> Iterator[str]:
    merged = defaultdict(list)
    for one in studies:
        for name, per_hour in one.unexplained:
            merged[name].append((one.latest.process, per_hour))
    for name, pairs in merged.items():
        processes, rates = zip(*pairs, strict=True)
        yield (
            f"{name} grows by {'up to ' * (len(rates) > 1)}{format_size(max(rates))} an hour in"
            f" {ranks.names(processes)}, though no one site does."
        )


def _filled(series: Floats) -> Floats:
    """Bridge the samples that lack a figure. With none at all, the series is 0."""
    known = np.flatnonzero(np.isfinite(series))
    if not len(known):
        return np.zeros(len(series))
    return np.asarray(np.interp(np.arange(len(series)), known, series[known]))
