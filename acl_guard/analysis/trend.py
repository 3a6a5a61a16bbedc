"""Decides whether a series keeps climbing. docs/long-runs.md gives the reasoning."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from acl_guard.analysis import blocks, ramps, stairs
from acl_guard.analysis.blocks import Blocks, Climb
from acl_guard.ledger.history import Floats

FEWEST_SAMPLES = 12

# In squared standard errors. A job has tens of thousands of series, so the bar is high.
_SIGNIFICANT = 5.0**2
_LEVELLED = -9.0
_PER_RISE = 6.0

_THREAD_POOLS = ThreadpoolController()


class Trend(NamedTuple):
    """Growth that began after sample `onset`, at `rate` for each unit of time."""

    onset: int
    rate: float


def find(time: Floats, series: Floats) -> dict[int, Trend]:
    """The rows of `series` that grow. It needs `FEWEST_SAMPLES` columns, at different times."""
    count = len(time)
    spacing = (time[count // 2] - time[0]) / (count // 2)
    if count < 8 * FEWEST_SAMPLES or spacing < 1.5 * np.median(np.diff(time[-count // 5 :])):
        return _find_in_even(time, series)

    # The recording was thinned. Slow noise would look white in the old part, and like a climb in
    # the new, so the new part is thinned to match.
    shuffled = np.random.default_rng(0).permutation(count)
    stretches = (time[shuffled] - time[0]) // (spacing or 1)
    even = np.union1d(shuffled[np.unique(stretches, return_index=True)[1]], [0, count - 1])
    if len(even) < 4 * FEWEST_SAMPLES:
        return _find_in_even(time, series)
    found = _find_in_even(time[even], series[:, even])
    found = {row: Trend(int(even[onset]), rate) for row, (onset, rate) in found.items()}

    # A leak may be too new to show there. It counts once it has passed every earlier level.
    new = count - count // 4
    highest = series[:, count // 5 : new].max(axis=1)
    rows = np.flatnonzero(series[:, -count // 32 :].min(axis=1) > highest)
    for n, (onset, rate) in _find_in_even(time[new:], series[rows, new:]).items():
        # Unless it is far steeper than before, it is the tail of what was judged above.
        before = series[rows[n], new] - series[rows[n], 3 * count // 5]
        if rate * (time[new] - time[3 * count // 5]) > 3 * before:
            found.setdefault(int(rows[n]), Trend(new + onset, rate))
    return found


def _find_in_even(time: Floats, series: Floats) -> dict[int, Trend]:
    rows = np.flatnonzero(series.min(axis=1) < series.max(axis=1))
    varying = series[rows]
    fine, coarse = blocks.edges_of(len(time), 48), blocks.edges_of(len(time), 12)
    suspects = rows[
        _may_climb(blocks.means(varying, fine), 2.5)
        | _may_climb(np.minimum.reduceat(varying, fine[:-1], axis=1), 3)
        | _may_climb(np.minimum.reduceat(varying, coarse[:-1], axis=1), 4)
    ]
    # On matrices this small, BLAS threads only wait for each other.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        found = {int(row): _find_one(time, series[row]) for row in suspects}
    return {row: trend for row, trend in found.items() if trend}


def _may_climb(levels: Floats, errors: float) -> NDArray[np.bool_]:
    """A quick and lenient look at every row at once, which spares most of them the fitting."""
    count = levels.shape[1]
    late, middle = levels[:, -max(count // 6, 3) :], levels[:, count // 5 : count // 2]
    higher = late.max(axis=1) > middle.max(axis=1)
    noise = blocks.local_noise(levels)[:, None]
    rises = np.diff(levels)
    # One jump proves nothing. Within a block, it shows as two rises.
    pair = (rises[:, :-1] + rises[:, 1:]).argmax(axis=1)[:, None] + [0, 1]
    steepest = np.arange(len(rises))[:, None], pair
    sharp = rises[steepest].sum(axis=1, keepdims=True) > 8 * noise
    rises[steepest] = np.where(sharp, blocks.middle(rises)[:, None], rises[steepest])
    # The slope of a straight line through each of several last stretches, in standard errors.
    places = np.arange(1, count)[:, None]
    lengths = np.maximum(np.array([0.8, 0.5, 0.25, 0.1]) * count, 3).astype(int)
    weights = np.maximum((count - places) * (places - count + lengths), 0)
    slopes = rises @ (weights / np.sqrt(lengths * (lengths**2 - 1) / 3))
    return np.asarray(higher & (slopes > errors * noise).any(axis=1))


def _find_one(time: Floats, values: Floats) -> Trend | None:
    skip = _overshoot(values)
    y = values[skip:] - values[skip]
    span, height = time[-1] - time[skip], np.ptp(y)
    if not (span and height):
        return None
    x = (time[skip:] - time[skip]) / span
    view, climb = _judge(x, y / height)
    return climb and Trend(skip + _onset(y, view, climb), float(climb.slope * height / span))


def _judge(x: Floats, y: Floats) -> tuple[Blocks, Climb | None]:
    views = blocks.views(x, y)
    view = next(views)
    steps = stairs.fit(view)
    if not steps.residuals.any():
        return view, stairs.judge(view, steps)
    smooth = ramps.fit(view)
    advantage = smooth.residuals @ smooth.residuals - steps.residuals @ steps.residuals
    if advantage > _PER_RISE * steps.variance * len(steps.after) > 0:
        return view, stairs.judge(view, steps)

    error_of_means = smooth.variance / len(view.y)
    while True:
        # A variance from few blocks is itself uncertain.
        significant = smooth.over_nothing > _SIGNIFICANT * (1 + 16 / len(view.y))
        if significant and smooth.over_levelling > 0:
            return view, smooth.climb
        clearer = (v for v in views if blocks.local_variance(v) / len(v.y) < error_of_means / 2)
        if smooth.over_levelling < _LEVELLED or not (floors := next(clearer, None)):
            return view, None
        view, smooth = floors, ramps.fit(floors)


def _overshoot(values: Floats) -> int:
    """How many samples to pass over because start-up used more than what came after."""
    fifth = len(values) // 5
    following = values[fifth : 2 * fifth]
    above = np.flatnonzero(values[:fifth] > following.max() + np.ptp(following))
    return int(above[-1]) + 1 if len(above) else 0


def _onset(y: Floats, view: Blocks, climb: Climb) -> int:
    """The last sample near the climb's start that is still at the old level."""
    begin, end = view.edges[climb.start], view.edges[climb.start + 2]
    return int(begin + np.flatnonzero(y[begin:end] <= y[begin])[-1])
