"""The ledgers of one command and its children, as `acl-guard run` follows them."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger import folder, host, stragglers
from acl_guard.ledger.remains import Remains
from acl_guard.ledger.roll import Roll
from acl_guard.ledger.snapshot import Snapshot

_KEEP_BYTES = 2 << 20
_QUIET_SECONDS = 0.25


class Job:
    """Names a job's ledgers, and keeps what the dead ones tell. Any thread may read it."""

    def __init__(self, program: str) -> None:
        self._folder = folder.trusted(create=True)
        folder.prune()
        self._id = os.urandom(8).hex()
        self._marker = self._folder / f"{self._id}.job"
        self.card = self._marker.with_suffix(".card")
        """A place for the simulated card that the job's processes share."""
        # Collecting has to keep up with dying workers, so it never waits for reading.
        self._collecting, self._reading = threading.Lock(), threading.RLock()
        self._last_look: object = None
        self._uncollected: set[Path] = set()
        self._collected: set[str] = set()
        self._kept: list[tuple[bool, Path, int]] = []
        self._unread: deque[tuple[Path, bytes]] = deque()
        self._ended: list[Snapshot] = []
        self._unreadable: dict[Path, str] = {}
        self._stragglers: list[stragglers.Straggler] = []
        try:
            self._roll = Roll(self._marker, program)
        except OSError as error:
            raise InputError(
                f"The ledger folder {self._folder} cannot be written: {error.strerror}. "
                "Set ACL_GUARD_DIR to another."
            ) from None
        # Where a process that cannot use the folder sends its pid. One such rules out `clean`.
        self._losses = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._losses.bind(f"\0acl_guard-{self._id}")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make a process write its ledger for this job."""
        return {"ACL_GUARD_DIR": os.fspath(self._folder), "ACL_GUARD_JOB": self._id}

    def close(self) -> None:
        """Leave the remaining ledgers to the pruner."""
        folder.remove(self._marker)
        self._roll.close()
        self._losses.close()

    def collect(self) -> None:
        """Move the ledgers of processes that have died into memory. Cheap enough to call often."""
        # They can pile up only while new ones appear, which changes the folder.
        with contextlib.suppress(OSError):
            look = self._folder.stat().st_mtime_ns, time.monotonic() // _QUIET_SECONDS
            if look != self._last_look:
                self._last_look = look
                self._collect()

    def ended(self) -> list[Snapshot]:
        """Each process that has been collected, as it ended."""
        with self._reading:
            while self._unread:
                path, packed = self._unread.popleft()
                with self._noting_failure(path):
                    snapshot = host.read_remains(path, Remains.unpack(packed))
                    if snapshot.process.state == "exited":
                        snapshot = replace(snapshot, stream_ops=(), stream_ops_complete=False)
                    self._ended.append(snapshot)
            return list(self._ended)

    def snapshots(self) -> list[Snapshot]:
        """Each process as it is now, or as it ended."""
        with self._reading:
            live = []
            for path in self._collect():
                with self._noting_failure(path):
                    live.append(host.read(path))
            ended = self.ended()
        gone = {snapshot.process.id for snapshot in ended}
        return ended + [snapshot for snapshot in live if snapshot.process.id not in gone]

    def outwait(self) -> None:
        """Once the command has ended, give the processes that it has left a moment to end too."""
        self._stragglers = stragglers.outwait(self._id, self._roll.has_members)

    def gaps(self, named: Container[int] = ()) -> list[str]:
        """What the job may have done that no ledger shows. `named` are pids known to run on."""
        gaps = list(self._unreadable.values())
        lost = any(not path.exists() for path in self._uncollected)
        if lost or not self._marker.exists() or not os.access(self._folder, os.W_OK):
            gaps.append(f"The ledger folder {self._folder} was emptied or locked during the run.")
        if pid := self._lost_pid():
            gaps.append(
                f"pid {pid} could not write to the ledger folder {self._folder}, so some calls "
                "were not seen. Run the whole job as one user and in one sandbox, with room in "
                "ACL_GUARD_DIR."
            )
        gaps += [
            f"{f'{left.name} (pid {left.pid})' if left.pid else 'A process that /proc hides'} "
            "is still running, and may yet use ACL. Wait for it in the command."
            for left in self._stragglers
            if left.pid not in named
        ]
        return gaps + self._roll.gaps()

    def _lost_pid(self) -> int:
        with contextlib.suppress(BlockingIOError):
            return int.from_bytes(self._losses.recv(4, socket.MSG_PEEK), sys.byteorder)
        return self._roll.lost_pid()

    def _collect(self) -> list[Path]:
        """Returns the ledgers that are left."""
        with self._collecting:
            names = (path.name for path in self._folder.glob(f"{self._id}-*.ledger"))
            found = sorted(self._folder / name for name in names if name not in self._collected)
            self._uncollected.update(found)
            for path in found:
                with contextlib.suppress(OSError, InputError):  # Reading it will tell of this.
                    # An empty one takes no room, and may be about to take its lock.
                    if path.lstat().st_size and not folder.is_in_use(path):
                        self._take(path)
            return [path for path in found if path in self._uncollected]

    def _take(self, path: Path) -> None:
        remains = folder.remains_of(path)
        packed = remains.pack()
        self._unread.append((path, packed))
        self._collected.add(path.name)
        self._uncollected.remove(path)
        if remains.has_exited:
            folder.remove(path)
            return
        # Restart advice and `doctor` look for the killed, above all those that held something.
        try:
            folder.replace(path, packed)
        except OSError:
            folder.remove(path)
            return
        self._kept.append((remains.has_handles, path, folder.room_for(len(packed))))
        self._kept.sort(key=lambda entry: entry[0])
        while sum(room for _, _, room in self._kept) > _KEEP_BYTES:
            folder.remove(self._kept.pop(0)[1])

    @contextlib.contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        self._unreadable.pop(path, None)
        try:
            yield
        except (OSError, InputError) as error:
            self._unreadable[path] = f"A ledger could not be read: {error}"
