"""Keeps a folder of recordings up to date, with one file for each process."""

from __future__ import annotations

import hashlib
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger.model import Coverage, Process
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store import schema
from acl_guard.ledger.store.samples import with_host_figures
from acl_guard.ledger.store.writer import Writer


class Recorder:
    """Records a job's processes in a folder, which it creates. A bad folder raises InputError."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.lost = 0
        """How many samples could not be written."""
        self.error = ""
        """Why the last of them could not."""
        self._writers: dict[str, Writer] = {}
        self._ended: dict[str, Coverage] = {}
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

        A process that has ended is recorded once more, and again only if it gains a gap. `last`
        says that no more samples will follow, even of those that live on.
        """
        for snapshot in snapshots:
            process = snapshot.process
            if self._ended.get(process.id) == snapshot.coverage:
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
                    self._ended[process.id] = snapshot.coverage


def file_name(process: Process) -> str:
    """A name that no other process's recording has, such as `rank3-node7-4121-9f2c01ab.aclrec`."""
    rank = "" if process.rank is None else f"rank{process.rank}-"
    host = re.sub(r"[^A-Za-z0-9_-]", "_", process.host)[:64]
    unique = hashlib.sha256(ascii(process.id).encode()).hexdigest()[:8]
    return f"{rank}{host}-{process.pid}-{unique}{schema.SUFFIX}"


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
