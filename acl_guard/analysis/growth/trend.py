"""Decides whether a series keeps climbing. docs/long-runs.md gives the reasoning."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from acl_guard.analysis.growth import blocks, ramps, stairs
from acl_guard.analysis.growth.blocks import WARM_UP_PARTS, Blocks, Climb
from acl_guard.ledger.recording.series import Floats, Integers
from acl_guard.ledger.store.samples import FEWEST_SAMPLES

# In squared standard errors. A job has tens of thousands of series, so the bar is high.
_SIGNIFICANT = 5.0**2
_LEVELLED = -9.0
_PER_RISE = 6.0
_DOUBTFUL_BLOCKS = 16  # A variance from this few blocks is so uncertain that the bar doubles.

# The quick look: how many blocks, and how many standard errors make a row worth fitting.
_FINE_BLOCKS, _COARSE_BLOCKS = 48, 12
_MEANS_ERRORS, _FINE_FLOORS_ERRORS, _COARSE_FLOORS_ERRORS = 2.5, 3, 4
_LAST_STRETCHES = (0.8, 0.5, 0.25, 0.1)  # Shares of the run.
_JUMP_SIGMAS = 8
_LEEWAY_SIGMAS = 1.5

# Climbs that have only just begun.
_ZOOM = 4  # Each closer look is at this many times fewer samples.
_FEWEST_SETTLED = 24  # Samples that show the usual range before one.
_EVEN_RISE_PARTS = 5  # Even rises are each over one such part of the highest.

# Uneven samples.
_UNEVEN_SPACING = 1.5  # Times that of the densest quarter.
_FAR_STEEPER = 3

# A release is this many times any other move. A later level passes its peak by one such part of it.
_RELEASE_MOVES = 4
_PASSED_PARTS = 8
_EARLY_RELEASE = 0.45  # Of the run.

# A series that never falls: its last paces against the median, and its last quarter against the
# one before.
_RATCHET_LAST_PACE = 0.45
_RATCHET_HOLDING = 0.8
_RATCHET_RISES = 24

# A random walk.
_WALK_FALLS = 0.15  # The least share of its moves that go down.
_WALK_LARGEST_MOVE = 6.5  # Times the median.
_WALK_ADDING_UP = 0.6  # Of the variance that a sum of independent moves has.
_WALK_SIGMAS = 3.5

_THREAD_POOLS = ThreadpoolController()


class Trend(NamedTuple):
    """Growth that began after sample `onset`, at `rate` for each unit of time."""

    onset: int
    rate: float
    sure: bool = True
    """If not, it has only just begun, or it wanders so that it may have risen by chance."""


def find(time: Floats, series: Floats) -> dict[int, Trend]:
    """The rows of `series` that grow. It needs `FEWEST_SAMPLES` columns, at different times."""
    return _just_begun(time, series) | _newest(time, series) | _find_in_whole(time, series)


def _newest(time: Floats, series: Floats) -> dict[int, Trend]:
    """The climbs that are too new to show in the whole run."""
    found: dict[int, Trend] = {}
    width = len(time) // _ZOOM
    while width >= FEWEST_SAMPLES:
        if rows := _breaking_out(series, width):
            for n, climb in _find_in_even(time[-width:], series[rows, -width:]).items():
                found.setdefault(rows[n], climb._replace(onset=len(time) - width + climb.onset))
        width = max(width // _ZOOM, FEWEST_SAMPLES) if width > FEWEST_SAMPLES else 0
    return found


def _just_begun(time: Floats, series: Floats) -> dict[int, Trend]:
    """The rows that rise in each of the last three samples. A slow jump does that too."""
    rises, span = np.diff(series[:, -4:]), time[-1] - time[-4]
    return {
        row: Trend(len(time) - 4, float(rises[row].sum() / span), sure=False)
        for row in _breaking_out(series, 5)
        if span and rises[row].min() > rises[row].max() / _EVEN_RISE_PARTS
    }


def _breaking_out(series: Floats, width: int) -> list[int]:
    """The rows whose last `width` samples end far above every level since the warm-up."""
    settled = series[:, series.shape[1] // WARM_UP_PARTS : -width]
    level = series[:, -max(width // 8, 1) :].min(axis=1)
    usual = np.ptp(settled[:, -max(3 * width, _FEWEST_SETTLED) :], axis=1)
    return [int(row) for row in np.flatnonzero(level > settled.max(axis=1) + usual)]


def _find_in_whole(time: Floats, series: Floats) -> dict[int, Trend]:
    count = len(time)
    even = _evenly(time)
    found = _find_in_even(time[even], series[:, even])
    found = {row: climb._replace(onset=int(even[climb.onset])) for row, climb in found.items()}
    if len(even) == count or count < 8 * FEWEST_SAMPLES:
        return found

    # A leak may be too new to show there. It counts once it has passed every earlier level.
    new = count - count // 4
    highest = series[:, count // WARM_UP_PARTS : new].max(axis=1)
    rows = np.flatnonzero(series[:, -count // 32 :].min(axis=1) > highest)
    for n, climb in _find_in_even(time[new:], series[rows, new:]).items():
        # Unless it is far steeper than before, it is the tail of what was judged above.
        before = series[rows[n], new] - series[rows[n], 3 * count // 5]
        if climb.rate * (time[new] - time[3 * count // 5]) > _FAR_STEEPER * before:
            found.setdefault(int(rows[n]), climb._replace(onset=new + climb.onset))
    return found


def _evenly(time: Floats) -> Integers:
    """Samples that lie about equally far apart, though the load varies or old ones were thinned.

    Slow noise would look white where samples are sparse, and like a climb where they are dense.
    """
    count, gaps = len(time), np.sort(np.diff(time))
    spacing = gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)]  # Half the run is this sparse.
    if spacing < _UNEVEN_SPACING * gaps[count // 4]:
        return np.arange(count)
    spacing = min(spacing, gaps.sum() / (4 * FEWEST_SAMPLES))
    shuffled = np.random.default_rng(0).permutation(count)
    stretches = (time[shuffled] - time[0]) // spacing
    even = np.union1d(shuffled[np.unique(stretches, return_index=True)[1]], [0, count - 1])
    return even if len(even) >= FEWEST_SAMPLES else np.arange(count)


def _find_in_even(time: Floats, series: Floats) -> dict[int, Trend]:
    rows = np.flatnonzero(series.min(axis=1) < series.max(axis=1))
    series = _without_release(series)
    varying = series[rows]
    fine, coarse = (blocks.edges_of(len(time), n) for n in (_FINE_BLOCKS, _COARSE_BLOCKS))
    suspects = rows[
        _may_climb(blocks.means(varying, fine), _MEANS_ERRORS)
        | _may_climb(np.minimum.reduceat(varying, fine[:-1], axis=1), _FINE_FLOORS_ERRORS)
        | _may_climb(np.minimum.reduceat(varying, coarse[:-1], axis=1), _COARSE_FLOORS_ERRORS)
    ]
    # On matrices this small, BLAS threads only wait for each other.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        found = {int(row): _find_one(time, series[row]) for row in suspects}
    return {row: trend for row, trend in found.items() if trend}


def _without_release(series: Floats) -> Floats:
    """Undo a single fall that comes early, or whose peak is passed. It is not a sawtooth."""
    falls = series[:, :-1] - series[:, 1:]
    each, at = np.arange(len(series)), falls.argmax(axis=1)
    deepest = falls[each, at]
    falls[each, at] = 0
    single = deepest > _RELEASE_MOVES * np.abs(falls).max(axis=1)
    is_passed = series[:, -1] > series[each, at] + deepest / _PASSED_PARTS
    single &= (at < _EARLY_RELEASE * series.shape[1]) | is_passed
    if not single.any():
        return series
    after = np.arange(series.shape[1]) > at[:, None]
    return np.asarray(series + (single * deepest)[:, None] * after)


def _may_climb(levels: Floats, errors: float) -> NDArray[np.bool_]:
    """A quick and lenient look at every row at once, which spares most of them the fitting."""
    count = levels.shape[1]
    late, middle = levels[:, -max(count // 6, 3) :], levels[:, count // WARM_UP_PARTS : count // 2]
    higher = late.max(axis=1) > middle.max(axis=1)
    noise = blocks.local_noise(levels)[:, None]
    rises = np.diff(levels)
    # One jump proves nothing. Within a block, it shows as two rises.
    pair = (rises[:, :-1] + rises[:, 1:]).argmax(axis=1)[:, None] + [0, 1]
    steepest = np.arange(len(rises))[:, None], pair
    sharp = rises[steepest].sum(axis=1, keepdims=True) > _JUMP_SIGMAS * noise
    rises[steepest] = np.where(sharp, blocks.middle(rises)[:, None], rises[steepest])
    # The slope of a straight line through each of several last stretches, in standard errors.
    places = np.arange(1, count)[:, None]
    lengths = np.maximum(np.array(_LAST_STRETCHES) * count, 3).astype(int)
    weights = np.maximum((count - places) * (places - count + lengths), 0)
    slopes = rises @ (weights / np.sqrt(lengths * (lengths**2 - 1) / 3))
    rising = slopes > errors * noise
    # A climb over the longest stretch leaves its share of slope in the last half. A cache does not.
    leeway = _LEEWAY_SIGMAS * noise[:, 0]
    rising[:, 0] &= slopes[:, 1] > np.minimum(slopes[:, 0] / 2 - leeway, leeway)
    return np.asarray(higher & rising.any(axis=1))


def _find_one(time: Floats, values: Floats) -> Trend | None:
    skip = _overshoot(values)
    y = values[skip:] - values[skip]
    span, height = time[-1] - time[skip], np.ptp(y)
    if not (span and height):
        return None
    x = (time[skip:] - time[skip]) / span
    view, climb = _judge(x, y / height)
    if not climb:
        return _ratchet(time, values)
    onset = _onset(y, view, climb)
    return Trend(skip + onset, float(climb.slope * height / span), not _wanders(y, onset))


def _ratchet(time: Floats, values: Floats) -> Trend | None:
    """A series that never falls, and still rises all the time, is not steady whatever its curve."""
    marks = np.arange(9) * (len(values) - 1) // 8
    settled = np.diff(values[marks[2] :])
    spans = np.diff(time[marks[2:]])
    if settled.min() < 0 or not spans.all():
        return None
    paces = np.diff(values[marks[2:]]) / spans
    if paces[2:].min() <= 0 or paces[-2:].min() < _RATCHET_LAST_PACE * np.median(paces):
        return None
    if np.count_nonzero(settled[len(settled) // 3 :]) < min(len(settled) // 2, _RATCHET_RISES):
        return None
    onset = int(np.flatnonzero(np.diff(values, prepend=np.inf)[: marks[4]] <= 0)[-1])
    holding = paces[4:].sum() > _RATCHET_HOLDING * paces[2:4].sum()
    return Trend(onset, float(np.median(paces[2:])), bool(holding))


def _wanders(y: Floats, onset: int) -> bool:
    """Whether a random walk, which has no level to return to, could well have risen as far."""
    edges = blocks.edges_of(len(y), blocks.MOST)
    moves = np.diff(y[edges[1:] - 1])
    sizes = np.abs(moves)
    if (moves < 0).mean() < _WALK_FALLS or sizes.max() > _WALK_LARGEST_MOVE * blocks.middle(sizes):
        return False  # It is made of steps, teeth or spikes.
    # Noise about a line undoes each move with the next, and the moves of a walk add up.
    adding_up = np.convolve(moves, np.ones(4), "valid").var() > _WALK_ADDING_UP * 4 * moves.var()
    climb = moves[max(int(np.searchsorted(edges, onset, "right")) - 2, 0) :]
    return bool(adding_up and climb.sum() < _WALK_SIGMAS * moves.std() * len(climb) ** 0.5)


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
        significant = smooth.over_nothing > _SIGNIFICANT * (1 + _DOUBTFUL_BLOCKS / len(view.y))
        if significant and smooth.over_levelling > 0:
            return view, smooth.climb
        clearer = (v for v in views if blocks.local_variance(v) / len(v.y) < error_of_means / 2)
        if smooth.over_levelling < _LEVELLED or not (floors := next(clearer, None)):
            return view, None
        view, smooth = floors, ramps.fit(floors)


def _overshoot(values: Floats) -> int:
    """How many samples to pass over because start-up used more than what came after."""
    warm = len(values) // WARM_UP_PARTS
    following = values[warm : 2 * warm]
    above = np.flatnonzero(values[:warm] > following.max() + np.ptp(following))
    return int(above[-1]) + 1 if len(above) else 0


def _onset(y: Floats, view: Blocks, climb: Climb) -> int:
    """The last sample near the climb's start that is still at the old level."""
    begin, end = view.edges[climb.start], view.edges[climb.start + 2]
    return int(begin + np.flatnonzero(y[begin:end] <= y[begin])[-1])
