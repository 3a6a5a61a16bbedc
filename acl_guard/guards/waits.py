"""Waiting for streams and events, in a way that a timeout or Ctrl-C can end."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

from acl_guard.errors import AclTimeoutError, InputError, InputTypeError
from acl_guard.guards import threads
from acl_guard.guards.failures import NOT_SUPPORTED, ensure
from acl_guard.runtime.core import FUNCTIONS, lib

_SLICE_SECONDS = 0.05
_SPIN_SECONDS = 0.01
_MOST_KEPT, _MOST_KEPT_BYTES = 1024, 256 << 20
_FEW_MARKS = 64
_STREAM_TIMEOUT, _EVENT_TIMEOUT = 507046, 507047
_BUSY = (lib.AG_BUSY, -lib.AG_BUSY)
_LACKING = (lib.AG_MISSING, NOT_SUPPORTED)

_QUERY_STREAM = FUNCTIONS["aclrtStreamQuery"]
_SYNC_STREAM = FUNCTIONS["aclrtSynchronizeStream"]
_SYNC_STREAM_BRIEFLY = FUNCTIONS["aclrtSynchronizeStreamWithTimeout"]
_QUERY_EVENT = FUNCTIONS["aclrtQueryEventStatus"]
_QUERY_EVENT_OLD = FUNCTIONS["aclrtQueryEvent"]
SYNC_EVENT = FUNCTIONS["aclrtSynchronizeEvent"]


class Deadline:
    """When a wait of `seconds` runs out. None is never."""

    __slots__ = ("_end", "seconds")

    def __init__(self, seconds: float | None) -> None:
        if not (type(seconds) is float and seconds >= 0):
            seconds = checked_seconds(seconds)
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self, most: float = math.inf) -> float:
        """The seconds that remain, but no more than `most`."""
        left = self._end - time.monotonic()
        return most if left > most else left if left > 0 else 0.0

    def missed(self, waiting_for: str, code: int = _STREAM_TIMEOUT) -> AclTimeoutError:
        """The error for having run out."""
        return AclTimeoutError(
            f"Gave up after {self.seconds:g} s of waiting for {waiting_for}. "
            "Allow more time, or if it hangs, ask `acl-guard doctor PID` what it waits on.",
            code,
            "aclrtSynchronizeStream" if code == _STREAM_TIMEOUT else "aclrtSynchronizeEvent",
        )

    def retry_while_busy(self, attempt: Callable[[], int]) -> int:
        """Repeat `attempt` until no other thread is using its handle, and return its status."""
        while (status := attempt()) in _BUSY:
            if not self.left():
                raise self.missed("another thread to finish using the handle")
            time.sleep(0.0002)
        return status


def checked_seconds(seconds: float | None) -> float:
    """A timeout as a number. None is for ever."""
    if seconds is None:
        return math.inf
    if not isinstance(seconds, (int, float, numbers.Real)):
        raise InputTypeError(f"A timeout is a number of seconds or None, not {seconds!r}.")
    if not seconds >= 0:
        raise InputError(f"A timeout cannot be {seconds}. Give seconds, or None to wait for ever.")
    return float(seconds) if seconds < threading.TIMEOUT_MAX else math.inf


def query_event(token: int) -> int:
    """0 if the event's latest record has run, else AG_PENDING or an error."""
    status: int = lib.ag_guard_order(_QUERY_EVENT, token, 0)
    return lib.ag_guard_order(_QUERY_EVENT_OLD, token, 0) if status == lib.AG_MISSING else status


def poll_event(token: int, seconds: float) -> int:
    """Query for up to `seconds`. Readers see the thread waiting, until `ag_guard_stop_waiting`."""
    status: int = lib.ag_guard_poll(_QUERY_EVENT, SYNC_EVENT, token, 0, seconds)
    if status == lib.AG_MISSING:
        status = lib.ag_guard_poll(_QUERY_EVENT_OLD, SYNC_EVENT, token, 0, seconds)
    return status


