"""Tells a slow leak from the tail of a cache, by the pace at which a site gains handles.

A shape cache or a high-water mark takes most of what it holds early, and then goes on gaining an
entry ever more rarely. A leak keeps its pace. Work runs from 0 to 1 here.
"""

from __future__ import annotations

import numpy as np

from acl_guard.ledger.recording.series import Floats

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


def steadiness(edges: Floats, gains: Floats) -> float:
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
