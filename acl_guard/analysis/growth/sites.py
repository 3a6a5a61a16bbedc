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
    is_noisy = (np.diff(amounts) * (np.diff(counts) == 0)).any(axis=1)
    noisy = np.setdiff1d(np.flatnonzero(is_noisy & (settled[:, -1] > settled[:, 0])), list(found))
    for at, by_count in trend.find(view.work, counts[noisy]).items():
        if by_count.sure:
            n = int(noisy[at])
            found[n] = by_count._replace(rate=by_count.rate * amounts[n, -1] / counts[n, -1])

    for n, part in enumerate(parts):
        climb = found.get(n)
        if fading.may_be_a_cache(view, amounts[n], counts[n]):
            climb = fading.judge(view, amounts[n], counts[n], climb)
        elif not (climb and climb.sure) and (np.diff(settled[n]) < 0).any():
            climb = survivors.leak_among(part) or climb
        if climb and climb.rate > 0:
            yield part, climb
