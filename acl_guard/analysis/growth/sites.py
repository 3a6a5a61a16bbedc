"""Finds the sites of one process that climb, by their totals, their pace and their survivors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from acl_guard.analysis.growth import fading, sums, trend
from acl_guard.analysis.growth.ages import Survivors
from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.analysis.growth.sums import Rows
from acl_guard.analysis.growth.trend import Trend
from acl_guard.analysis.growth.work import Working
from acl_guard.ledger.recording.series import Floats

_NEW = 0.9  # Of the work.
_MOST_RECORDS = 24
_FAR = 3.5  # Times what it held after its warm-up.


def climbs(view: Working) -> Iterator[tuple[Rows, Trend]]:
    """Each site alone, and then ever wider sums of those that did not grow."""
    history, survivors = view.history, Survivors(view)
    rest = {row for row, site in enumerate(history.sites) if not site.reclaimed}
    holding = set(np.flatnonzero(history.open[0].at(view.samples[-1]) > 0).tolist())
    for parts_of in sums.LEVELS:
        parts = [p for p in parts_of(view, sorted(rest), holding) if not holding.isdisjoint(p)]
        for batch, amounts in sums.in_batches(view, parts):
            for part, climb in _climbs_in(view, survivors, batch, amounts):
                rows = sums.contributors(view, part, holding, climb.onset)
                if rows and (climb.sure or len(part) == 1):
                    rest.difference_update(part)
                    yield rows, climb


def _climbs_in(
    view: Working, survivors: Survivors, parts: list[Rows], amounts: Floats
) -> Iterator[tuple[Rows, Trend]]:
    counts = view.sums(parts, in_bytes=False)
    settled = counts[:, np.searchsorted(view.progress, 1 / WARM_UP_PARTS) :]
    found = trend.find(view.work, amounts)

    # Sizes can hide a slow leak in their noise.
    is_noisy = (amounts != counts * (amounts[:, -1:] / counts[:, -1:])).any(axis=1)
    has_risen = settled[:, -1] > settled.min(axis=1)
    noisy = np.setdiff1d(np.flatnonzero(is_noisy & has_risen), list(found))
    for at, by_count in trend.find(view.work, counts[noisy]).items():
        if by_count.sure:
            n = int(noisy[at])
            found[n] = by_count._replace(rate=by_count.rate * amounts[n, -1] / counts[n, -1])

    for n, part in enumerate(parts):
        climb = found.get(n)
        if climb and _is_a_spike(view, amounts[n], climb):
            climb = climb._replace(sure=False)
        if climb and not _gains_handles(settled[n]):
            climb = climb if _swells(amounts[n, -settled.shape[1] :]) else None
        elif fading.may_be_a_cache(view, counts[n], survivors.cohorts(part)):
            climb = fading.judge(view, amounts[n], counts[n], climb)
        elif not (climb and climb.sure) and (np.diff(settled[n]) < 0).any():
            climb = survivors.leak_among(part) or climb
        if climb and climb.rate > 0:
            yield part, climb


def _is_a_spike(view: Working, amounts: Floats, climb: Trend) -> bool:
    """Whether a climb is new, and the site has given back about as much before."""
    before = amounts[: climb.onset + 1]
    given_back = (np.maximum.accumulate(before) - before).max()
    is_new = view.progress[climb.onset] > _NEW
    return bool(is_new and given_back > (amounts[-1] - before[-1]) / 2)


def _gains_handles(counts: Floats) -> bool:
    return bool(max(counts[-1], np.median(counts)) > counts.min())


def _swells(amounts: Floats) -> bool:
    """Whether blocks that replace others grow too often or too far for a high-water mark."""
    rises = np.count_nonzero(np.diff(amounts) > 0)
    return bool(rises >= min(_MOST_RECORDS, len(amounts) / 2) or amounts[-1] > _FAR * amounts[0])
