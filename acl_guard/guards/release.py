"""Releases a handle by its token alone, so that closing, teardown and the collector agree."""

from __future__ import annotations

import _queue
import contextlib
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable

from acl_guard.errors import AclError, AclTimeoutError
from acl_guard.guards import threads, waits
from acl_guard.guards.failures import ensure, log_warning
from acl_guard.guards.waits import Deadline, Work
from acl_guard.runtime.core import KINDS, lib

CLOSE_SECONDS = 60.0
GRACE_SECONDS = 0.1
"""What work is given that has stalled already, or after Ctrl-C."""
_DRAIN_SECONDS = 1.0

Release = Callable[[Deadline], None]

custom: dict[int, Release] = {}
"""For the tokens that Python releases, how."""
viewers: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
"""For pinned memory's token, the object that all numpy views of it keep alive."""
after_late_release: list[Callable[[], None]] = []


def patience(timeout: float | None = CLOSE_SECONDS) -> Deadline:
    """How long a close may wait. Unless told otherwise, after Ctrl-C it leaves what is busy."""
    if timeout is not CLOSE_SECONDS:
        return Deadline(timeout)
    return Deadline(GRACE_SECONDS if _is_interrupted() else CLOSE_SECONDS)


def _is_interrupted() -> bool:
    if (error := sys.exc_info()[1]) is None:
        return vars(sys).get("last_type") is KeyboardInterrupt and not hasattr(sys, "ps1")
    if KeyboardInterrupt in (type(error), type(error.__context__)):
        return True
    if type(error).__name__ == "CancelledError":
        import signal

        # `asyncio.run` turns the first Ctrl-C into a cancellation, and only its handler knows.
        handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
        return bool(getattr(getattr(handler, "__self__", None), "_interrupt_count", 0))
    return False


def release(token: int, deadline: Deadline) -> None:
    """Wait for the handle's work, then release it. If that fails it stays, and is reported."""
    try:
        if token in custom:
            custom[token](deadline)
        elif start_closing(token, deadline):
            _release_closing(token, deadline)
    except BaseException:
        lib.ag_guard_flag(token, lib.AG_STUCK, 0)
        raise
    custom.pop(token, None)
    waits.marks.pop(token, None)


def finish(streams: Iterable[Work], deadline: Deadline) -> None:
    """Wait for streams on the way to a release."""
    for work in streams:
        is_hopeless = work.has_stalled and deadline.seconds is CLOSE_SECONDS
        try:
            work.synchronize(Deadline(deadline.left(GRACE_SECONDS)) if is_hopeless else deadline)
        except AclTimeoutError:
            work.has_stalled |= deadline.seconds >= CLOSE_SECONDS
            raise


def destroy(token: int, deadline: Deadline) -> None:
    """Release a handle that nothing queued can be using."""
    if status := lib.ag_guard_release(token):
        if status == lib.AG_BUSY:
            status = deadline.retry_while_busy(lambda: int(lib.ag_guard_release(token)))
        ensure(0 if status == lib.AG_CLOSED else status, "release a handle")


def start_closing(token: int, deadline: Deadline) -> bool:
    """Turn new operations away, and let those in flight end. False if the handle is gone."""
    status = lib.ag_guard_flag(token, lib.AG_CLOSING, 0)
    if status == lib.AG_BUSY and not _is_stream(token):  # Threads may go on waiting for a stream.
        status = deadline.retry_while_busy(lambda: int(lib.ag_guard_flag(token, 0, 0)))
    return bool(status != lib.AG_CLOSED)


def _is_stream(token: int) -> bool:
    return bool(lib.ag_guard_slot(token).kind == KINDS["stream"])


def _release_closing(token: int, deadline: Deadline) -> None:
    if token not in waits.marks and _is_stream(token):
        work = Work.of(token)
        try:
            finish([work], deadline)
        except AclTimeoutError:
            raise
        except AclError:  # Its work is over, though it failed.
            with contextlib.suppress(AclError):
                destroy(token, deadline)
            raise
        destroy(token, deadline)
        if work.queued > work.passed:  # Another thread queued it at the last moment.
            work.synchronize(deadline)
        return
    finish(waits.awaited(token), deadline)
    # Alive until the flag is set, so that its end sees the flag.
    if token in viewers and (_viewer := viewers.get(token)):
        lib.ag_guard_flag(token, lib.AG_VIEWED, lib.AG_STUCK)
    else:
        lib.ag_guard_flag(token, 0, lib.AG_STUCK | lib.AG_MARKED | lib.AG_VIEWED)
        destroy(token, deadline)


class _Reaper:
    """Does the releases that finalizers ask for. They may run anywhere, even in a host callback."""

    def __init__(self) -> None:
        self.jobs: deque[Release] = deque()
        self.wake: _queue.SimpleQueue[None] = _queue.SimpleQueue()  # gevent replaces queue's.
        self.lock = threading.RLock()
        self.started = False
        self.thread_id = self.asked = self.released = self.announced = 0

    def run(self) -> None:
        self.thread_id = threading.get_native_id()
        while True:
            with contextlib.suppress(_queue.Empty):
                self.wake.get(timeout=_DRAIN_SECONDS if self.jobs else None)
                while True:  # One pass serves all who have asked.
                    self.wake.get_nowait()
            drain(0)


_reaper = _Reaper()


def release_later(job: Release) -> None:
    """Have the private thread do a release. Takes no lock, so a finalizer may call it."""
    _reaper.asked += 1
    _reaper.jobs.append(job)
    _reaper.wake.put(None)
    if not _reaper.started:
        _reaper.started = True
        with contextlib.suppress(RuntimeError):  # Then the next gate or close does it.
            threads.Job(_reaper.run)


def is_behind() -> bool:
    """Whether a release that was queued may be unfinished."""
    return _reaper.asked != _reaper.announced


def drain(seconds: float = _DRAIN_SECONDS) -> None:
    """Do the queued releases now. Those whose work is still running stay queued."""
    deadline = Deadline(seconds)
    with _reaper.lock:
        waiting = []
        while _reaper.jobs:
            job = _reaper.jobs.popleft()
            try:
                job(Deadline(deadline.left()))
                _reaper.released += 1
            except AclTimeoutError:
                waiting.append(job)
            except Exception as error:  # noqa: BLE001 (There is nobody to raise it to.)
                _reaper.released += 1
                log_warning(f"A dropped guard could not be released: {error}")
        _reaper.jobs.extend(waiting)
        released = _reaper.released
    if released != _reaper.announced:  # Also when another thread is still on its way to this.
        for notify in after_late_release:
            notify()
        _reaper.announced = released


def stop_reaper() -> int:
    """Keep the private thread out of the runtime for good, and return its id."""
    _reaper.lock.acquire(timeout=_DRAIN_SECONDS)
    return _reaper.thread_id


def _forget_parent() -> None:
    global _reaper
    _reaper = _Reaper()
    custom.clear()


os.register_at_fork(after_in_child=_forget_parent)
