"""What a block leaves behind in a framework: tensors, pinned tensors and events.

The ledger sees only the segments that a framework's allocators cache, so this asks the frameworks.
Marks cut time into periods, and each live object is put down to the one in which it appeared.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from acl_guard import frameworks
from acl_guard.frameworks.protocol import MOST_FRAMES, Holding
from acl_guard.ledger import own
from acl_guard.ledger.findings import rank_of
from acl_guard.ledger.model import Frame, Group, Site
from acl_guard.ledger.snapshot import merge
from acl_guard.runtime.process import ProcessLocal
from acl_guard.scopes import blocks as scopes

_OUR_FOLDER = f"{Path(__file__).parent.parent}/"

# Not at the first gate: a child forked during these imports would hang at its own.
_INVENTORIES = {framework: framework.inventory() for framework in frameworks.ALL}


class Mark:
    """The start of a period."""

    __slots__ = ("__weakref__", "period")

    def __init__(self, period: int) -> None:
        self.period = period


class _Census(ProcessLocal):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.period = 0
        self.marks: weakref.WeakSet[Mark] = weakref.WeakSet()
        self.shared_mark: Mark | None = None
        """Until a framework is imported none holds anything, so one mark does for every gate."""

    def take(self) -> None:
        """Put what has appeared since the last census down to the present period."""
        for framework in frameworks.running():
            _INVENTORIES[framework].update(self.period)

    def since(self, start: Mark) -> list[tuple[str, Holding]]:
        """What is alive and appeared after `start`, each beside its framework's name."""
        with self.lock:
            self.take()
            return [
                (framework.name, holding)
                for framework, inventory in _INVENTORIES.items()
                for holding in inventory.holdings()
                if holding.period >= start.period
            ]


_census = _Census()


def mark() -> Mark:
    """Start a period. It is nearly free while no framework is imported."""
    is_shared = not frameworks.is_any_imported()
    if is_shared and (start := _census.shared_mark):
        return start
    _watch()
    with _census.lock:
        _census.take()
        _census.period += 1
        start = Mark(_census.period)
        _census.marks.add(start)
        _census.shared_mark = start if is_shared else None
    return start


def leaks_since(start: Mark, away: Iterable[tuple[Mark, Mark]] = ()) -> list[Group]:
    """The tensors and events that any thread made after `start`, and that are still alive.

    Left out are those made in a `keep` block, or between the two marks of a pair in `away`.
    """
    if not frameworks.is_any_imported():
        return []
    spans = [range(began.period, ended.period) for began, ended in away]

    def look() -> list[tuple[str, Holding]]:
        return [
            (name, holding)
            for name, holding in _census.since(start)
            if not holding.is_kept and not any(holding.period in span for span in spans)
        ]

    if not look():
        return []
    gc.collect()
    pid, rank = os.getpid(), rank_of(own.header())
    return merge(Group(_site(name, one), 1, one.nbytes, pid=pid, rank=rank) for name, one in look())


def _site(framework: str, holding: Holding) -> Site:
    if holding.address:
        stack = own.site_at(holding.kind, holding.address).stack
    else:
        frames = (Frame(*line) for line in holding.frames())
        stack = tuple(f for f in frames if not f.file.startswith(_OUR_FOLDER))[:MOST_FRAMES]
    indirect = bool(holding.address and stack)
    return Site(
        holding.kind, stack, holding.device, framework, indirect=indirect, note=holding.note
    )


def _is_needed() -> bool:
    return bool(_census.marks) and frameworks.is_any_imported()


@contextlib.contextmanager
def _keeping() -> Iterator[None]:
    start = mark() if _is_needed() else Mark(0)
    try:
        yield
    finally:
        if _is_needed():
            with _census.lock:
                for _, holding in _census.since(start):
                    holding.is_kept = True


@functools.cache
def _watch() -> None:
    scopes.around_keep.append(_keeping)
    for inventory in _INVENTORIES.values():
        inventory.watch(lambda: _census.period if _census.marks else 0)
