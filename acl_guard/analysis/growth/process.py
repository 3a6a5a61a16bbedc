"""Judges the recording of one process: which sites grow, and how long is left."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_guard import frameworks
from acl_guard.analysis import capacity, ranks
from acl_guard.analysis.growth import sites, sums, trend
from acl_guard.analysis.growth.work import (
    FEWEST_RISES,
    LONGEST_LOAD_SECONDS,
    Working,
    busy_part,
    passing,
    working,
)
from acl_guard.analysis.leaks import Growth
from acl_guard.ledger.model import Call, Group, Site, is_memory
from acl_guard.ledger.recording.series import Floats, History, Integers
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store.samples import FEWEST_SAMPLES
from acl_guard.runtime.tables import Resource, kinds_that_take

Amounts = Floats | Integers
FILL_A_DEVICE = {*kinds_that_take(Resource.DEVICE_MEMORY), *frameworks.BY_TENSOR_KIND}

_RECENT_PARTS = 20  # The last such part of the run gives the peak that meets a limit.
# A rise outside every site is mentioned if it is over one such part of the total, and this size.
_NOTABLE_PARTS = 50
_NOTABLE_BYTES = 2**24
_HOUR = 3600
_STUCK_SAMPLES, _STUCK_SECONDS = 3, 1
_CLEARING_SAMPLES = 3  # With recurring work, and no rise.

_PLATEAU_PARTS = 10  # The last such part of the run gives the level at which a kind ran out.
_FULL = 0.98  # Of that level.
_STAYS_FULL = 0.9  # Of the peak.


@dataclass(frozen=True)
class Study:
    """What the samples of one process show."""

    latest: Snapshot
    samples: int
    growth: tuple[Growth, ...] = ()
    unjudged: tuple[Group, ...] = ()
    """The sites that rose and still hold it, with no recurring work afterwards to judge them by."""
    untracked: tuple[tuple[int, float], ...] = ()
    """Devices that fill though this process's handles do not: each index, and its bytes an hour."""
    resident: float = 0
    """The bytes an hour by which its memory on the host grows, if no site explains that."""
    stuck: Call | None = None
    """The call that a live process has been in for its last several samples."""

    @property
    def judged(self) -> bool:
        """Whether there were enough samples."""
        return self.samples >= FEWEST_SAMPLES


def study(history: History) -> Study:
    """Judge one process's recording."""
    samples = len(set(history.time))
    if samples < FEWEST_SAMPLES:
        return Study(history.latest, samples)
    worked = working(history)
    view = busy_part(worked) if len(worked.samples) >= FEWEST_SAMPLES else worked
    if is_judged := len(view.samples) >= FEWEST_SAMPLES:
        growth = _growth_in(view)
    else:
        view = passing(history)
        found = [g for g in _growing_tensors(view) if g.as_of - g.onset > LONGEST_LOAD_SECONDS]
        growth = [_with_limit(one, found, view) for one in found]
    kinds = {one.group.kind for one in growth if one.sure}

    untracked = {}
    if kinds.isdisjoint(FILL_A_DEVICE):
        for index, figures in history.devices.items():
            used = figures["total_bytes"] - figures["free_bytes"]
            # The runtime's figure is read only now and then, so it lags behind our own.
            others = _large_rise(view, used - history.on_device("device_memory", index))
            if others and (total := _large_rise(view, used)):
                untracked[index] = min(others, total)
    is_explained = kinds.intersection(kinds_that_take(Resource.HOST_MEMORY))
    resident = 0 if is_explained else _large_rise(view, history.rss)
    return Study(
        history.latest,
        samples,
        tuple(growth),
        _unjudged(worked, growth, is_judged),
        tuple(untracked.items()),
        resident,
        _stuck_call(history) if history.latest.process.state == "live" else None,
    )


def _stuck_call(history: History) -> Call | None:
    since = min(history.time[-_STUCK_SAMPLES], history.time[-1] - _STUCK_SECONDS)
    return next((c for c in history.latest.calls if c.in_flight and c.started < since), None)


def _growth_in(view: Working) -> list[Growth]:
    found = [*_growing_sites(view), *_growing_tensors(view)]
    growth = [_with_limit(one, found, view) for one in found]
    kinds = {one.group.kind for one in growth if one.sure}
    # A leak that has used everything up stops growing.
    for kind, before in _exhausted(view).items():
        if kind not in kinds:
            earlier = [g for g in _growing_sites(before) if g.group.kind == kind and g.sure]
            growth += (replace(_with_limit(g, earlier, before), seconds_left=0) for g in earlier)
    return growth


