"""Keeps a job's samples in bounded memory, for a run that writes no recording."""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from acl_guard.ledger.model import Site
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store import schema
from acl_guard.ledger.store.samples import (
    FEWEST_SAMPLES,
    NEVER_THINNED,
    Row,
    thinned_out,
    to_row,
    with_host_figures,
)

if TYPE_CHECKING:
    from acl_guard.ledger.recording.series import History

_MOST_SAMPLES = 1024
_MOST_BYTES = 8 << 20
_BYTES_FOR_A_SITE = 256
_LONG_SECONDS = 10


class Sampler:
    """Takes samples of processes, and gives up each one's when it has ended."""

    def __init__(self) -> None:
        self._live: dict[str, _Samples] = {}

    @property
    def most(self) -> int:
        """The most samples that a live process has."""
        return max((len(samples.rows) for samples in self._live.values()), default=0)

    def sample(self, snapshots: Iterable[Snapshot], *, last: bool = False) -> Iterator[History]:
        """Yields the history of each process that has ended, unless it was too brief to judge."""
        for snapshot in snapshots:
            name, is_live = snapshot.process.id, snapshot.process.state == "live"
            if is_live and snapshot.has_activity and name not in self._live:
                self._live[name] = _Samples()
            if (samples := self._live.get(name)) is None:
                continue
            samples.add(snapshot)
            if last or not is_live:
                del self._live[name]
                if (
                    len(samples.rows) >= FEWEST_SAMPLES
                    or snapshot.time - samples.rows[1].time > _LONG_SECONDS
                ):
                    yield samples.history(snapshot)


class _Samples:
    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self._taken = 0
        self._sites: list[Site] = []
        self._numbers: dict[Site, int] = {}
        self._free: list[int] = []
        """The numbers of sites that only dropped samples had."""

    def add(self, snapshot: Snapshot) -> None:
        self._taken += 1
        self.rows[self._taken] = to_row(with_host_figures(snapshot), self._number)
        size = sum(len(row.totals) + len(row.cohorts or b"") for row in self.rows.values())
        size += _BYTES_FOR_A_SITE * len(self._numbers)
        if len(self.rows) > (NEVER_THINNED if size > _MOST_BYTES else _MOST_SAMPLES):
            self._thin()

    def history(self, last: Snapshot) -> History:
        from acl_guard.ledger.recording.reader import from_rows  # It needs numpy.

        return from_rows(list(self.rows.values()), self._sites, last, finished=True)

    def _number(self, site: Site) -> int:
        if (number := self._numbers.get(site)) is None:
            number = self._numbers[site] = self._free.pop() if self._free else len(self._sites)
            self._sites[number : number + 1] = [site]
        return number

    def _thin(self) -> None:
        for number in thinned_out(list(self.rows), _MOST_SAMPLES):
            del self.rows[number]
        used: set[int] = set()
        for row in self.rows.values():
            totals = array("q", zlib.decompress(row.totals))
            used.update(totals[: len(totals) // len(schema.TOTALS)])
        self._numbers = {self._sites[number]: number for number in used}
        self._free = list(set(range(len(self._sites))) - used)
