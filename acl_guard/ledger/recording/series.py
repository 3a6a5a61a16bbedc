"""What one process held over time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acl_guard.ledger.model import Group, Site, in_bytes, is_memory
from acl_guard.ledger.snapshot import Snapshot, largest_first

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A recording as arrays, oldest sample first. A figure that could not be had is NaN."""

    latest: Snapshot
    """The last sample. Its `stream_ops` are left out: `recording.load` has them."""
    finished: bool
    """Whether the writer said that no more samples would follow."""
    time: Floats
    step: Integers
    sites: tuple[Site, ...]
    counts: Integers
    """A row for each of `sites`, and a column for each sample. So too `bytes`."""
    bytes: Integers
    rss: Floats
    """The process's resident memory on the host, in bytes."""
    io_pressure: Floats
    """The percentage of the minute before in which some task on the host waited for I/O."""
    calls_in_flight: Integers
    devices: dict[int, dict[str, Floats]]
    """By device index, each of `model.DEVICE_FIGURES`."""

    def __len__(self) -> int:
        return len(self.time)

    def at(self, time: float) -> Snapshot:
        """The totals of the last sample at or before `time`, or else of the first."""
        n = max(int(np.searchsorted(self.time, time, "right")) - 1, 0)
        process = self.latest.process
        groups = (
            Group(site, int(count), int(nbytes), pid=process.pid, rank=process.rank)
            for site, count, nbytes in zip(
                self.sites, self.counts[:, n], self.bytes[:, n], strict=True
            )
            if count
        )
        return Snapshot(
            process, float(self.time[n]), tuple(largest_first(groups)), step=int(self.step[n])
        )

    @functools.cached_property
    def in_bytes(self) -> list[bool]:
        """For each of `sites`, whether it is measured in bytes."""
        peaks = zip(self.sites, self.bytes.max(axis=1), strict=True)
        return [in_bytes(site.kind, peak) for site, peak in peaks]

    def amounts(self, wanted: Callable[[Site], bool], *, in_bytes: bool) -> Floats:
        """What the wanted sites had open together, in bytes or else in handles."""
        total = np.zeros(len(self))
        for site, values in zip(self.sites, self.bytes if in_bytes else self.counts, strict=True):
            if not site.reclaimed and wanted(site):
                total += values
        return total

    def on_device(self, kind: str, index: int | None) -> Floats:
        """The `amounts` of one kind on one device, in that kind's unit."""
        return self.amounts(
            lambda site: (site.kind, site.device) == (kind, index), in_bytes=is_memory(kind)
        )
