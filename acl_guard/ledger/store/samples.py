"""One row of a recording: a process's state, and the host's figures at that time."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path
from typing import NamedTuple

from acl_guard.ledger.model import State


class Sample(NamedTuple):
    """A snapshot, and what the host said at that time."""

    snapshot: State
    rss: int | None = None
    io_pressure: float | None = None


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
