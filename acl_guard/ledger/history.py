"""What one process held over time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from acl_guard.ledger.model import Group, Site, is_memory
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

    def amounts(self, wanted: Callable[[Site], bool]) -> Floats:
        """What the wanted sites had open together: bytes of memory, or else a count."""
        total = np.zeros(len(self))
        for row, site in enumerate(self.sites):
            if not site.reclaimed and wanted(site):
                total += self.bytes[row] if is_memory(site.kind) else self.counts[row]
        return total

    def on_device(self, kind: str, index: int | None) -> Floats:
        """The `amounts` of one kind on one device."""
        return self.amounts(lambda site: (site.kind, site.device) == (kind, index))
