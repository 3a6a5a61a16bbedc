"""The ledgers of one command and its children, as `acl-guard run` follows them."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
from dataclasses import replace
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger import folder, host
from acl_guard.ledger.snapshot import Snapshot

# Programs start these with a bare environment, and they neither use ACL nor run scripts that may.
_SYSTEM_TOOL = re.compile(
    r"ldconfig(\.real)?|uname|lscpu|lsb_release|hostname|file|getconf|git|npu-smi"
    r"|cat|grep|ls|ps|id|true|false|which|cc|gcc|g\+\+|c\+\+|ld|nm|objdump|readelf|addr2line"
    r"|sleep|echo|date|nproc|free|df|du|wc|head|tail|mkdir|rm|cp|mv|ln|chmod|touch|readlink"
)


class Job:
    """Names a job's ledgers, and keeps them from being pruned until it is closed."""

    def __init__(self) -> None:
        self._folder = folder.trusted(create=True)
        folder.prune()
        self._id = os.urandom(8).hex()
        self._marker = self._folder / f"{self._id}.job"
        self.card = self._marker.with_suffix(".card")
        """A place for the simulated card that the job's processes share."""
        self._ended: dict[Path, Snapshot] = {}
        self._seen: set[Path] = set()
        self._unreadable: dict[Path, str] = {}
        try:
            self._file = os.open(self._marker, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise InputError(
                f"The ledger folder {self._folder} cannot be written: {error.strerror}. "
                "Set ACL_GUARD_DIR to another."
            ) from None
        folder.hold(self._file)
        # Where a process that cannot use the folder sends its pid. One is enough to spoil `clean`.
        self._losses = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._losses.bind(f"\0acl_guard-{self._id}")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make a process write its ledger for this job."""
        return {"ACL_GUARD_DIR": os.fspath(self._folder), "ACL_GUARD_JOB": self._id}

    def close(self) -> None:
        """Leave the remaining ledgers to the pruner."""
        folder.remove(self._marker)
        os.close(self._file)
        self._losses.close()

    def snapshots(self, *, ended_only: bool = False) -> list[Snapshot]:
        """Each process as it is now, or as it ended. Ledgers with no more to tell are deleted."""
        live = []
        for path in sorted(set(self._folder.glob(f"{self._id}-*.ledger")) - self._ended.keys()):
            self._seen.add(path)
            if ended_only and folder.is_in_use(path):
                continue
            try:
                snapshot = host.read(path)
            except (OSError, InputError) as error:
                self._unreadable[path] = f"A ledger could not be read: {error}"
                continue
            self._unreadable.pop(path, None)
            if snapshot.process.state == "live":
                live.append(snapshot)
            elif snapshot.process.state == "exited":
                self._ended[path] = replace(snapshot, stream_ops=(), stream_ops_complete=False)
                folder.remove(path)
            elif "no-ledger" in snapshot.coverage.gaps:  # It may be about to take its lock.
                live.append(snapshot)
            else:
                self._ended[path] = snapshot  # Its file stays, for restart advice and `doctor`.
        return [*self._ended.values(), *live]

    def gaps(self) -> list[str]:
        """What the job may have done that none of its ledgers shows."""
        gaps = list(self._unreadable.values())
        lost = any(not path.exists() for path in self._seen - self._ended.keys())
        if lost or not self._marker.exists() or not os.access(self._folder, os.W_OK):
            gaps.append(f"The ledger folder {self._folder} was emptied or locked during the run.")
        with contextlib.suppress(BlockingIOError):
            pid = int.from_bytes(self._losses.recv(4, socket.MSG_PEEK), sys.byteorder)
            gaps.append(
                f"pid {pid} could not write to the ledger folder {self._folder}, so some calls "
                "were not seen. Run the whole job as one user, with room in ACL_GUARD_DIR."
            )
        started = os.fsdecode(os.pread(self._file, 1 << 20, 0)).split("\0")[:-1]
        return gaps + [
            f"{program} was started without acl-guard's LD_PRELOAD and ACL_GUARD_* variables, "
            "so its calls were not seen. Pass the environment on to it."
            for program in dict.fromkeys(started)
            if not _SYSTEM_TOOL.fullmatch(Path(program).name)
        ]
