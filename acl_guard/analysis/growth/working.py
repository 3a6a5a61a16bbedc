"""Finds where in a recording the work stopped. What follows would hide a climb."""

from __future__ import annotations

import numpy as np

from acl_guard.analysis.growth.trend import FEWEST_SAMPLES
from acl_guard.ledger.recording import History

_TORN_DOWN_PARTS = 10  # After a teardown, less than one such part of the peak is left.
_ORDINARY_PAUSE = 2  # Times the longest between rises.
_BRIEF_PAUSE = 0.25  # Of the time worked.
_ENDING_PARTS = 20  # A teardown is looked for in the last such part of the run.
_STILL_WORKING = 0.75  # Of the peak in that part.

_PLATEAU_PARTS = 10  # The last such part of the run gives the level at which a kind ran out.
_FULL = 0.98  # Of that level.
_STAYS_FULL = 0.9  # Of the peak.


def end_of_work(history: History) -> int:
    """How many samples come before a final hang, pause or teardown."""
    end = len(history) - (history.latest.process.state == "exited")
    if end <= FEWEST_SAMPLES:
        return end
    rows = [not site.reclaimed for site in history.sites]
    tables = [table[rows, :end] for table in (history.counts, history.bytes)]
    totals = np.array([table.sum(axis=0) for table in tables])
    rose = [(table[:, 1:] > table[:, :-1]).any(axis=0) for table in tables]
    busy = 1 + np.flatnonzero(rose[0] | rose[1] | (np.diff(history.step[:end]) > 0))

    if len(busy) > 2 and (stop := int(busy[-1]) + 1) >= FEWEST_SAMPLES:
        # The wait after a teardown says nothing, however long it is.
        peaks = totals[:, stop - 3 : stop].max(axis=1, keepdims=True)
        standing = (totals[:, stop:] > peaks / _TORN_DOWN_PARTS).any(0)
        pause = int(standing.sum())
        if pause <= _ORDINARY_PAUSE * np.diff(busy[len(busy) // 2 - 1 :]).max():
            end = stop + pause
        elif pause <= _BRIEF_PAUSE * stop or history.step[stop - 1] or _hangs(history, stop):
            end = stop  # Without such evidence, a long pause is a cache that is full.

    if history.finished and end > FEWEST_SAMPLES:
        last = totals[:, end - max(end // _ENDING_PARTS, 3) : end]
        is_high = last >= _STILL_WORKING * last.max(axis=1, keepdims=True)
        working = np.flatnonzero(is_high.all(axis=0))
        end -= last.shape[1] - 1 - int(working.max(initial=0))
    return end


def exhausted(history: History, end: int) -> dict[str, int]:
    """The kinds that ran out and stayed so, each with how many samples it took to fill."""
    found = {}
    for shortage in history.latest.shortages:
        site = shortage.request.site
        if not site.indirect:  # An allocator takes all there is, and tries again, by design.
            held = history.on_device(site.kind, site.device)[:end]
            plateau = np.median(held[-max(end // _PLATEAU_PARTS, 3) :])
            full = int((held >= _FULL * plateau).argmax()) + 1
            if full >= FEWEST_SAMPLES and np.median(held[full - 1 :]) >= _STAYS_FULL * held.max():
                found[site.kind] = full
    return found


def _hangs(history: History, stop: int) -> bool:
    return any(c.in_flight and c.started <= history.time[stop] for c in history.latest.calls)
