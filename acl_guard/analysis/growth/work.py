"""The clock that growth is judged by: the recurring work that a process has done.

Time in which nothing ran says nothing. Nor do loading and tearing down, which happen once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acl_guard.ledger.recording.series import Floats, History, Integers
from acl_guard.ledger.store.samples import count_calls

LONGEST_LOAD_SECONDS = 1800
"""What goes on acquiring for longer than this is at work, even if it does nothing else."""
_MOST_LOADING = 0.75  # So is what acquires in more of its samples than this, and fills nothing.
_SET_UP_CALLS = 32  # Such as aclInit and aclrtSetDevice.
_MOST_COPIES_FOR_A_HANDLE = 32  # A framework loads many tensors into one block.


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
    nbytes = history.amounts(lambda _site: True, in_bytes=True)
    calls, steps = _recurring_calls(history, handles), np.maximum(np.diff(history.step), 0)
    # Steps are the better measure. A phase without them is measured by its calls, at their rate.
    calls_a_step = calls[steps > 0].sum() / max(steps.sum(), 1) or 1
    work = np.cumsum([0, *np.where(steps > 0, steps, calls / calls_a_step)])
    samples = np.flatnonzero(np.diff(work, prepend=0) > 0)
    if len(samples) and samples[0] == 1:
        samples = np.append(0, samples)  # The work was going on already.

    # A fall that lasts to the end is a teardown. It would hide the rise before it.
    count_moves, byte_moves = np.diff(handles[samples]), np.diff(nbytes[samples])
    rest = np.flatnonzero((count_moves >= 0) & (byte_moves >= 0))
    samples = samples[: rest[-1] + 2 if len(rest) else 1]
    return Working(history, samples, work[samples])


def passing(history: History) -> Working:
    """Every sample, with time as the clock. It is for figures that change with no call of ours."""
    return Working(history, np.arange(len(history)), history.time)


def _recurring_calls(history: History, handles: Floats) -> Floats:
    """Between each two samples: the calls, less those that load or tear down."""
    is_counted = np.isfinite(history.calls).all()
    calls = np.diff(history.calls) if is_counted else _estimated_calls(history)
    kept = np.diff(np.maximum.accumulate(handles))
    given_up = -np.diff(np.maximum.accumulate(handles[::-1])[::-1])
    # Loading is an acquisition, the copies that fill it, and a wait for each.
    copies = np.minimum(np.nan_to_num(np.diff(history.copies)), _MOST_COPIES_FOR_A_HANDLE * kept)
    recurring = np.maximum(calls - kept - 2 * copies - given_up, 0)
    is_loading = (recurring == 0) & (kept > 0) & (np.diff(history.step) == 0)
    # A sample's gap may be mostly idle, so it counts for no more than the usual one.
    seconds = np.minimum(gaps := np.diff(history.time), np.median(gaps))[is_loading].sum()
    is_endless = np.mean(is_loading & (copies == 0)) > _MOST_LOADING
    is_work = is_endless or seconds > LONGEST_LOAD_SECONDS
    return np.asarray(np.maximum(calls - given_up, 0) if is_work else recurring)


def _estimated_calls(history: History) -> Floats:
    """Older files have only the last count. Those that left no trace are spread up to the last."""
    seen = history.open[0].moves()
    last = max((call.started for call in history.latest.calls), default=history.time[-1])
    seconds = np.diff(np.minimum(history.time, last))
    unseen = max(count_calls(history.latest)[0] - seen.sum() - _SET_UP_CALLS, 0)
    return np.asarray(seen[1:] + unseen * seconds / (seconds.sum() or 1))
