"""Records this process from a background thread."""

from __future__ import annotations

import atexit
import contextlib
import logging
import math
import os
import sys
import threading
from pathlib import Path

from acl_guard.errors import InputError, InputTypeError
from acl_guard.ledger import own, recording
from acl_guard.ledger.model import Process
from acl_guard.ledger.store.samples import with_host_figures
from acl_guard.ledger.store.writer import TakenError, Writer

_log = logging.getLogger("acl_guard")
_CLOSE_TIMEOUT = 10.0  # Seconds that closing waits for a disk that does not answer.


class Monitor:
    """Appends a sample of this process to a recording now, every `every` seconds, and on closing.

    If `path` is a folder, or ends in a slash, the file in it is named after the process. Another
    process's recording is never overwritten. A bad `path` raises at once; after that, a sample
    that cannot be written is logged and counted in `lost`, and the program goes on.
    """

    def __init__(self, path: str | os.PathLike[str], every: float = 60) -> None:
        if not isinstance(every, int | float):
            raise InputTypeError(f"`every` is a number of seconds, not {every!r}.")
        if not 0 < every < math.inf:
            raise InputError(f"`every` must be a positive number of seconds, not {every!r}.")
        self.every = every
        self.lost = 0
        self._pid = os.getpid()
        self._failure = ""
        """The name of the exception that ended the program or the block."""
        self._stop = threading.Event()
        try:
            self._writer = Writer(_claim(path, own.snapshot().process))
            self._sample()
        except OSError as error:
            raise InputError(f"Cannot record to {os.fspath(path)}: {error}") from error
        self._thread = threading.Thread(target=self._run, name="acl_guard.Monitor", daemon=True)
        self._thread.start()
        atexit.register(self._close_at_exit)

    @property
    def path(self) -> Path:
        """The file that is being written."""
        return self._writer.path

    @property
    def closed(self) -> bool:
        """Whether sampling has stopped. In a forked child it has."""
        return self._stop.is_set() or os.getpid() != self._pid

    def close(self) -> None:
        """Take a last sample and stop. Closing again does nothing."""
        if not self.closed:
            self._stop.set()
            self._thread.join(_CLOSE_TIMEOUT)
            atexit.unregister(self._close_at_exit)

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        has_failed = isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code)
        self._failure = type(error).__name__ if has_failed else ""
        self.close()

    def _close_at_exit(self) -> None:
        # At a prompt, or after a caught exception that pytest has noted, it ended nothing.
        is_fatal = not hasattr(sys, "ps1") and "pytest" not in sys.modules
        self.__exit__(None, getattr(sys, "last_value", None) if is_fatal else None, None)

    def _run(self) -> None:
        last = False
        while not last:
            last = self._stop.wait(min(self.every, threading.TIMEOUT_MAX))
            try:
                self._sample(last)
            except Exception as error:  # noqa: BLE001 - The job matters more than its recording.
                self.lost += 1
                if self.lost == 1:
                    _log.warning("acl_guard lost a sample, and will keep trying: %s", error)

    def _sample(self, last: bool = False) -> None:
        snapshot = own.snapshot()
        if self._failure:
            snapshot = snapshot.with_gap("failed", f"it ended with {self._failure}")
        sample = with_host_figures(snapshot)
        try:
            self._writer.append([sample], last=last)
        except TakenError:
            taken = self.path
            self._writer = Writer(taken.with_name(recording.file_name(sample.snapshot.process)))
            self._writer.append([sample], last=last)
            _log.warning("Another process records to %s, so this one uses %s", taken, self.path)


def _claim(name: str | os.PathLike[str], process: Process) -> Path:
    """The file to write. The recording of an earlier run is moved aside, within its folder."""
    path = Path(name)
    if path.is_dir() or os.fspath(name).endswith(os.sep):
        path /= recording.file_name(process)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size:
        owner = recording.load(path).process
        if owner.id != process.id and (recording.has_ended(owner) or owner.pid == process.pid):
            with contextlib.suppress(FileNotFoundError):  # Another rank moved it first.
                path.rename(path.with_name(recording.file_name(owner)))
    return path
