"""What one process held over time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acl_guard.ledger.model import Group, Site, in_bytes, is_memory
from acl_guard.ledger.recording.table import Integers as Integers
from acl_guard.ledger.recording.table import Table
from acl_guard.ledger.snapshot import Snapshot, largest_first

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A recording as arrays, oldest sample first. A figure that could not be had is NaN."""

    latest: Snapshot
    """The last sample. Its `stream_ops` are left out: `recording.load` has them."""
    finished: bool
    """Whether the writer said that no more samples would follow."""
    time: Floats
    step: Integers
    calls: Floats
    """How many ACL calls had succeeded, without those that only poll."""
    transfers: Floats
    """How many of those were copies, or acquired pinned memory."""
    sites: tuple[Site, ...]
    open: tuple[Table, Table]
    """Each site's handles, and then its bytes."""
    serial: Floats
    cohorts: Callable[[int], dict[int, Integers]]
    """Gives the `Group.cohorts` of one sample by site, as a row of counts and a row of bytes."""
    rss: Floats
    """The process's resident memory on the host, in bytes."""
    io_pressure: Floats
    """The percentage of the minute before in which some task on the host waited for I/O."""
    calls_in_flight: Integers
    devices: dict[int, dict[str, Floats]]
    """By device index, each of `model.DEVICE_FIGURES`."""

    def __len__(self) -> int:
        return len(self.time)

    @functools.cached_property
    def counts(self) -> Integers:
        """A row for each of `sites`, and a column for each sample. It is laid out on first use."""
        return self.open[0].sums([[row] for row in range(len(self.sites))])

    @functools.cached_property
    def bytes(self) -> Integers:
        """The same for bytes."""
        return self.open[1].sums([[row] for row in range(len(self.sites))])

    def at(self, time: float) -> Snapshot:
        """The totals of the last sample at or before `time`, or else of the first."""
        n = max(int(np.searchsorted(self.time, time, "right")) - 1, 0)
        process = self.latest.process
        groups = (
            Group(site, int(count), int(nbytes), pid=process.pid, rank=process.rank)
            for site, count, nbytes in zip(
                self.sites, self.open[0].at(n), self.open[1].at(n), strict=True
            )
            if count
        )
        return Snapshot(
            process, float(self.time[n]), tuple(largest_first(groups)), step=int(self.step[n])
        )

    @functools.cached_property
    def in_bytes(self) -> list[bool]:
        """For each of `sites`, whether it is measured in bytes."""
        rises = zip(self.sites, self.open[1].rises(after=-1), strict=True)
        return [in_bytes(site.kind, count) for site, count in rises]

    def amounts(self, wanted: Callable[[Site], bool], *, in_bytes: bool) -> Floats:
        """What the wanted sites had open together, in bytes or else in handles."""
        rows = [row for row, site in enumerate(self.sites) if not site.reclaimed and wanted(site)]
        return np.asarray(self.open[in_bytes].sums([rows])[0], float)

    def on_device(self, kind: str, index: int | None) -> Floats:
        """The `amounts` of one kind on one device, in that kind's unit."""
        return self.amounts(
            lambda site: (site.kind, site.device) == (kind, index), in_bytes=is_memory(kind)
        )
