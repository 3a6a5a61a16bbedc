"""Judges a busy site by when its surviving handles were acquired.

A leak's survivors are spread over the whole run, a cache's are early, and a working set's are late.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from acl_guard.analysis.growth import fading
from acl_guard.analysis.growth.fading import MIDDLE
from acl_guard.analysis.growth.sums import Rows
from acl_guard.analysis.growth.trend import Trend
from acl_guard.analysis.growth.work import Working
from acl_guard.ledger.model import COHORTS
from acl_guard.ledger.recording.series import Integers


class _Check(NamedTuple):
    """Long lives are no leak, so the early survivors must be about all that was left before."""

    early: int
    """How many cohorts count as early."""
    earlier: int
    """How many cohorts those were at the sample that they are compared with."""
    most_released: float


# The second is for a leak that began later, and the rest for a working set that lives long.
_CHECKS = _Check(8, 10, 0.4), _Check(11, 13, 0), _Check(6, 7, 0), _Check(4, 5, 0)
_FEWEST_EARLY_SURVIVORS = 4  # To be certain.
_WARM_UP_SURVIVORS = 3  # Times the middle's, from which the site may be a cache.


class Survivors:
    """The ages of what one process held at the end of its work."""

    def __init__(self, view: Working) -> None:
        self._view, history = view, view.history
        self._serials = history.serial[view.samples]
        self._now = history.cohorts(view.samples[-1])
        self._then = {}
        for check in _CHECKS:
            distances = abs(self._serials - self._serials[-1] * check.early / check.earlier)
            self._then[check] = history.cohorts(view.samples[distances.argmin()])

    def cohorts(self, rows: Rows) -> Integers:
        """How many of these sites' handles are in each cohort. All are 0 if that is not known."""
        return np.asarray(_total(self._now, rows)[0])

    def leak_among(self, rows: Rows) -> Trend | None:
        """A slow leak that a working set hides in these sites' totals."""
        handles, nbytes = _total(self._now, rows)
        if not (check := next((c for c in _CHECKS if self._have_stayed(rows, handles, c)), None)):
            return None
        early = slice(MIDDLE.start, check.early)
        if handles[0] > _WARM_UP_SURVIVORS * handles[MIDDLE].sum():
            edges = np.arange(MIDDLE.start, MIDDLE.stop + 1) / COHORTS
            if not fading.steadiness(edges, handles[MIDDLE]):
                return None

        first = early.start + (handles[early] > 0).argmax()
        marks = np.array([first, check.early]) / COHORTS * self._serials[-1]
        begin, end = np.searchsorted(self._serials, marks)
        if begin == end:
            return None
        amount = nbytes[early].sum() or handles[early].sum()
        rate = amount / (self._view.work[end] - self._view.work[begin])
        return Trend(int(begin), float(rate), bool(handles[early].sum() >= _FEWEST_EARLY_SURVIVORS))

    def _have_stayed(self, rows: Rows, handles: Integers, check: _Check) -> bool:
        if not fading.is_spread(handles, check.early):
            return False
        then = _total(self._then[check], rows)[0, : check.earlier].sum()
        released = then - handles[: check.early].sum()
        return bool(released <= check.most_released * handles[MIDDLE.start : check.early].sum())


def _total(cohorts: dict[int, Integers], rows: Rows) -> Integers:
    return sum((cohorts[row] for row in rows if row in cohorts), np.zeros((2, COHORTS), np.int64))
