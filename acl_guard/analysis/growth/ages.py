"""Judges sites by when their surviving handles were acquired, as well as by their totals.

A leak's survivors are spread over the whole run, a cache's are early, and a working set's are late.
"""

from __future__ import annotations

import numpy as np

from acl_guard.analysis.growth import blocks, fading, trend
from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.analysis.growth.sums import Rows
from acl_guard.analysis.growth.trend import Trend
from acl_guard.analysis.growth.work import Working
from acl_guard.ledger.model import COHORTS
from acl_guard.ledger.recording.series import Floats

_EARLY_SHARE = 0.45  # Of what a site holds, what its warm-up took if it may be a cache.
_CERTAIN, _POSSIBLE = 5.0, 2.5  # For `fading.steadiness`.
_PERIODS = np.linspace(0, 1, 33) ** 2

_MIDDLE = slice(2, 12)  # The cohorts that are neither the warm-up nor the working set.
_FEWEST_OCCUPIED = 4
_LEAST_QUIET_CHANCE = 0.003
_EARLIER = 0.8  # The part of the run after which the survivors are counted a second time.
_MOST_RELEASED = 0.25


class Judge:
    """Finds the sites of one process that grow."""

    def __init__(self, view: Working) -> None:
        self._view, history = view, view.history
        self._x = (view.work - view.work[0]) / (view.work[-1] - view.work[0])
        self._warm = int(np.searchsorted(self._x, 1 / WARM_UP_PARTS))
        self._serials = history.serial[view.samples]
        earlier = np.abs(self._serials - _EARLIER * self._serials[-1]).argmin()
        self._then, self._now = map(history.cohorts, view.samples[[earlier, -1]])

    def climbs(self, parts: list[Rows], series: Floats) -> dict[int, Trend]:
        """The parts that grow, given their `series`. Rates are in the unit of that."""
        counts = self._view.sums(parts, in_bytes=False)
        found = trend.find(self._view.work, series)
        for n, rows in enumerate(parts):
            climb = found.pop(n, None)
            if self._may_be_a_cache(series[n], counts[n]):
                climb = self._after_warm_up(series[n], counts[n], climb)
            elif not (climb and climb.sure):
                climb = self._among_survivors(rows, counts[n]) or climb
            if climb:
                found[n] = climb
        return found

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
        if not len(late) or not (climb or _is_spread(np.histogram(x[late], COHORTS, (0, 1))[0])):
            return climb
        edges = np.unique(np.searchsorted(x, _PERIODS).clip(1, len(x) - 1))
        in_units = np.add.reduceat(gains, edges[:-1]) / blocks.middle(gains[late])
        if (evidence := fading.steadiness(x[edges], in_units)) < _POSSIBLE:
            return None
        size = (amounts[-1] - amounts[warm]) / (counts[-1] - counts[warm] or 1)
        size = size if size > 0 else amounts[-1] / counts[-1]
        rate = size * gains[warm:].sum() / (self._view.work[-1] - self._view.work[warm])
        climb = climb or Trend(int(late[0]), float(rate))
        return climb._replace(sure=climb.sure and evidence > _CERTAIN)

    def _among_survivors(self, rows: Rows, counts: Floats) -> Trend | None:
        """A slow leak that a working set hides in the totals."""
        if not (known := [self._now[row] for row in rows if row in self._now]):
            return None
        handles, nbytes = np.sum(known, axis=0)
        spread = handles[_MIDDLE].sum()
        if np.diff(counts[self._warm :]).min(initial=0) >= 0 or not _is_spread(handles):
            return None
        # Long lives are no leak. Those of the first half must have stayed since they were counted.
        then = sum(self._then[row][0, : round(COHORTS / 2 / _EARLIER)].sum() for row in rows
                   if row in self._then)  # fmt: skip
        if then - handles[: COHORTS // 2].sum() > _MOST_RELEASED * spread:
            return None
        sure = True
        if handles[: _MIDDLE.start].sum() > spread:
            edges = np.arange(1, _MIDDLE.stop + 1) / COHORTS
            evidence = fading.steadiness(edges, handles[1 : _MIDDLE.stop])
            if evidence < _POSSIBLE:
                return None
            sure = evidence > _CERTAIN
        starts = self._serials[-1] * np.array([handles.argmax(keepdims=False) * 0, _MIDDLE.start, _MIDDLE.stop]) / COHORTS
        onset, begin, end = np.searchsorted(self._serials, starts)
        work = self._view.work
        amount = nbytes[_MIDDLE].sum() or spread
        return Trend(int(onset), float(amount / max(work[end] - work[begin], 1e-9)), sure)


def _is_spread(cohorts: Floats) -> bool:
    """Whether survivors come from all through the run, and have not stopped coming."""
    is_occupied = cohorts > 0
    occupied = np.count_nonzero(is_occupied[_MIDDLE])
    if occupied < _FEWEST_OCCUPIED:
        return False
    last = _MIDDLE.start + np.flatnonzero(is_occupied[_MIDDLE])[-1]
    quiet = np.diff(np.flatnonzero([*is_occupied[last:], True])).max() - 1
    return bool((1 - occupied / (last - _MIDDLE.start + 2)) ** quiet > _LEAST_QUIET_CHANCE)
