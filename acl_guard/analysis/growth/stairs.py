"""Reads a series as a staircase, and judges it by when its rises came.

This suits rare steps, and any series with so little noise that no stock curve would fit it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from acl_guard.analysis.growth.blocks import Blocks, Climb, local_variance, long_run_variance
from acl_guard.ledger.recording.series import Floats, Integers

_CLEAR = 3.5**2  # A rise must be this many squared standard errors.
_FEWEST_RISES = 3

# Times, in shares of the run.
_WARM_UP = 0.1
_LONGEST_WARM_UP = 0.4
_LATER_WINDOWS = (0.25, 0.4, 0.5)
_SHORTEST_LULL = 0.08
_SHORTEST_FADE = 0.25  # A shorter stretch may slow down by chance.

# A gap that is this many times the longest of the others is a lull, or comes before a jump.
_LULL_GAPS = 3
_JUMP_GAPS = 3.5

# A fade's last pace is this many times below its first and its middle one.
_FADE_FROM_FIRST = 2.5
_FADE_FROM_MIDDLE = 1.3
_FADE_LEEWAY_PARTS = 20  # Each pace may be one such part above the one before.

# A rise is negligible below one such part of the warm-up's highest, or of the second highest.
_WARM_UP_RISE_PARTS = 50
_RISE_PARTS = 25

_LEAST_QUIET_CHANCE = 0.01  # That rises at a steady pace would leave the end as quiet.
_SHRINKING = 0.9  # Each rise is below this share of the one before.
_CENTRE_LEEWAY = 0.1  # Times the span.


class _Bar(NamedTuple):
    """What a run of rises must show to count as steady."""

    fewest_equal_rises: float
    standard_errors: float
    """How far towards the start their centre may lie."""


_USUAL_BAR, _WARY_BAR, _STRICT_BAR = _Bar(2.2, 2), _Bar(3.5, 1), _Bar(8, 0)
_LONGEST_QUIET, _LONGEST_WARY_QUIET = 0.45, 0.25


class Stairs(NamedTuple):
    """The staircase that fits best. Rise `n` is `sizes[n]` high, and follows block `after[n]`."""

    after: Integers
    sizes: Floats
    residuals: Floats
    variance: float


def fit(blocks: Blocks) -> Stairs:
    """Fit a curve that never falls, and merge the levels that noise could have set apart."""
    levels, widths = _isotonic(blocks.y)
    residuals = blocks.y - np.repeat(levels, widths)
    variance = max(long_run_variance(residuals, len(levels)), blocks.least_variance, 1e-12)
    if residuals.any():  # The fit soaks up some of the noise.
        variance = max(variance, local_variance(blocks))
    _merge(levels, widths, _CLEAR * variance)
    residuals = blocks.y - np.repeat(levels, widths)
    return Stairs(np.cumsum(widths)[:-1] - 1, np.diff(levels), residuals, variance)


def judge(blocks: Blocks, stairs: Stairs) -> Climb | None:
    """The climb, if rises keep coming to the end of the run at a pace that is not dying away."""
    if len(stairs.after) < _FEWEST_RISES:
        return None
    times = (blocks.x[stairs.after] + blocks.x[stairs.after + 1]) / 2
    gaps = np.diff(times, append=1)
    if _fades(times, stairs.sizes) or _fades(*_whole_rises(times, stairs, 0)[1:]):
        return None
    # Once the warm-up is over, rises are a leak unless they are seen to slow down. Further on, the
    # tail of a cache would pass that test, so there they must be seen to hold their pace.
    windows = [(_warm_up_end(times, stairs), False), *((at, True) for at in _LATER_WINDOWS)]
    later_gaps = np.maximum.accumulate(gaps[::-1])[::-1]
    lulls = np.flatnonzero(gaps[:-5] > np.maximum(_LULL_GAPS * later_gaps[1:-4], _SHORTEST_LULL))
    if len(lulls):
        windows.insert(0, (times[lulls[-1] + 1], False))
    for begin, strict in windows:
        first = int(np.searchsorted(times, begin))
        if slope := _steady_slope(times, stairs, first, strict):
            longest = 2 * later_gaps[first]
            while first and gaps[first - 1] <= longest:
                first -= 1
            return Climb(int(stairs.after[first]), slope)
    return None


def _fades(times: Floats, sizes: Floats) -> bool:
    """Whether each of the last rises took longer than the one before, as when a cache fills."""
    if len(times) < 6 or times[-1] - times[-6] < _SHORTEST_FADE:
        return False
    paces = sizes[-5:] / (np.diff(times[-6:]) + 1e-9)
    slowing = (np.diff(paces) <= paces[1:] / _FADE_LEEWAY_PARTS).all()
    return bool(
        slowing and paces[-1] < min(paces[0] / _FADE_FROM_FIRST, paces[2] / _FADE_FROM_MIDDLE)
    )


def _warm_up_end(times: Floats, stairs: Stairs) -> float:
    """The end of the opening run of rises, if that comes soon."""
    peak = np.maximum.accumulate(stairs.sizes)
    unbroken = (np.diff(stairs.after, prepend=0) <= 2) & (stairs.sizes > peak / _WARM_UP_RISE_PARTS)
    count = int(unbroken.argmin())
    end = times[count - 1] + 1e-9 if count else 0
    return end if _WARM_UP < end < _LONGEST_WARM_UP else _WARM_UP


def _whole_rises(times: Floats, stairs: Stairs, first: int) -> tuple[list[int], Floats, Floats]:
    """A step within a block shows as two rises. Gives each step's first rise, time and size."""
    after = stairs.after.tolist()
    heads: list[int] = []
    for n in range(first, len(after)):
        if not heads or after[n] > after[heads[-1]] + 1:
            heads.append(n)
    places = np.array(heads, int)
    sizes = np.add.reduceat(stairs.sizes, places)
    return heads, np.add.reduceat(stairs.sizes * times, places) / sizes, sizes


