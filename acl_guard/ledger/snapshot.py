"""What one process held at one moment."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from acl_guard.ledger.model import Group, Site, State


@dataclass(frozen=True, repr=False)
class Snapshot(State):
    """The handles of one process, by site. `len()` counts those that are open."""

    def __len__(self) -> int:
        return sum(group.count for group in self.by_site())

    def __repr__(self) -> str:
        return f"<Snapshot of pid {self.process.pid}: {len(self):,} open handles>"

    @property
    def has_activity(self) -> bool:
        """Whether the process has called ACL, or may have. Only loading it does not count."""
        blind = self.coverage.gaps.keys() - {"late-attach"}
        return bool(self.coverage.calls or self.calls or self.groups or self.findings or blind)

    def by_site(self) -> list[Group]:
        """The open handles, grouped by kind and call site, largest first."""
        return [group for group in self.groups if not group.reclaimed]

    def diff(self, older: Snapshot) -> list[Group]:
        """The change in each site's open handles since `older`, largest growth first."""
        before = (replace(g, count=-g.count, bytes=-g.bytes) for g in older.by_site())
        return [group for group in merge([*self.by_site(), *before]) if group.count or group.bytes]

    def with_gap(self, code: str, sentence: str) -> Snapshot:
        """The same, with one more thing that may have been missed."""
        gaps = {**self.coverage.gaps, code: sentence}
        return replace(self, coverage=replace(self.coverage, gaps=gaps))

    def dump(self, path: str | os.PathLike[str]) -> None:
        """Save this snapshot as a recording with one sample."""
        from acl_guard.ledger.store import writer  # It needs SQLite.

        writer.dump(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Snapshot:
        """Read the last sample of a recording."""
        from acl_guard.ledger.store import reader

        return reader.load(Snapshot, path)


def merge(groups: Iterable[Group]) -> list[Group]:
    """Add up the groups of one process that share a site, and put the largest first."""
    merged: dict[Site, Group] = {}
    for group in groups:
        first = merged.setdefault(group.site, group)
        if first is not group:
            merged[group.site] = replace(
                first,
                count=first.count + group.count,
                bytes=first.bytes + group.bytes,
                cohorts=tuple(map(operator.add, first.cohorts, group.cohorts)),
                peak_count=max(first.peak_count, group.peak_count, first.count + group.count),
                peak_bytes=max(first.peak_bytes, group.peak_bytes, first.bytes + group.bytes),
            )
    return largest_first(merged.values())


def largest_first(groups: Iterable[Group]) -> list[Group]:
    """Order groups by bytes, then by count."""
    return sorted(groups, key=lambda group: (-group.bytes, -group.count))
