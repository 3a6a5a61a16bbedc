"""Judges the recording of one process: which sites grow, and how long is left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_guard import frameworks
from acl_guard.analysis import capacity, ranks
from acl_guard.analysis.growth import sums, trend, working
from acl_guard.analysis.leaks import Growth
from acl_guard.ledger.model import Group, Site, is_memory
from acl_guard.ledger.recording.series import Floats, History
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.runtime.tables import Resource, kinds_that_take

FILL_A_DEVICE = {*kinds_that_take(Resource.DEVICE_MEMORY), *frameworks.BY_TENSOR_KIND}

_BATCH = 256  # Series that are judged at once, which bounds the memory.
_RECENT_PARTS = 20  # The last such part of the run gives the peak that meets a limit.
# A rise outside every site is mentioned if it is over one such part of the total, and this size.
_NOTABLE_PARTS = 50
_NOTABLE_BYTES = 2**24
_HOUR = 3600


@dataclass(frozen=True)
class Study:
    """What the samples of one process show."""

    latest: Snapshot
    samples: int
    """How many could be judged."""
    growth: tuple[Growth, ...] = ()
    untracked: tuple[tuple[int, float], ...] = ()
    """Devices that fill though this process's handles do not: each index, and its bytes an hour."""
    resident: float = 0
    """The bytes an hour by which its memory on the host grows, if no site explains that."""

    @property
    def judged(self) -> bool:
        """Whether there were enough samples."""
        return self.samples >= trend.FEWEST_SAMPLES


def study(history: History) -> Study:
    """Judge one process's recording."""
    end = working.end_of_work(history)
    time = history.time[:end]
    if end < trend.FEWEST_SAMPLES or time[0] == time[-1]:
        return Study(history.latest, min(end, len(set(time))))
    found = [*_growing_sites(history, end), *_growing_tensors(history, end)]
    growth = [_with_limit(one, found, history, end) for one in found]
    kinds = {one.group.kind for one in growth if one.sure}

    # A leak that has used everything up stops growing.
    for kind, full in working.exhausted(history, end).items():
        if kind not in kinds:
            earlier = [g for g in _growing_sites(history, full) if g.group.kind == kind and g.sure]
            growth += (
                replace(_with_limit(g, earlier, history, full), seconds_left=0) for g in earlier
            )

    untracked = {}
    if kinds.isdisjoint(FILL_A_DEVICE):
        for index, figures in history.devices.items():
            used = figures["total_bytes"] - figures["free_bytes"]
            # The runtime's figure is read only now and then, so it lags behind our own.
            others = _large_rise(time, used - history.on_device("device_memory", index))
            if others and (total := _large_rise(time, used)):
                untracked[index] = min(others, total)
    resident = (
        0
        if kinds.intersection(kinds_that_take(Resource.HOST_MEMORY))
        else _large_rise(time, history.rss)
    )
    return Study(history.latest, end, tuple(growth), tuple(untracked.items()), resident)


def _growing_sites(history: History, end: int) -> Iterator[Growth]:
    """Each site alone, and then ever wider sums of those that did not grow."""
    rest = {row for row, site in enumerate(history.sites) if not site.reclaimed}
    for parts_of in sums.LEVELS:
        parts = parts_of(history, sorted(rest), end)
        for start in range(0, len(parts), _BATCH):
            batch = parts[start : start + _BATCH]
            series = np.array([sums.amounts(history, rows, end).sum(0) for rows in batch], float)
            for n, climb in trend.find(history.time[:end], series).items():
                rows = sums.contributors(history, batch[n], climb.onset, end)
                if rows and (climb.sure or len(batch[n]) == 1):
                    rest.difference_update(batch[n])
                    yield _sum_growth(history, rows, end, climb)


def _sum_growth(history: History, rows: sums.Rows, end: int, climb: trend.Trend) -> Growth:
    sites = [history.sites[row] for row in rows]
    counts, nbytes = (table[rows, :end].sum(axis=0) for table in (history.counts, history.bytes))
    found = _growth(history, sums.common(sites), counts, nbytes, climb)
    return replace(found, parts=frozenset(map(ranks.common, sites)))


def _growing_tensors(history: History, end: int) -> Iterator[Growth]:
    """Tensors can pile up for long inside a framework's cache, before it asks for more."""
    for kind, framework in frameworks.BY_TENSOR_KIND.items():
        for index, figures in history.devices.items():
            allocated = _filled(figures[framework.allocated_figure][:end])
            for climb in trend.find(history.time[:end], allocated[None]).values():
                yield _growth(history, Site(kind, (), index), 0 * allocated, allocated, climb)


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
        climb.rate * _HOUR,
        climb.rate * (as_of - onset) / steps if steps > 0 else None,
        as_of,
        sure=climb.sure,
    )


def _with_limit(one: Growth, every: Sequence[Growth], history: History, end: int) -> Growth:
    kind, index = one.group.kind, one.group.site.device
    if is_memory(kind) and not one.in_bytes:  # Nobody knows how much room it takes.
        return one
    rivals = (g for g in every if (g.group.kind, g.group.site.device) == (kind, index))
    pace = sum(g.per_hour for g in rivals if g.in_bytes == one.in_bytes)
    recent = slice(end - max(end // _RECENT_PARTS, 1), end)
    figures = history.devices.get(-1 if index is None else index, {})
    spare = 0.0
    if framework := frameworks.BY_TENSOR_KIND.get(kind):
        cached = figures[framework.reserved_figure] - figures[framework.allocated_figure]
        kind, spare = "device_memory", float(_filled(cached)[recent].min())
    limit = capacity.limit_of(history.latest, kind, index)
    rooms = []
    if limit:
        held = history.on_device(kind, index)
        rooms.append(limit - held[recent].max())
    if (name := capacity.FREE_FIGURE.get(kind)) in figures:
        rooms += [free for free in figures[name][recent] if np.isfinite(free)]
    left = max(float(min(rooms)) + spare, 0) / pace * _HOUR if rooms else None
    return replace(one, limit=limit, seconds_left=left)


def _large_rise(time: Floats, series: Floats) -> float:
    """The bytes an hour by which a total grows, or 0 if that is too little to mention."""
    values = _filled(series[: len(time)])
    notable = max(values[-1] / _NOTABLE_PARTS, _NOTABLE_BYTES)
    for climb in trend.find(time, values[None]).values():
        if climb.sure and climb.rate * (time[-1] - time[climb.onset]) > notable:
            return climb.rate * _HOUR
    return 0


def _filled(series: Floats) -> Floats:
    """Bridge the samples that lack a figure. With none at all, the series is 0."""
    known = np.flatnonzero(np.isfinite(series))
    if not len(known):
        return np.zeros(len(series))
    return np.asarray(np.interp(np.arange(len(series)), known, series[known]))