def _steady_slope(times: Floats, stairs: Stairs, first: int, strict: bool) -> float:
    """The pace of the rises from `first` on if they last to the end, and otherwise 0."""
    heads, middles, sizes = _whole_rises(times, stairs, first)
    if len(heads) < _FEWEST_RISES:
        return 0
    second = np.sort(sizes)[-2]
    sizes = np.minimum(sizes, 2 * second)  # One jump, however high, is one rise.
    counted = sizes > second / _RISE_PARTS
    if counted.sum() < _FEWEST_RISES:
        return 0
    sizes, heads = sizes[counted], np.array(heads)[counted].tolist()
    unbroken = np.diff(stairs.after[heads[0] :]).max() == 1
    if unbroken and 1 - times[-1] > _LULL_GAPS * (times[-1] - times[-2]):
        return 0  # One rise, which is over.
    times, places = times[heads], stairs.after[heads] // 2

    if (
        times[-2] < _LONGEST_WARM_UP
        and times[-1] - times[-2] > _JUMP_GAPS * np.diff(times[:-1]).max()
    ):
        return 0  # A warm-up, and one jump.

    # What follows a larger rise may be the stragglers of that.
    wary = stairs.sizes[:first].sum() > sizes.sum()
    bar = _STRICT_BAR if strict else _WARY_BAR if wary else _USUAL_BAR
    span, quiet = 1 - times[0], 1 - times[-1]
    if (
        sizes.sum() ** 2 / (sizes @ sizes) < bar.fewest_equal_rises
        or quiet > _LULL_GAPS * np.diff(times).max()
        or quiet > (_LONGEST_WARY_QUIET if wary else _LONGEST_QUIET)
        or (1 - quiet / span) ** (len(times) - 1) < _LEAST_QUIET_CHANCE
    ):
        return 0

    # Laplace's test: rises at a steady pace are centred on the middle of their span. Chance moves
    # that centre less when they come evenly than when they come at random.
    shares = sizes[1:] / sizes[1:].sum()
    centre = shares @ (times[1:] - times[0]) / span
    unevenness = np.diff(np.bincount(places[1:] - places[1], shares))
    error = math.sqrt(min(shares @ shares, unevenness @ unevenness) / 12)
    if (
        len(heads) > _FEWEST_RISES and (sizes[1:] < _SHRINKING * sizes[:-1]).all()
    ):  # That is no chance.
        error = 0
    if centre < 0.5 - max(_CENTRE_LEEWAY * span, bar.standard_errors * error):
        return 0
    return float(np.polyfit(middles[counted], np.cumsum(sizes) - sizes / 2, 1)[0])


def _isotonic(y: Floats) -> tuple[list[float], list[int]]:
    """The closest curve that never falls, by pooling adjacent violators."""
    levels: list[float] = []
    widths: list[int] = []
    for level in y.tolist():
        width = 1
        while levels and levels[-1] >= level:
            earlier = widths.pop()
            level += (levels.pop() - level) * earlier / (earlier + width)
            width += earlier
        levels.append(level)
        widths.append(width)
    return levels, widths


def _merge(levels: list[float], widths: list[int], least: float) -> None:
    """Join neighbours, the closest first, while that adds less than `least` to the error."""

    def cost(n: int) -> float:
        return (levels[n + 1] - levels[n]) ** 2 / (1 / widths[n] + 1 / widths[n + 1])

    costs = [cost(n) for n in range(len(levels) - 1)]
    while costs and (lowest := min(costs)) < least:
        n = costs.index(lowest)
        width = widths.pop(n + 1)
        widths[n] += width
        levels[n] += (levels.pop(n + 1) - levels[n]) * width / widths[n]
        del costs[n]
        for neighbour in (n - 1, n):
            if 0 <= neighbour < len(costs):
                costs[neighbour] = cost(neighbour)
