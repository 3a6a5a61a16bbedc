"""Tells a slow leak from the tail of a cache, by the pace at which a site gains handles.

A shape cache or a high-water mark takes most of what it holds early, and then goes on gaining an
entry ever more rarely. A leak keeps its pace. Work runs from 0 to 1 here.
"""

from __future__ import annotations

import numpy as np

from acl_guard.analysis.growth import blocks
from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.analysis.growth.trend import Trend
from acl_guard.analysis.growth.work import Working
from acl_guard.ledger.model import COHORTS
from acl_guard.ledger.recording.series import Floats, Integers

_EARLY_SHARE = 0.55  # A site may be a cache if its warm-up took this share of what it holds.
_CLEAR_SHARE = 0.7  # Below this, a climb in its totals is left in doubt, and not cleared.
_PERIODS = np.linspace(0, 1, 33) ** 2
_LAST_STRETCH = 0.75
# What `steadiness` must pass for a possible leak and for a certain one: where the totals show a
# climb, and where they do not.
_WITH_CLIMB, _WITHOUT_CLIMB = (2, 4), (4, 7)

MIDDLE = slice(1, 13)
"""Cohorts. The first is the warm-up, and the last three may be the working set."""
_FEWEST_OCCUPIED, _FEWEST_EARLY_OCCUPIED = 4, 2
_LEAST_QUIET_CHANCE = 0.0003
_MOST_MISSING = 10  # Survivors that a quiet stretch would have had at the usual pace.

# A pace that fades is work ** -power * exp(-work / scale). For each power, this is the longest
# scale, since a longer one would be all but steady.
_LONGEST_SCALES = {0: 0.3, 0.25: 0.45, 0.5: 0.7, 0.75: np.inf, 1: np.inf, 1.5: np.inf, 2: np.inf}
_POWERS, _SCALES = np.array(
    [
        (power, scale)
        for scale in (*np.geomspace(0.002, 0.29, 24), 0.45, 0.7, 1.5, np.inf)
        for power, longest in _LONGEST_SCALES.items()
        if scale <= longest
    ]
).T[:, :, None]
_STEADY_SHARES = np.geomspace(0.001, 1, 24)[:, None, None]
_MOSTLY = 0.7  # Of the last period's gains, what the steady part must explain.


def may_be_a_cache(view: Working, counts: Floats, cohorts: Integers) -> bool:
    """Whether a site took much early, still has that, and has had no fewer handles since."""
    warm = np.searchsorted(view.progress, 1 / WARM_UP_PARTS)
    has_replaced = cohorts[COHORTS // 2 :].sum() > _EARLY_SHARE * counts[-1]
    is_early = counts[warm] > _EARLY_SHARE * counts[-1] and not has_replaced
    return bool(is_early and np.diff(counts[warm:]).min(initial=0) >= 0)


def judge(view: Working, amounts: Floats, counts: Floats, climb: Trend | None) -> Trend | None:
    """The growth of such a site, given what its totals alone show."""
    x = view.progress
    warm, last = np.searchsorted(x, [1 / WARM_UP_PARTS, _LAST_STRETCH])
    gains = np.diff(np.minimum.accumulate(counts[::-1])[::-1])
    late = np.flatnonzero(gains[warm:]) + warm
    if climb and np.count_nonzero(late >= last) > max(len(late) / 2, 3):
        return climb  # It is speeding up.
    cohorts = np.histogram(x[late], COHORTS, (0, 1))[0]
    if not (len(late) and (climb or is_spread(cohorts, COHORTS // 2))):
        return None

    edges = np.unique(np.searchsorted(x, _PERIODS).clip(1, len(x) - 1))
    by_period = np.add.reduceat(gains, edges[:-1])
    # Chance moves a few clumps further than it would as many single handles.
    clumps = by_period[(edges[1:] > warm) & (by_period > 0)]
    is_sparse = len(clumps) < np.count_nonzero(edges > warm) / 3
    evidence = steadiness(x[edges], by_period / blocks.middle(clumps if is_sparse else gains[late]))
    possible, certain = _WITH_CLIMB if climb else _WITHOUT_CLIMB
    has_gained_much = counts[warm] < _CLEAR_SHARE * counts[-1]
    if evidence < possible and not (climb and climb.sure and has_gained_much):
        return None
    if not climb:
        size = max(amounts[-1] - amounts[warm], 0) or amounts[-1] * (1 - counts[warm] / counts[-1])
        climb = Trend(int(late[0]), float(size / (view.work[-1] - view.work[warm])))
    return climb._replace(sure=bool(evidence > certain))


def steadiness(edges: Floats, gains: Floats | Integers) -> float:
    """The log-likelihood ratio for a steady part, given the gains between each two `edges`."""
    middles, widths = np.sqrt(edges[1:] * edges[:-1]), np.diff(edges)
    fades = widths * middles**-_POWERS * np.exp(-(middles - middles[0]) / _SCALES) + 1e-300
    fades /= fades.sum(axis=1, keepdims=True)
    steady = _STEADY_SHARES * widths / widths.sum()
    mixed = (1 - _STEADY_SHARES) * fades + steady
    best = np.unravel_index((scores := np.log(mixed) @ gains).argmax(), scores.shape)
    if steady[best[0], 0, -1] < _MOSTLY * mixed[best][-1]:
        return 0
    # Where no curve fits well, chance is taken to be that much larger.
    expected = mixed[best] * gains.sum()
    scatter = max(float(np.mean((gains - expected) ** 2 / (expected + 1))), 1)
    return float(scores[best] - (np.log(fades) @ gains).max()) / scatter


def is_spread(cohorts: Integers, early_cohorts: int) -> bool:
    """Whether survivors come from all through the run, and have not stopped coming."""
    occupied = MIDDLE.start + np.flatnonzero(cohorts[MIDDLE])
    early = np.count_nonzero(occupied < early_cohorts)
    if len(occupied) < _FEWEST_OCCUPIED or not _FEWEST_EARLY_OCCUPIED <= early < len(occupied):
        return False
    first, last = occupied[[0, -1]]
    quiet = np.diff(np.flatnonzero([*cohorts[last:], 1])).max() - 1
    chance = (1 - len(occupied) / (last - first + 2)) ** quiet
    missing = quiet * np.median(cohorts[first : last + 1])
    return bool(chance > _LEAST_QUIET_CHANCE and missing < _MOST_MISSING)