def wait_for_event(token: int, deadline: Deadline) -> None:
    """Return once the event's latest record has run."""
    try:
        while (status := poll_event(token, deadline.left(_SLICE_SECONDS))) == lib.AG_PENDING:
            if not deadline.left():
                raise deadline.missed("an event", _EVENT_TIMEOUT)
        ensure(status, "wait for an event")
    finally:
        lib.ag_guard_stop_waiting()


def _ensure_finished(status: int) -> None:
    ensure(0 if status == lib.AG_CLOSED else status, "finish a stream's work")


class _Synchronizer:
    """Makes the runtime's own wait, which nothing interrupts, on behalf of other threads."""

    def __init__(self, token: int) -> None:
        self.token, self.began = token, time.monotonic()
        self.error: Exception | None = None
        self.done = threads.Job(self._run)

    def _run(self) -> None:
        try:
            status = lib.ag_guard_poll(_SYNC_STREAM, 0, 0, self.token, 0)
            _ensure_finished(status)
        except Exception as error:  # noqa: BLE001 (The runtime's text is this thread's alone.)
            self.error = error


class Work:
    """What guards have queued on one stream, counted so that a buffer knows when it is free."""

    def __init__(self, token: int) -> None:
        self.token = token
        self.queued = 0
        """Rises only once the runtime has an operation, under `lock`."""
        self.passed: float = 0
        self.lock = threading.RLock()
        self.flush: Callable[[], object] = int
        """Hands the runtime whatever the stream's owner is still holding back."""
        self.has_stalled = False
        """A close has waited for it in vain, or Ctrl-C ended a wait, so closes need not wait."""
        self._kept: deque[tuple[int, int, object]] = deque()
        self._kept_bytes = 0
        self._synchronizer: _Synchronizer | None = None

    @staticmethod
    def of(token: int) -> Work:
        """The one record of the stream with this token."""
        with _registry_lock:
            if token not in _by_token or (work := _by_token.get(token)) is None:
                work = _by_token[token] = Work(token)
            return work

    def keep_alive(self, memory: object, nbytes: int) -> None:
        """Hold a reference until the next operation has run. Needs `lock`."""
        self._kept.append((self.queued + 1, nbytes, memory))
        self._kept_bytes += nbytes

    def limit_kept(self) -> None:
        """Wait for the stream if it is holding on to much, for a caller that never does."""
        if len(self._kept) > _MOST_KEPT or (
            len(self._kept) > 1 and self._kept_bytes > _MOST_KEPT_BYTES
        ):
            self.synchronize(Deadline(None))

    def synchronize(self, deadline: Deadline) -> None:
        """Return once all that is queued now has run. A stream that is gone has run it."""
        if not self.finishes(deadline):
            raise deadline.missed("a stream")

    def end(self) -> tuple[int, float]:
        """The present end of the queue: a position, and a time by which the runtime had it all."""
        position = self.queued
        self.flush()
        return position, time.monotonic()

    def finishes(self, deadline: Deadline, end: tuple[int, float] | None = None) -> bool:
        """Whether all that is queued now runs before the deadline.

        A caller that asks again and again gives an `end`, and is never kept past its deadline.
        """
        position, began = end or self.end()
        try:
            status = self._poll(deadline.left(_SPIN_SECONDS))
            if status == lib.AG_PENDING:
                is_worth_a_thread = deadline.left() or (
                    end and time.monotonic() > began + _SPIN_SECONDS
                )
                finished = bool(is_worth_a_thread) and self._block(deadline, began)
            elif status in _LACKING:
                least = 0 if end else _SLICE_SECONDS
                finished = self._block(Deadline(max(deadline.left(), least)), began)
            else:
                finished = True
                if status or self._synchronizer:
                    self._raise_any_failure(status)
            while finished and status and lib.ag_guard_is_ending(self.token):
                time.sleep(deadline.left(_SLICE_SECONDS / 50))  # Its destroy call runs the rest.
                finished = bool(deadline.left())
        except KeyboardInterrupt:
            self.has_stalled = True
            raise
        finally:
            lib.ag_guard_stop_waiting()
        if finished:
            self._pass(position)
        return finished

    def _poll(self, seconds: float) -> int:
        status: int = lib.ag_guard_poll(_QUERY_STREAM, _SYNC_STREAM, 0, self.token, seconds)
        if not status:  # Only a synchronise reports a task that failed.
            status = lib.ag_guard_order(_SYNC_STREAM_BRIEFLY, 0, self.token)
        return 0 if status == _STREAM_TIMEOUT else status

    def _raise_any_failure(self, status: int) -> None:
        """The runtime reports a failed task once, and maybe to a wait that we had given up on."""
        helper = self._synchronizer
        is_over = helper and self._dismiss(helper, _SLICE_SECONDS)
        _ensure_finished(status)
        if helper and is_over and helper.error:
            raise helper.error

    def _block(self, deadline: Deadline, began: float) -> bool:
        """Polling would never end on a stream that another thread keeps busy."""
        while helper := self._start_helper():
            if not self._dismiss(helper, deadline.left(threading.TIMEOUT_MAX)):
                return False
            if helper.error:
                raise helper.error
            if helper.began >= began:
                return True
        while (status := self._poll(deadline.left(_SLICE_SECONDS))) == lib.AG_PENDING:
            if not deadline.left():
                return False
        if status in _LACKING:
            status = lib.ag_guard_order(_SYNC_STREAM, 0, self.token)
        _ensure_finished(status)
        return True

    def _start_helper(self) -> _Synchronizer | None:
        with _registry_lock:
            if self._synchronizer is None:
                with contextlib.suppress(RuntimeError):  # At exit, or at the limit of threads.
                    self._synchronizer = _Synchronizer(self.token)
            return self._synchronizer

    def _dismiss(self, helper: _Synchronizer, seconds: float) -> bool:
        if not helper.done.wait(seconds):
            return False
        with _registry_lock:
            if self._synchronizer is helper:
                self._synchronizer = None
        return True

    def _pass(self, position: int) -> None:
        self.has_stalled = False
        if position > self.passed:
            with self.lock:
                self.passed = max(self.passed, position)
                while self._kept and self._kept[0][0] <= position:
                    self._kept_bytes -= self._kept.popleft()[1]


