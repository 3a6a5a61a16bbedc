"""The clock that growth is judged by: the recurring work that a process has done.

Time in which nothing ran says nothing. Nor do loading and tearing down, which happen once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acl_guard.ledger.recording.series import Floats, History, Integers
from acl_guard.ledger.store.samples import FEWEST_SAMPLES, count_calls

LONGEST_LOAD_SECONDS = 1800
"""What goes on acquiring for longer than this is at work, even if it does nothing else."""
_MOST_LOADING = 0.75  # So is what acquires in more of its samples than this, and fills nothing.
FEWEST_RISES = 3
"""Fewer are jumps, and no growth."""
_SET_UP_CALLS = 32  # Such as aclInit and aclrtSetDevice.
_MOST_TRANSFERS = 32  # For each handle that is kept. A framework loads many tensors into one block.
_LONGEST_SHUTDOWN = 0.15  # Of the work.
_TEARDOWN_FALLS = 4  # A teardown is this many times any earlier fall.
_BACKGROUND_PARTS = 2  # Background work has under one such part of the usual pace.
_BACKGROUND_SHARE = 0.1  # Of the earlier samples, how many must have been as quiet.


class Working(NamedTuple):
    """The samples that came after some recurring work, and how much had been done by each."""

    history: History
    samples: Integers
    work: Floats

    @property
    def progress(self) -> Floats:
        """The work as a share of the whole, from 0 to 1."""
        return np.asarray((self.work - self.work[0]) / (self.work[-1] - self.work[0]))

    def sums(self, parts: Sequence[Sequence[int]], *, in_bytes: bool = True) -> Floats:
        """For each list of sites, what they had open together: in bytes if they have a size."""
        found = np.zeros((len(parts), len(self.samples)))
        units = [in_bytes and self.history.in_bytes[rows[0]] for rows in parts]
        for unit, table in enumerate(self.history.open):
            chosen = [n for n in range(len(parts)) if units[n] == unit]
            found[chosen] = table.sums([parts[n] for n in chosen])[:, self.samples]
        return found

    def until(self, count: int) -> Working:
        """Only the first `count` samples."""
        return Working(self.history, self.samples[:count], self.work[:count])


def working(history: History) -> Working:
    """The part of a recording that shows recurring work."""
    handles = history.amounts(lambda _site: True, in_bytes=False)
    calls, steps = _recurring_calls(history, handles), np.maximum(np.diff(history.step), 0)
    # Steps are the better measure. A phase without them is measured by its calls, at their rate.
    calls_a_step = calls[steps > 0].sum() / max(steps.sum(), 1) or 1
    work = np.cumsum([0, *np.where(steps > 0, steps, calls / calls_a_step)])
    samples = np.flatnonzero(np.diff(work, prepend=0) > 0)
    if len(samples) and samples[0] == 1:
        samples = np.append(0, samples)  # The work was going on already.
    return Working(history, samples, work[samples])


def busy_part(view: Working) -> Working:
    """The same without what follows the real work, which would hide a rise."""
    history = view.history
    totals = np.array([history.amounts(lambda _site: True, in_bytes=u) for u in (False, True)])
    view = _without_background(view, totals[0, view.samples])
    return _without_teardown(view, totals[:, view.samples])


def _without_background(view: Working, handles: Floats) -> Working:
    """Leave out a last stretch of health checks or the like, as went on between busy times too."""
    work, seconds = np.diff(view.work), np.diff(view.history.time)[view.samples[1:] - 1]
    paces = work / np.maximum(seconds, np.median(seconds) / 2 or 1)
    usual = np.average(paces, weights=work)
    end = np.flatnonzero(paces >= usual / _BACKGROUND_PARTS)[-1] + 1
    is_ordinary = np.quantile(paces[:end], _BACKGROUND_SHARE) < usual / _BACKGROUND_PARTS
    has_risen = handles[-1] >= handles[: end + 1].max() + FEWEST_RISES
    return view.until(end + 1) if is_ordinary and end >= FEWEST_SAMPLES and not has_risen else view


def _without_teardown(view: Working, totals: Floats) -> Working:
    """Leave out a fall that lasts to the end. It would hide the rise before it."""
    end = len(view.samples)
    if view.history.finished or view.history.latest.process.state != "live":
        # A shutdown may do a little work after it has released everything.
        ending = np.searchsorted(view.progress, 1 - _LONGEST_SHUTDOWN)
        for levels in totals:
            falls = np.maximum.accumulate(levels) - levels
            lasting = np.minimum.accumulate(falls[::-1])[::-1]
            is_down = lasting > max(_TEARDOWN_FALLS * falls[:ending].max(initial=0), falls[-1] / 2)
            end = min(end, len(levels) - int(is_down.sum()))
    steady = np.flatnonzero((np.diff(totals[:, :end]) >= 0).all(axis=0))
    return view.until(steady[-1] + 2 if len(steady) else 1)


def passing(history: History) -> Working:
    """Every sample, with time as the clock. It is for figures that change with no call of ours."""
    return Working(history, np.arange(len(history)), history.time)


def _recurring_calls(history: History, handles: Floats) -> Floats:
    """Between each two samples: the calls, less those that load or tear down."""
    is_counted = np.isfinite(history.calls).all()
    calls = np.diff(history.calls) if is_counted else _estimated_calls(history)
    kept = np.diff(np.maximum.accumulate(handles))
    given_up = -np.diff(np.maximum.accumulate(handles[::-1])[::-1])
    # Loading is an acquisition, and the transfers that fill it, each with its wait or release.
    transfers = np.nan_to_num(np.diff(history.transfers)).clip(0, _MOST_TRANSFERS * kept)
    recurring = np.maximum(calls - kept - 2 * transfers - given_up, 0)
    is_loading = (recurring == 0) & (kept > 0) & (np.diff(history.step) == 0)
    # A sample's gap may be mostly idle, so it counts for no more than the usual one.
    seconds = np.minimum(gaps := np.diff(history.time), np.median(gaps))[is_loading].sum()
    is_endless = np.mean(is_loading & (transfers == 0)) > _MOST_LOADING
    is_work = is_endless or seconds > LONGEST_LOAD_SECONDS
    return np.asarray(np.maximum(calls - given_up, 0) if is_work else recurring)


def _estimated_calls(history: History) -> Floats:
    """Older files have only the last count. Those that left no trace are spread up to the last."""
    seen = history.open[0].moves()
    last = max((call.started for call in history.latest.calls), default=history.time[-1])
    seconds = np.diff(np.minimum(history.time, last))
    unseen = max(count_calls(history.latest)[0] - seen.sum() - _SET_UP_CALLS, 0)
    return np.asarray(seen[1:] + unseen * seconds / (seconds.sum() or 1))
