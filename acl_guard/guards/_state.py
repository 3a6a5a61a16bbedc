"""What Python knows about a handle beyond its slot in the ledger: one record for each token.

Most handles never get one, and the base type opens and closes those by itself.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from acl_guard.guards._deadline import Deadline
from acl_guard.guards._work import Work
from acl_guard.runtime import tokens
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
        self.marks: dict[Work, float] = {}
        """For each stream, the tick of the latest operation on this memory that guards queued."""
        self.recorded_streams: set[Work] = set()
        """Those from `record_stream`, which may be using it at any time."""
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
        for stale in filter(_has_ended, list(_records.by_token)):
            forget(stale)
        _records.sweep_at = max(_FEW_RECORDS, 2 * len(_records.by_token))
    tokens.flag(token, Flag.MARKED, 0)
    return _records.by_token.setdefault(token, Record())


def forget(token: int) -> None:
    """Drop the record of a handle that is gone."""
    _records.by_token.pop(token, None)


def work_of(stream: int) -> Work:
    """The one `Work` of the stream with this token."""
    record = record_of(stream)
    with _records.lock:
        if not (work := record.work() if record.work else None):
            record.work = weakref.ref(work := Work(stream))
        return work


def marks_of(token: int, work: Work) -> dict[Work, float]:
    """The marks of some memory, for a caller that is about to queue an operation on it."""
    marks = (_records.by_token.get(token) or record_of(token)).marks if token else {}
    if marks and work not in marks:  # A long-lived buffer may see many streams come and go.
        for ended in [old for old in list(marks) if _has_ended(old.token)]:
            marks.pop(ended, None)
    return marks


def add_recorded_stream(token: int, work: Work) -> None:
    """Note that kernels on a stream may use some memory from now on."""
    streams = record_of(token).recorded_streams
    if work not in streams:
        streams.difference_update([old for old in list(streams) if _has_ended(old.token)])
        streams.add(work)


def awaited(token: int) -> list[Work]:
    """The streams that may still be using some memory."""
    if not (record := _records.by_token.get(token)):
        return []
    marked = (work for work, mark in record.marks.copy().items() if mark > work.finished)
    return list(record.recorded_streams.union(marked))


def is_viewed(token: int) -> bool:
    """Whether a numpy view of the memory is alive."""
    record = find(token)
    return bool(record and record.views)


def _has_ended(token: int) -> bool:
    return tokens.is_gone(token) and not tokens.is_ending(token)
