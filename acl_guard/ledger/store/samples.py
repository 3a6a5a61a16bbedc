"""One row of a recording: a process's state, and the host's figures at that time."""

from __future__ import annotations

import dataclasses
import os
import random
import re
import socket
import zlib
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from acl_guard.ledger.model import COHORTS, Site, State
from acl_guard.ledger.store import schema
from acl_guard.runtime.tables import QUERIES, TRANSFERS

FEWEST_SAMPLES = 12
"""Growth cannot be judged by fewer."""
NEVER_THINNED = 64
_UNKNOWN = (0,) * 2 * COHORTS


class Sample(NamedTuple):
    """A snapshot, and what the host said at that time."""

    snapshot: State
    rss: int | None = None
    io_pressure: float | None = None


class Row(NamedTuple):
    """A sample as it is stored. Older files lack the columns that have a default."""

    time: float
    step: int
    rss: int | None
    io_pressure: float | None
    calls_in_flight: int
    devices: str
    totals: bytes
    calls: int | None = None
    transfers: int | None = None
    serial: int | None = None
    cohorts: bytes | None = None


def to_row(sample: Sample, number_of: Callable[[Site], int]) -> Row:
    """What is kept of every sample, and not only of the last."""
    snapshot = sample.snapshot
    groups = sorted(
        (number_of(g.site), g.count, g.bytes, g.peak_count, g.peak_bytes, *(g.cohorts or _UNKNOWN))
        for g in snapshot.groups
    )
    columns = [array("q", column).tobytes() for column in zip(*groups, strict=True)]
    return Row(
        snapshot.time,
        snapshot.step,
        sample.rss,
        sample.io_pressure,
        sum(call.in_flight for call in snapshot.calls),
        schema.to_text(list(map(dataclasses.asdict, snapshot.devices))),
        zlib.compress(b"".join(columns[: len(schema.TOTALS)])),
        *count_calls(snapshot),
        snapshot.serial,
        zlib.compress(b"".join(columns[len(schema.TOTALS) :])),
    )


def count_calls(snapshot: State) -> tuple[int, int]:
    """The calls that have succeeded, and the transfers among them. Polling is no work."""
    calls = snapshot.coverage.calls
    return (
        sum(count for name, count in calls.items() if name not in QUERIES),
        sum(count for name, count in calls.items() if name in TRANSFERS),
    )


def thinned_out(numbers: Sequence[int], most: int) -> list[int]:
    """The samples to drop. The first, the newest quarter and an even spread of the rest stay."""
    kept = min(len(numbers), most)
    old = list(numbers[1 : -(kept // 4)])
    # A power of two, so that each stretch is made of whole earlier ones and none is empty.
    stretch = 1 << ((old[-1] - old[0]) // (kept * 5 // 8)).bit_length()
    # A fixed stride would beat against a periodic load, and make it look like a slow climb.
    random.Random(numbers[-1]).shuffle(old)
    survivors = {number // stretch: number for number in old}
    return sorted(set(old) - set(survivors.values()))


def with_host_figures(snapshot: State) -> Sample:
    """Add the process's RSS and the host's I/O pressure, where this host has them."""
    process = snapshot.process
    if process.state != "live" or process.host != socket.gethostname():
        return Sample(snapshot)
    pages = _figure(f"/proc/{process.pid}/statm", r"\d+ (\d+)")
    rss = int(pages) * os.sysconf("SC_PAGE_SIZE") if pages else None
    return Sample(snapshot, rss, _figure("/proc/pressure/io", r"some .*avg60=([\d.]+)"))


def _figure(path: str, pattern: str) -> float | None:
    try:
        match = re.match(pattern, Path(path).read_text("ascii"))
    except OSError:
        return None
    return float(match[1]) if match else None
