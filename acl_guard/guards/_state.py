"""What Python knows about a handle beyond its slot in the ledger: one record for each token.

Most handles never get one, and the base type opens and closes those by itself.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from acl_guard.guards._work import Work
from acl_guard.runtime import tokens
from acl_guard.runtime.deadline import Deadline
from acl_guard.runtime.process import ProcessLocal
from acl_guard.runtime.tables import Flag

_FEW_RECORDS = 64


class Record:
    """What closing a handle has to take into account."""

    release: Callable[[Deadline], None] | None = None
    """Takes the place of the usual wait and release call."""
    work: Callable[[], Work | None] | None = None
    """A weak reference to a stream's progress, which may be keeping a framework's stream alive."""

    def __init__(self) -> None:
        self.streams: dict[Work, bool] = {}
        """Those that have used it. True for one from `record_stream`, which may at any time."""
        self.views: set[weakref.ref[object]] = set()
        """One for each numpy array that was made over this pinned memory, and is alive."""


class _Records(ProcessLocal):
    def __init__(self) -> None:
        self.by_token: dict[int, Record] = {}
        self.sweep_at = _FEW_RECORDS
        self.lock = threading.RLock()


_records = _Records()


def find(token: int) -> Record | None:
    """The token's record, if it has one."""
    return _records.by_token.get(token)


def record_of(token: int) -> Record:
    """The token's record, made on first use."""
    if record := _records.by_token.get(token):
        return record
    if len(_records.by_token) >= _records.sweep_at:  # Other code may have released their handles.
        for stale in filter(tokens.has_ended, list(_records.by_token)):
            forget(stale)
        _records.sweep_at = max(_FEW_RECORDS, 2 * len(_records.by_token))
    tokens.flag(token, Flag.MARKED, 0)
    return _records.by_token.setdefault(token, Record())


def forget(token: int) -> None:
    """Drop the record of a handle that is gone."""
    if record := _records.by_token.pop(token, None):
        for work in list(record.streams):
            work.marks.pop(token, None)


def work_of(stream: int) -> Work:
    """The one `Work` of the stream with this token."""
    record = record_of(stream)
    with _records.lock:
        if not (work := record.work() if record.work else None):
            record.work = weakref.ref(work := Work(stream))
        return work


def add_stream(token: int, work: Work, *, is_recorded: bool) -> None:
    """Note that a stream uses some memory: in what guards queue, or if recorded, in any kernel."""
    streams = record_of(token).streams
    if work not in streams:  # A long-lived buffer may see many streams come and go.
        for ended in [old for old in list(streams) if tokens.has_ended(old.token)]:
            streams.pop(ended, None)
    if is_recorded or work not in streams:
        streams[work] = is_recorded


def awaited(token: int) -> list[Work]:
    """The streams that may still be using some memory."""
    streams = record.streams.copy() if (record := find(token)) else {}
    return [work for work in streams if streams[work] or work.marks.get(token, 0) > work.finished]


def is_viewed(token: int) -> bool:
    """Whether a numpy view of the memory is alive."""
    record = find(token)
    return bool(record and record.views)
