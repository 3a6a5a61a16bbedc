"""Fits smooth curves to a noisy series: those that climb to the end, against those that stop.

Every curve is a warm-up plus one later change. Both families may also take one sharp jump.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from acl_guard.analysis.growth.blocks import Blocks, Climb, long_run_variance, middle
from acl_guard.ledger.recording.series import Floats, Integers

SHORTEST = 6
"""The fewest blocks that a climb must last."""
_PER_PART = 5.0  # What a curve pays for each part, in squared standard errors.
_BEND_ALLOWANCE = 100  # No leak is quite straight, so it may lose a 100th of its evidence.

_SIGMA_PER_MEDIAN = 1.5  # For normal noise, from its median absolute deviation.
_JUMP_SIGMAS = 4
_STEEP_SIGMAS = 3

# The curves, in shares of the run.
_WARM_UP_SCALES = np.geomspace(0.01, 0.45, 24)
_WARM_UP_ENDS = np.linspace(0.02, 0.6, 24)
# Those of a cache that starts later, in shares of what is left of the run.
_LATER_STARTS = 24
_FILL_ENDS = (0.15, 0.3, 0.45, 0.6, 0.75)
_FADE_SCALES = (0.1, 0.2, 0.35)


class Fit(NamedTuple):
    """The best climb. Its evidence is in squared standard errors."""

    climb: Climb
    over_nothing: float
    """How much the climb adds to its warm-up."""
    over_levelling: float
    """How much better it fits than the best curve that stops. Negative if it fits worse."""
    residuals: Floats
    """What the best curve of either family leaves."""
    variance: float


def fit(blocks: Blocks) -> Fit:
    """Find the best curve of each family, by least squares."""
    x, y = blocks.x, blocks.y
    warm_ups, changes, starts = _curves(x.tobytes())
    weights, jump = _sharp_parts(y)
    fixed = np.linalg.qr(np.array([weights, *(weights * step for step in jump)]).T)[0]

    def free_part(rows: Floats) -> Floats:
        rows = rows * weights
        return np.asarray(rows - (rows @ fixed) @ fixed.T)

    target, warm_ups, changes = free_part(y - y.mean()), free_part(warm_ups), free_part(changes)
    warm_ups /= np.linalg.norm(warm_ups, axis=1, keepdims=True) + 1e-12
    warmth = np.maximum(warm_ups @ target, 0)
    warm_ups[warmth == 0] = 0

    # Each pair of a warm-up and a change is a regression on two variables, in closed form.
    overlap = warm_ups @ changes.T
    room = np.einsum("ij,ij->i", changes, changes) - overlap**2 + 1e-9
    sizes = np.maximum(changes @ target - warmth[:, None] * overlap, 0) / room
    gains = warmth[:, None] ** 2 + sizes**2 * room
    gains[warmth[:, None] - sizes * overlap < 0] = 0

    row, column = np.unravel_index(gains.argmax(), gains.shape)
    rest = target - sizes[row, column] * changes[column]
    residuals = rest - (rest @ warm_ups[row]) * warm_ups[row]
    variance = max(long_run_variance(residuals, 4 + len(jump)), blocks.least_variance, 1e-12)

    # Row 0 has no warm-up, and column 0 climbs from the start. All else pays for its freedom.
    scores = gains / variance
    scores[1:] -= _PER_PART
    scores[:, 1:] -= _PER_PART / 2
    scores[:, len(starts) :] -= _PER_PART / 2
    scores[1:, : len(starts)] -= _PER_PART
    climbs = scores[:, : len(starts)]
    row, column = np.unravel_index(climbs.argmax(), climbs.shape)
    warm_up_alone = warmth.max() ** 2 / variance - _PER_PART
    evidence = float(sizes[row, column] ** 2 * room[row, column] / variance)
    score = climbs[row, column] + (0 if row else evidence / _BEND_ALLOWANCE)
    return Fit(
        Climb(int(starts[column]), float(sizes[row, column])),
        evidence,
        float(score - max(scores[:, len(starts) :].max(), warm_up_alone)),
        residuals,
        variance,
    )


def _sharp_parts(y: Floats) -> tuple[Floats, list[Floats]]:
    """Weights that discount a steep warm-up, which no curve fits exactly; and the jump, if any."""
    rises = np.diff(y)
    rises -= middle(rises)
    usual = _SIGMA_PER_MEDIAN * float(middle(np.abs(rises))) + 1e-9
    around = np.concatenate([rises[:1], rises[:1], rises, [0, 0]])
    standing_out = rises - np.maximum(np.maximum(around[:-4], around[4:]), 0)
    largest = int(standing_out.argmax())
    places = np.arange(len(y))
    jump = (
        [(places > largest).astype(float)] if standing_out[largest] > _JUMP_SIGMAS * usual else []
    )
    excess = np.maximum(np.abs(rises) / usual - _STEEP_SIGMAS, 0)
    # A block is steep only if the series passes through it. The top of a spike is plain noise.
    through = np.minimum(excess[:-1], excess[1:]) * (rises[:-1] * rises[1:] > 0)
    steepness = np.concatenate([excess[:1], through, [0]])
    steepness[(places > len(y) // 3) & (np.abs(places - largest - 0.5) > len(jump))] = 0
    return 1 / np.hypot(1, steepness), jump


@functools.lru_cache(maxsize=8)
def _curves(times: bytes) -> tuple[Floats, Floats, Integers]:
    """The warm-ups; the changes, of which the climbs come first; and where each climb starts."""
    x = np.frombuffer(times)
    scales = _WARM_UP_SCALES[:, None]
    warm_ups = np.concatenate(
        [
            [np.zeros_like(x)],
            -np.expm1(-x / scales),
            np.minimum(x / _WARM_UP_ENDS[:, None], 1),
            x / (x + scales[:20:2]),
            np.log(x + scales[:12:4]),
        ]
    )
    starts = np.arange(max(len(x) - SHORTEST, 1))
    climbs = np.maximum(x - x[starts, None], 0)
    steps = x > x[:-1, None]
    later = x[starts[:: max(len(x) // _LATER_STARTS, 1)], None]
    share = np.maximum(x - later, 0) / (1 - later + 1e-9)
    fills = [np.minimum(share / end, 1) for end in _FILL_ENDS]
    fades = [-np.expm1(-share / scale) for scale in _FADE_SCALES]
    return warm_ups, np.concatenate([climbs, steps, *fills, *fades]), starts