_by_token: weakref.WeakValueDictionary[int, Work] = weakref.WeakValueDictionary()
_registry_lock = threading.RLock()

marks: dict[int, dict[Work, float]] = {}
"""For a buffer's token, how far each stream must get before the buffer is free of it."""
_sweep_at = _FEW_MARKS


def mark(token: int, work: Work, position: float) -> None:
    """Make closing, and synchronous use, of a buffer wait until `work` reaches `position`."""
    if (waits := marks.get(token)) is None:
        if len(marks) >= _sweep_at:
            _sweep_marks()
        waits = marks.setdefault(token, {})
    if waits and work not in waits:  # A long-lived buffer may see many streams come and go.
        for old in list(waits):
            if _is_gone(old.token):
                waits.pop(old, None)
    if position > waits.get(work, 0):
        waits[work] = position


def awaited(token: int) -> list[Work]:
    """The streams that may still be using a buffer."""
    if not (waits := marks.get(token)):
        return []
    return [work for work, position in waits.copy().items() if position > work.passed]


def _sweep_marks() -> None:
    """Memory that other code frees leaves its marks behind."""
    global _sweep_at
    for token in filter(_is_gone, list(marks)):
        marks.pop(token, None)
    _sweep_at = max(_FEW_MARKS, 2 * len(marks))


def _is_gone(token: int) -> bool:
    return not (lib.ag_guard_slot(token).serial or lib.ag_guard_is_ending(token))


def _forget_parent() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    marks.clear()


os.register_at_fork(after_in_child=_forget_parent)