def _growing_sites(view: Working) -> Iterator[Growth]:
    history = view.history
    for rows, climb in sites.climbs(view):
        parts = [history.sites[row] for row in rows]
        totals = (table.sums([rows])[0, view.samples] for table in history.open)
        found = _growth(view, sums.common(parts), climb, *totals)
        yield replace(found, parts=frozenset(map(ranks.common, parts)))


def _growing_tensors(view: Working) -> Iterator[Growth]:
    """Tensors can pile up for long inside a framework's cache, before it asks for more."""
    for kind, framework in frameworks.BY_TENSOR_KIND.items():
        for index, figures in view.history.devices.items():
            allocated = _filled(figures[framework.allocated_figure])[view.samples]
            for climb in trend.find(view.work, allocated[None]).values():
                yield _growth(view, Site(kind, (), index), climb, 0 * allocated, allocated)


def _unjudged(view: Working, growth: Sequence[Growth], is_judged: bool) -> tuple[Group, ...]:
    history, count = view.history, len(view.samples)
    if is_judged:  # The rest was judged, and a jump or two is no growth.
        since, fewest = view.samples[-1], FEWEST_RISES
    else:
        since, fewest = view.samples[-_CLEARING_SAMPLES - 1] if count > _CLEARING_SAMPLES else 0, 1
    rises = np.maximum(*(table.rises(since) for table in history.open))
    holds = np.maximum(*(table.at(len(history)) > table.at(since) for table in history.open))
    risen = set(itertools.compress(history.sites, holds & (rises >= fewest)))
    known = {part for one in growth for part in one.parts}
    still = (group for group in history.latest.by_site() if group.site in risen)
    return tuple(group for group in still if ranks.common(group.site) not in known)


def _exhausted(view: Working) -> dict[str, Working]:
    """The kinds that ran out and stayed so, each with the samples up to then."""
    found = {}
    for shortage in view.history.latest.shortages:
        site = shortage.request.site
        if not site.indirect:  # An allocator takes all there is, and tries again, by design.
            held = view.history.on_device(site.kind, site.device)[view.samples]
            plateau = np.median(held[-max(len(held) // _PLATEAU_PARTS, 3) :])
            full = int((held >= _FULL * plateau).argmax()) + 1
            stays = np.median(held[full - 1 :]) >= _STAYS_FULL * held.max()
            if full >= FEWEST_SAMPLES and stays:
                found[site.kind] = view.until(full)
    return found


def _growth(
    view: Working, site: Site, climb: trend.Trend, counts: Amounts, nbytes: Amounts
) -> Growth:
    history, process = view.history, view.history.latest.process
    totals = (int(counts[-1]), int(nbytes[-1]), int(counts.max()), int(nbytes.max()))
    first, last = view.samples[[climb.onset, -1]]
    steps = int(history.step[last] - history.step[first])
    rise, hours = _rise(view, climb)
    return Growth(
        Group(site, *totals, process.pid, process.rank),
        process,
        float(history.time[first]),
        int(history.step[first]) if steps > 0 else None,
        rise / hours,
        rise / steps if steps > 0 else None,
        float(history.time[last]),
        sure=climb.sure,
    )


def _rise(view: Working, climb: trend.Trend) -> tuple[float, float]:
    """How far a climb has come, and in how many hours."""
    began, ended = view.history.time[view.samples[[climb.onset, -1]]]
    rise = climb.rate * (view.work[-1] - view.work[climb.onset])
    return float(rise), max(float(ended - began), 1e-3) / _HOUR


def _with_limit(one: Growth, every: Sequence[Growth], view: Working) -> Growth:
    history, kind, index = view.history, one.group.kind, one.group.site.device
    if is_memory(kind) and not one.in_bytes:  # Nobody knows how much room it takes.
        return one
    rivals = (g for g in every if (g.group.kind, g.group.site.device) == (kind, index))
    pace = sum(g.per_hour for g in rivals if g.in_bytes == one.in_bytes)
    recent = view.samples[-max(len(view.samples) // _RECENT_PARTS, 1) :]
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


def _large_rise(view: Working, series: Floats) -> float:
    """The bytes an hour by which a total grows, or 0 if that is too little to mention."""
    values = _filled(series)[view.samples]
    for climb in trend.find(view.work, values[None]).values():
        rise, hours = _rise(view, climb)
        if climb.sure and rise > max(values[-1] / _NOTABLE_PARTS, _NOTABLE_BYTES):
            return rise / hours
    return 0


def _filled(series: Floats) -> Floats:
    """Bridge the samples that lack a figure. With none at all, the series is 0."""
    known = np.flatnonzero(np.isfinite(series))
    if not len(known):
        return np.zeros(len(series))
    return np.asarray(np.interp(np.arange(len(series)), known, series[known]))
