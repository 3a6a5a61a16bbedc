"""Recordings: one SQLite file for each process, with its samples over time.

`load` gives the last sample and `history` all of them. `dump` writes a recording of one sample,
and a `Recorder` keeps a folder of recordings up to date.
"""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger import schema
from acl_guard.ledger.history import History
from acl_guard.ledger.model import Process
from acl_guard.ledger.reader import find, history, is_recording, load
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.writer import Sample, Writer

__all__ = ["History", "Recorder", "dump", "find", "history", "is_recording", "load"]


def dump(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    """Save a recording of one sample. If that fails, a file already at `path` stays as it was."""
    Writer(path).replace([with_host_figures(snapshot)], last=True)


class Recorder:
    """Records a job's processes in a folder, which it creates. A bad folder raises InputError."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.lost = 0
        """How many samples could not be written."""
        self.error = ""
        """Why the last of them could not."""
        self._writers: dict[str, Writer] = {}
        self._ended: set[str] = set()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot record in the folder {folder}: {error.strerror}.") from error
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise InputError(f"Cannot record in the folder {folder}: it is not writable.")

    @property
    def paths(self) -> list[Path]:
        """The files that this recorder has written."""
        return [writer.path for writer in self._writers.values() if writer.path.exists()]

    def sample(self, snapshots: Iterable[Snapshot], *, last: bool = False) -> None:
        """Append each snapshot to its process's file. A failure to write only counts in `lost`.

        A process that has ended is recorded once more, and then passed over. `last` says that no
        more samples will follow, even of those that live on.
        """
        for snapshot in snapshots:
            process = snapshot.process
            if process.id in self._ended:
                continue
            if process.id not in self._writers:
                self._writers[process.id] = Writer(self.folder / file_name(process))
            ended = process.state != "live"
            try:
                self._writers[process.id].append([with_host_figures(snapshot)], last=last or ended)
            except (OSError, ValueError) as error:
                self.lost += 1
                self.error = str(error)
            else:
                if ended:
                    self._ended.add(process.id)


def file_name(process: Process) -> str:
    """A name that no other process's recording has, such as `rank3-node7-4121-9f2c01ab.aclrec`."""
    rank = "" if process.rank is None else f"rank{process.rank}-"
    host = re.sub(r"[^A-Za-z0-9_-]", "_", process.host)[:64]
    unique = hashlib.sha256(ascii(process.id).encode()).hexdigest()[:8]
    return f"{rank}{host}-{process.pid}-{unique}{schema.SUFFIX}"


def with_host_figures(snapshot: Snapshot) -> Sample:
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


def has_ended(process: Process) -> bool:
    """Whether a recorded process is known to be gone. One on another host may not be."""
    if process.state != "live":
        return True
    if process.host != socket.gethostname():
        return False
    try:
        status = Path(f"/proc/{process.pid}/stat").read_bytes()
    except OSError:
        return True
    return status.rpartition(b") ")[2].startswith(b"Z")
