"""Finds where in a recording the work stopped. What follows would hide a climb."""

from __future__ import annotations

import numpy as np

from acl_guard.analysis.growth.trend import FEWEST_SAMPLES
from acl_guard.ledger.recording import History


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
        standing = (totals[:, stop:] > totals[:, stop - 3 : stop].max(axis=1)[:, None] / 10).any(0)
        pause = int(standing.sum())
        if pause <= 2 * np.diff(busy[len(busy) // 2 - 1 :]).max():
            end = stop + pause
        elif pause <= stop / 4 or history.step[stop - 1] or _hangs(history, stop):
            end = stop  # Without such evidence, a long pause is a cache that is full.

    if history.finished and end > FEWEST_SAMPLES:
        last = totals[:, end - max(end // 20, 3) : end]
        working = np.flatnonzero((last >= 0.75 * last.max(axis=1, keepdims=True)).all(axis=0))
        end -= last.shape[1] - 1 - int(working.max(initial=0))
    return end


def exhausted(history: History, end: int) -> dict[str, int]:
    """The kinds that ran out and stayed so, each with how many samples it took to fill."""
    found = {}
    for shortage in history.latest.shortages:
        site = shortage.request.site
        if not site.indirect:  # An allocator takes all there is, and tries again, by design.
            held = history.on_device(site.kind, site.device)[:end]
            full = int((held >= 0.98 * np.median(held[-max(end // 10, 3) :])).argmax()) + 1
            if full >= FEWEST_SAMPLES and np.median(held[full - 1 :]) >= 0.9 * held.max():
                found[site.kind] = full
    return found


def _hangs(history: History, stop: int) -> bool:
    return any(c.in_flight and c.started <= history.time[stop] for c in history.latest.calls)
