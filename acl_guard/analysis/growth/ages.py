"""Judges sites by when their surviving handles were acquired, as well as by their totals.

A leak's survivors are spread over the whole run, a cache's are early, and a working set's are late.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from acl_guard.analysis.growth import blocks, fading, trend
from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.analysis.growth.sums import Rows
from acl_guard.analysis.growth.trend import Trend
from acl_guard.analysis.growth.work import Working
from acl_guard.ledger.model import COHORTS
from acl_guard.ledger.recording.series import Floats, Integers

# A site may be a cache if its warm-up took this share of what it holds.
_EARLY_SHARE = 0.55
_PERIODS = np.linspace(0, 1, 33) ** 2
# What `fading.steadiness` must pass for a possible leak and for a certain one: where the totals
# show a climb, and where they do not.
_WITH_CLIMB, _WITHOUT_CLIMB = (2, 4), (4, 7)

# Cohorts. The first is the warm-up, and the last three may be the working set.
_MIDDLE = slice(1, 13)


class _Check(NamedTuple):
    """Long lives are no leak, so the early survivors must be about all that was left before."""

    early: int
    """How many cohorts count as early."""
    earlier: int
    """How many cohorts those were at the sample that they are compared with."""
    most_released: float


_CHECKS = _Check(8, 10, 0.4), _Check(11, 13, 0)  # The second is for a leak that began later.
_FEWEST_OCCUPIED, _FEWEST_EARLY_OCCUPIED = 4, 2
_FEWEST_EARLY_SURVIVORS = 4  # To be certain.
_LEAST_QUIET_CHANCE = 0.0003
_MOST_MISSING = 10  # Survivors that a quiet stretch would have had at the usual pace.
_WARM_UP_SURVIVORS = 3  # Times the middle's, from which the site may be a cache.


class Judge:
    """Finds the sites of one process that grow."""

    def __init__(self, view: Working) -> None:
        self._view, history = view, view.history
        self._x = (view.work - view.work[0]) / (view.work[-1] - view.work[0])
        self._warm = int(np.searchsorted(self._x, 1 / WARM_UP_PARTS))
        self._serials = history.serial[view.samples]
        self._now = history.cohorts(view.samples[-1])
        self._then = {}
        for check in _CHECKS:
            distances = abs(self._serials - self._serials[-1] * check.early / check.earlier)
            self._then[check] = history.cohorts(view.samples[distances.argmin()])

    def climbs(self, parts: list[Rows], series: Floats) -> dict[int, Trend]:
        """The parts that grow, given their `series`. Rates are in the unit of that."""
        counts = self._view.sums(parts, in_bytes=False)
        found = trend.find(self._view.work, series)
        # Sizes can hide a slow leak in their noise.
        sized = [n for n, row in enumerate(counts) if n not in found and row[-1] > row[self._warm]]
        sized = [n for n in sized if (np.diff(series[n]) * (np.diff(counts[n]) == 0)).any()]
        for at, climb in trend.find(self._view.work, counts[sized]).items():
            if climb.sure:
                n = sized[at]
                found[n] = climb._replace(rate=climb.rate * series[n, -1] / counts[n, -1])

        def judge(n: int, climb: Trend | None) -> Trend | None:
            if self._may_be_a_cache(series[n], counts[n]):
                return self._after_warm_up(series[n], counts[n], climb)
            is_sure = climb and climb.sure
            return climb if is_sure else self._among_survivors(parts[n], counts[n]) or climb

        return {n: judged for n in range(len(parts)) if (judged := judge(n, found.get(n)))}

    def _may_be_a_cache(self, amounts: Floats, counts: Floats) -> bool:
        warm = self._warm
        share = max(amounts[warm] / amounts[-1], counts[warm] / counts[-1])
        return bool(share > _EARLY_SHARE and np.diff(counts[warm:]).min(initial=0) >= 0)

    def _after_warm_up(self, amounts: Floats, counts: Floats, climb: Trend | None) -> Trend | None:
        """For a site that took much early and has given nothing back, the pace decides."""
        x, warm = self._x, self._warm
        gains = np.diff(np.minimum.accumulate(counts[::-1])[::-1])
        if not gains[warm:].any():  # It replaces blocks, maybe with larger ones.
            if not climb or np.diff(amounts[warm:]).min(initial=0) < 0:
                return climb
            gains = 1.0 * (np.diff(amounts) > 0)
        late = np.flatnonzero(gains[warm:]) + warm
        cohorts = np.histogram(x[late], COHORTS, (0, 1))[0]
        if not len(late) or not (climb or _is_spread(cohorts, COHORTS // 2)):
            return climb
        edges = np.unique(np.searchsorted(x, _PERIODS).clip(1, len(x) - 1))
        by_period = np.add.reduceat(gains, edges[:-1])
        # Chance moves a few clumps further than it would as many single handles.
        clumps = by_period[(edges[1:] > warm) & (by_period > 0)]
        is_sparse = len(clumps) < np.count_nonzero(edges > warm) / 3
        unit = blocks.middle(clumps if is_sparse else gains[late])
        evidence = fading.steadiness(x[edges], by_period / unit)
        possible, certain = _WITH_CLIMB if climb else _WITHOUT_CLIMB
        if evidence < possible:
            return None
        size = (amounts[-1] - amounts[warm]) / (counts[-1] - counts[warm] or 1)
        size = size if size > 0 else amounts[-1] / counts[-1]
        rate = size * gains[warm:].sum() / (self._view.work[-1] - self._view.work[warm])
        return (climb or Trend(int(late[0]), float(rate)))._replace(sure=bool(evidence > certain))

    def _among_survivors(self, rows: Rows, counts: Floats) -> Trend | None:
        """A slow leak that a working set hides in the totals."""
        handles, nbytes = _total(self._now, rows)
        if np.diff(counts[self._warm :]).min(initial=0) >= 0:
            return None
        if not (check := next((c for c in _CHECKS if _is_spread(handles, c.early)), None)):
            return None
        early = slice(_MIDDLE.start, check.early)
        then = _total(self._then[check], rows)[0, : check.earlier].sum()
        if then - handles[: check.early].sum() > check.most_released * handles[early].sum():
            return None
        if handles[0] > _WARM_UP_SURVIVORS * handles[_MIDDLE].sum():
            edges = np.arange(_MIDDLE.start, _MIDDLE.stop + 1) / COHORTS
            if not fading.steadiness(edges, handles[_MIDDLE]):
                return None

        first = early.start + (handles[early] > 0).argmax()
        marks = np.array([first, check.early]) / COHORTS * self._serials[-1]
        begin, end = np.searchsorted(self._serials, marks)
        if begin == end:
            return None
        amount = nbytes[early].sum() or handles[early].sum()
        rate = amount / (self._view.work[end] - self._view.work[begin])
        return Trend(int(begin), float(rate), bool(handles[early].sum() >= _FEWEST_EARLY_SURVIVORS))


def _total(cohorts: dict[int, Integers], rows: Rows) -> Integers:
    return sum((cohorts[row] for row in rows if row in cohorts), np.zeros((2, COHORTS), np.int64))


def _is_spread(cohorts: Integers, early_cohorts: int) -> bool:
    """Whether survivors come from all through the run, and have not stopped coming."""
    occupied = _MIDDLE.start + np.flatnonzero(cohorts[_MIDDLE])
    early = np.count_nonzero(occupied < early_cohorts)
    if len(occupied) < _FEWEST_OCCUPIED or not _FEWEST_EARLY_OCCUPIED <= early < len(occupied):
        return False
    first, last = occupied[[0, -1]]
    quiet = np.diff(np.flatnonzero([*cohorts[last:], 1])).max() - 1
    chance = (1 - len(occupied) / (last - first + 2)) ** quiet
    missing = quiet * np.median(cohorts[first : last + 1])
    return bool(chance > _LEAST_QUIET_CHANCE and missing < _MOST_MISSING)
