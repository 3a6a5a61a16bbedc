"""Adds sites up. A leak that is spread over many sites only jumps once or twice in each."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.ledger.model import Frame, Site
from acl_guard.ledger.recording.series import History, Integers

Rows = list[int]
"""Sites of one kind and unit, by their place in `History.sites`."""

# A sum's rise must be shared by about this many sites: since its onset, and in the later half.
_FEWEST_SHARES = 7.5
_FEWEST_LATE_SHARES = 3.5
_DWARFING = 10  # Times the usual rise.


def amounts(history: History, rows: Rows, end: int) -> Integers:
    """A row of bytes or counts for each site."""
    table = history.bytes if history.in_bytes[rows[0]] else history.counts
    return table[rows, :end]


def contributors(history: History, rows: Rows, onset: int, end: int) -> Rows:
    """The sites behind a sum's rise. None, if it is only a few warm-ups and jumps in a row."""
    if len({history.sites[row].stack for row in rows}) == 1:
        return rows
    values = amounts(history, rows, end)
    in_all, lately = (
        values[:, -1] - values[:, begin // 2 : begin + 1].max(axis=1)
        for begin in (onset, (onset + end) // 2)
    )
    # A site that falls back by as much as it has gained is noise, or a sawtooth.
    lasting = in_all > (np.maximum.accumulate(values[:, onset:], axis=1) - values[:, onset:]).max(1)
    if _many(in_all * lasting) < _FEWEST_SHARES or _many(lately * lasting) < _FEWEST_LATE_SHARES:
        return []
    return list(itertools.compress(rows, lasting))


def _many(rises: Integers) -> float:
    """How many equal shares the rises amount to. One jump, however high, is one share."""
    shares = np.clip(rises, 0, max(np.sort(rises)[-2], 0)).astype(float)
    return float(shares.sum() ** 2 / max(shares @ shares, 1))


def common(sites: Sequence[Site]) -> Site:
    """What the sites share: their innermost frames, or else their outermost."""
    first = sites[0]
    stacks = [site.stack for site in sites]
    inner = _shared_start(stacks)
    if not any(frame.line for frame in inner):
        inner = _shared_start([stack[::-1] for stack in stacks])[::-1] or inner
    blank = Site(first.kind, (), first.device)
    fields = zip(blank, zip(*sites, strict=True), strict=True)
    return Site._make(seen[0] if len(set(seen)) == 1 else none for none, seen in fields)._replace(
        stack=inner
    )


def _shared_start(stacks: Sequence[Sequence[Frame]]) -> tuple[Frame, ...]:
    shared = []
    for frames in zip(*stacks, strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return tuple(shared)


def _grouped(history: History, rows: Iterable[int], key: Callable[[Site], Hashable]) -> list[Rows]:
    groups = defaultdict(list)
    for row in rows:
        site = history.sites[row]
        groups[site.kind, history.in_bytes[row], site.device, site.held, key(site)].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _alone(_history: History, rows: Rows, _end: int) -> list[Rows]:
    return [[row] for row in rows]


def _by_stack(history: History, rows: Rows, _end: int) -> list[Rows]:
    """A label for each step cuts one site into many."""
    return _grouped(history, rows, lambda site: site.stack)


def _by_line(history: History, rows: Rows, _end: int) -> list[Rows]:
    """So does recursion, or a line that has many callers."""
    return _grouped(history, rows, lambda site: next((f for f in site.stack if f.line), None))


def _never_falling(history: History, rows: Rows, end: int) -> list[Rows]:
    """These leave out the sites that give back what they take, and the few that dwarf the rest."""

    def calm(same: Rows) -> Rows:
        values = amounts(history, same, end)
        rises = values[:, -1] - values[:, end // WARM_UP_PARTS]
        steady = np.diff(values[:, end // WARM_UP_PARTS :]).min(axis=1) >= 0
        if not rises[steady].any():
            return []
        usual = np.median(rises[steady & (rises > 0)])
        return list(
            itertools.compress(same, steady & (np.ptp(values, axis=1) <= _DWARFING * usual))
        )

    return [part for part in map(calm, _together(history, rows, end)) if len(part) > 1]


def _together(history: History, rows: Rows, _end: int) -> list[Rows]:
    return _grouped(history, rows, lambda _site: None)


LEVELS = (_alone, _by_stack, _by_line, _never_falling, _together)
"""Each gives the sums to try, among the rows that the earlier ones left unexplained."""
