"""Adds sites up. A leak that is spread over many sites only jumps once or twice in each."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from acl_guard.analysis.growth.blocks import WARM_UP_PARTS
from acl_guard.analysis.growth.work import FEWEST_RISES, Working
from acl_guard.ledger.model import Frame, Site
from acl_guard.ledger.recording.series import Floats

Rows = list[int]
"""Sites of one kind and unit, by their place in `History.sites`."""

# A sum's rise must be shared by about this many sites: since its onset, and in the later half.
_FEWEST_SHARES = 7.5
_FEWEST_LATE_SHARES = 3.5
_DWARFING = 10  # Times the usual rise.
_CELLS = 2**19  # Series times samples that are laid out at once, which bounds the memory.


def in_batches(view: Working, parts: list[Rows]) -> Iterator[tuple[list[Rows], Floats]]:
    """A few of the parts at a time, with their series."""
    size = max(_CELLS // len(view.history), 1)
    for start in range(0, len(parts), size):
        yield (batch := parts[start : start + size]), view.sums(batch)


def contributors(view: Working, rows: Rows, holding: set[int], onset: int) -> Rows:
    """The sites behind a sum's rise. None, if it is only a few warm-ups and jumps in a row."""
    if len({view.history.sites[row].stack for row in rows}) == 1:
        return rows
    rows = [row for row in rows if row in holding]
    gains = (_gains(values, onset) for _, values in in_batches(view, [[row] for row in rows]))
    in_all, lately = np.concatenate([np.zeros((2, 2)), *gains], axis=1)
    if _many(in_all) < _FEWEST_SHARES or _many(lately) < _FEWEST_LATE_SHARES:
        return []
    return list(itertools.compress(rows, in_all[2:]))


def _gains(values: Floats, onset: int) -> Floats:
    """What each series has gained for good: since the onset, and in the later half of that time."""
    begins = onset, (onset + values.shape[1]) // 2
    gains = np.array([values[:, -1] - values[:, at // 2 : at + 1].max(axis=1) for at in begins])
    # A site that falls back by as much as it has gained is noise, or a sawtooth.
    falls = (np.maximum.accumulate(values[:, onset:], axis=1) - values[:, onset:]).max(axis=1)
    return np.asarray(gains * (gains[0] > falls))


def _many(rises: Floats) -> float:
    """How many equal shares the rises amount to. One jump, however high, is one share."""
    shares = np.clip(rises, 0, max(np.sort(rises)[-2], 0))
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


def _grouped(view: Working, rows: Iterable[int], key: Callable[[Site], Hashable]) -> list[Rows]:
    groups, history = defaultdict(list), view.history
    for row in rows:
        site = history.sites[row]
        groups[site.kind, history.in_bytes[row], site.device, site.held, key(site)].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _alone(view: Working, rows: Rows, _holding: set[int]) -> list[Rows]:
    rises = np.maximum(*(table.rises() for table in view.history.open))
    return [[row] for row in rows if rises[row] >= FEWEST_RISES]


def _by_stack(view: Working, rows: Rows, _holding: set[int]) -> list[Rows]:
    """A label for each step cuts one site into many."""
    return _grouped(view, rows, lambda site: site.stack)


def _by_line(view: Working, rows: Rows, _holding: set[int]) -> list[Rows]:
    """So does recursion, or a line that has many callers."""
    return _grouped(view, rows, lambda site: next((f for f in site.stack if f.line), None))


def _never_falling(view: Working, rows: Rows, holding: set[int]) -> list[Rows]:
    """These leave out the sites that give back what they take, and the few that dwarf the rest."""
    warm = len(view.samples) // WARM_UP_PARTS

    def facts(values: Floats) -> Floats:
        steady = np.diff(values[:, warm:]).min(axis=1) >= 0
        return np.array([steady, values[:, -1] - values[:, warm], np.ptp(values, axis=1)])

    def calm(same: Rows) -> Rows:
        batches = in_batches(view, [[row] for row in same])
        steady, rises, heights = np.concatenate([facts(values) for _, values in batches], axis=1)
        if not (steady * rises).any():
            return []
        usual = np.median(rises[steady * rises > 0])
        return list(itertools.compress(same, steady * (heights <= _DWARFING * usual)))

    held = _together(view, [row for row in rows if row in holding], holding)
    return [part for part in map(calm, held) if len(part) > 1]


def _together(view: Working, rows: Rows, _holding: set[int]) -> list[Rows]:
    return _grouped(view, rows, lambda _site: None)


LEVELS = (_alone, _by_stack, _by_line, _never_falling, _together)
"""Each gives the sums to try, among the rows that the earlier ones left unexplained. It is also
told which rows hold something at the end."""
