"""Condenses a series into blocks, and measures its noise. Time runs from 0 to 1 here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from acl_guard.ledger.recording.series import Floats, Integers

MOST = 96
"""The most blocks that a series is condensed into."""
WARM_UP_PARTS = 5
"""The first of this many parts of a run may be its warm-up."""

_FLOOR_BLOCKS = (MOST, 32, 12)  # A floor needs blocks that are wider than the teeth above it.
_FEWEST_FLOOR_BLOCKS = 10
_SPIKE_MOVES = 2.5  # A spike stands out by more than this many typical moves.
_BEAT_SHARE = 0.6  # Of the scatter within blocks, what a beat can leave in their means.
_FLOOR_ERROR_PARTS = 12  # A floor is known to one such part of a typical move.
_SIGMA_PER_MEDIAN = 0.6  # For normal noise, from the median size of its second differences.
_MOST_CORRELATION = 0.98
_FEWEST_TO_COARSEN = 48


class Blocks(NamedTuple):
    """One view of a series: a value `y` for each run of samples, at its mean time `x`."""

    x: Floats
    y: Floats
    edges: Integers
    """The first sample of each block, and then the number of samples."""
    least_variance: float
    """What `y` must be taken to vary by, however smooth it looks.

    A periodic load beats against the blocks, and the beat is smooth.
    """


class Climb(NamedTuple):
    """A rise that lasts to the end: from block `start` on, at `slope` for the whole run."""

    start: int
    slope: float


def edges_of(samples: int, blocks: int) -> Integers:
    """Cut `samples` into at most `blocks` runs of nearly equal length."""
    blocks = min(samples, blocks)
    return np.arange(blocks + 1) * samples // blocks


def means(values: Floats, edges: Integers) -> Floats:
    """The mean of each block, along the last axis."""
    return np.asarray(np.add.reduceat(values, edges[:-1], axis=-1) / np.diff(edges))


def without_spikes(y: Floats, reach: float) -> Floats:
    """Pull each value to within `reach` of the median of the five around it."""
    padded = np.concatenate([y[:1], y[:1], y, y[-1:], y[-1:]])
    a, b, c, d, e = (padded[n : n + len(y)] for n in range(5))
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    median = np.clip(e, np.minimum(low, high), np.maximum(low, high))
    median[-1] = sorted([y[-1], median[-2], 3 * median[-2] - 2 * median[-3]])[1]  # Tukey's end rule
    return np.asarray(np.clip(y, median - reach, median + reach))


def views(x: Floats, y: Floats) -> Iterator[Blocks]:
    """The means, which suit even noise. Then the floors, which spikes and teeth do not move."""
    edges = edges_of(len(y), MOST)
    typical = float(middle(np.abs(np.diff(y))))
    calm = without_spikes(y, _SPIKE_MOVES * typical) if (np.diff(y) < 0).any() else y
    scatter = float(np.mean(np.minimum(np.diff(calm), 0) ** 2))
    least = _BEAT_SHARE * scatter * (len(edges) - 1) / len(y)
    yield Blocks(means(x, edges), means(calm, edges), edges, least)
    for count in sorted({min(most, len(y) // 2) for most in _FLOOR_BLOCKS}, reverse=True):
        if count >= _FEWEST_FLOOR_BLOCKS:
            edges = edges_of(len(y), count)
            floors = np.minimum.reduceat(y, edges[:-1])
            yield Blocks(
                means(x, edges), floors, edges, count * (typical / _FLOOR_ERROR_PARTS) ** 2
            )


def middle(values: Floats) -> Floats:
    """The median along the last axis, or the next value up. `np.median` is slow on so few."""
    return np.sort(values)[..., values.shape[-1] // 2]


def local_noise(y: Floats) -> Floats:
    """The standard deviation that shows between neighbours, whatever the slopes and jumps."""
    return _SIGMA_PER_MEDIAN * middle(np.abs(np.diff(y, 2)))


def local_variance(blocks: Blocks) -> float:
    """A quick estimate of a view's noise, which misses any that is slow."""
    return max(float(local_noise(blocks.y)) ** 2, blocks.least_variance)


def long_run_variance(residuals: Floats, fitted: int) -> float:
    """The variance that independent noise would need, to move a long mean as far as this does.

    A fit soaks up slow noise, so the correlation that is left is raised to allow for it.
    """
    count = len(residuals)
    freedom = max(count - fitted, 1)
    squares = float(residuals @ residuals)
    if not squares:
        return 0.0
    correlation = float(residuals[1:] @ residuals[:-1]) / squares
    correlation += (1 + 3 * correlation) * 2 / count
    correlation = min(max(correlation, 0), _MOST_CORRELATION)
    variance = squares / freedom * (1 + correlation) / (1 - correlation)
    if count >= _FEWEST_TO_COARSEN:  # Slow noise can hide under fast noise.
        coarse = means(residuals, edges_of(count, count // 4))
        variance = max(variance, long_run_variance(coarse, min(fitted, 3)) * count / len(coarse))
    return variance
