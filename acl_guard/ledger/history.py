"""What one process held over time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from acl_guard.ledger.model import Site
from acl_guard.ledger.snapshot import Snapshot

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

DEVICE_FIGURES = (
    "free_bytes", "total_bytes", "free_streams", "free_events", "torch_allocated", "torch_reserved",
)  # fmt: skip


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
    """By device index, each of `DEVICE_FIGURES`."""

    def __len__(self) -> int:
        return len(self.time)

    def since(self, time: float) -> History:
        """The samples from the last one at or before `time`."""
        cut = slice(max(int(np.searchsorted(self.time, time, "right")) - 1, 0), None)
        return replace(
            self,
            time=self.time[cut],
            step=self.step[cut],
            counts=self.counts[:, cut],
            bytes=self.bytes[:, cut],
            rss=self.rss[cut],
            io_pressure=self.io_pressure[cut],
            calls_in_flight=self.calls_in_flight[cut],
            devices={
                index: {name: series[cut] for name, series in figures.items()}
                for index, figures in self.devices.items()
            },
        )
