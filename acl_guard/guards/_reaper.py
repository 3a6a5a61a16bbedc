"""The releases that finalizers ask for. Those may run anywhere, even in a host callback."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from _queue import Empty, SimpleQueue  # gevent replaces those in `queue`.
from collections import deque
from collections.abc import Callable

from acl_guard.errors import AclTimeoutError, log_warning
from acl_guard.guards import _lifetime, _state
from acl_guard.guards._work import Work, tick
from acl_guard.runtime import calls, threads, tokens
from acl_guard.runtime.deadline import NAP_SECONDS, SLICE_SECONDS, Deadline
from acl_guard.runtime.failures import failure
from acl_guard.runtime.process import ProcessLocal, lazy
from acl_guard.runtime.tables import FUNCTIONS, EventFlag, Flag, Status
from acl_guard.scopes import blocks

_DRAIN_SECONDS = 1.0
_CREATE_EVENT = FUNCTIONS["aclrtCreateEventWithFlag"]

after_release: list[Callable[[], None]] = []
"""Called when some of these releases have been done."""


class _Job:
    def __init__(self, token: int, release: Callable[[Deadline], object]) -> None:
        self.token, self.release = token, release

    @lazy
    def ends(self) -> dict[Work, int]:
        """How far each stream must get. What is queued after this cannot be using the handle."""
        if tokens.kind_of(self.token).name != "stream":
            return {work: work.end() for work in _state.awaited(self.token)}
        work = _state.work_of(self.token)
        end = work.end()
        # A dropped stream has no owner to take an error from, so an idle one needs no fence.
        return (
            {work: end}
            if tokens.is_capturing(self.token) or not tokens.is_empty(self.token)
            else {}
        )


class _Blocked:
    """The jobs that wait for one stream, oldest first.

    The stream's progress is followed with a fence. Waiting for the stream itself would take the
    error of a failed task away from its owner, and is not allowed during a capture.
    """

    def __init__(self, work: Work) -> None:
        self.work, self.jobs = work, deque[_Job]()
        self.status = self._fence = self._fenced_at = 0
        """An error, once the stream has failed."""

    def poll(self) -> None:
        """Learn how far the stream has got, without waiting for it."""
        stream = self.work.token
        if tokens.has_ended(stream):
            self.work.note_progress(tick())
        elif not self._fence and not tokens.is_capturing(stream):
            held = blocks.tag("", "dropped guard")
            if (fence := tokens.acquire(stream, _CREATE_EVENT, EventFlag.TIME_LINE, 0, held)) > 0:
                self._fence, self._fenced_at = fence, tick()
                threads.call_aside(functools.partial(self._record, fence), SLICE_SECONDS)
        if tokens.slot(self._fence).flags & Flag.AWAITABLE:
            if not (status := tokens.order(calls.event_query(), self._fence, 0)):
                self.work.note_progress(self._fenced_at)
            if status != Status.PENDING:
                self.close(status)
        elif tokens.is_gone(self._fence):
            self._fence = 0

    def close(self, status: int = 0) -> None:
        """Destroy the fence, whose record or query gave `status`."""
        self.status = 0 if status == Status.CLOSED else status
        fence, self._fence = self._fence, 0
        tokens.release(fence)

    def _record(self, fence: int) -> None:
        if status := tokens.hand_off(fence, self.work.token, 0):
            self.close(0 if status == Status.CAPTURED else status)


class _Reaper(ProcessLocal):
    def __init__(self) -> None:
        self.ready: deque[_Job] = deque()
        self.blocked: dict[Work, _Blocked] = {}
        self.wakes: SimpleQueue[None] = SimpleQueue()
        self.lock = threading.RLock()
        self.has_thread = False
        self.thread_id = self.asked = self.done = self.announced = 0


_reaper = _Reaper()


def release_later(token: int, release: Callable[[Deadline], object] | None = None) -> None:
    """Have a private thread release a handle, once its work has run. This takes no lock."""
    _reaper.asked += 1
    _reaper.ready.append(_Job(token, release or functools.partial(_release_idle, token)))
    _reaper.wakes.put(None)
    if not _reaper.has_thread:
        _reaper.has_thread = True
        with contextlib.suppress(RuntimeError):  # Then the next gate or close does it.
            threads.Job(_run)


def is_behind() -> bool:
    """Whether a release that was asked for may be unfinished."""
    return _reaper.asked != _reaper.announced


def drain(seconds: float = _DRAIN_SECONDS) -> None:
    """Do the releases now. Those whose work is still running after `seconds` are left for later."""
    deadline = Deadline(seconds)
    with _reaper.lock:
        late = []
        while _reaper.ready or _unblock(deadline):
            if not _attempt(job := _reaper.ready.popleft(), deadline):
                late.append(job)
        _reaper.ready.extend(late)
        done = _reaper.done
    if done != _reaper.announced:  # Also when another thread is still on its way to this.
        for notify in after_release:
            notify()
        _reaper.announced = done


def stop() -> int:
    """Keep the private thread out of the runtime for good, and return its id."""
    _reaper.lock.acquire(timeout=_DRAIN_SECONDS)
    return _reaper.thread_id


def _run() -> None:
    _reaper.thread_id = threading.get_native_id()
    while True:
        with contextlib.suppress(Empty):
            _reaper.wakes.get(timeout=SLICE_SECONDS if is_behind() else None)
            while True:  # One pass serves all who have asked.
                _reaper.wakes.get_nowait()
        drain(0)


def _attempt(job: _Job, deadline: Deadline) -> bool:
    """Do a job, or put it with the stream that it waits for. False if it ran out of time."""
    try:
        for work, end in job.ends.items():
            if work.finished < end:
                _reaper.blocked.setdefault(work, _Blocked(work)).jobs.append(job)
                return True
        job.release(Deadline(deadline.left()))
    except AclTimeoutError:
        return False
    except Exception as error:  # noqa: BLE001 (There is nobody to raise it to.)
        _give_up(job, error)
    else:
        _reaper.done += 1
    return True


def _unblock(deadline: Deadline) -> bool:
    """Make ready the jobs whose streams get far enough in time. Returns whether there are any."""
    while True:
        for work, blocked in list(_reaper.blocked.items()):
            blocked.poll()
            while blocked.jobs and (blocked.status or work.finished >= blocked.jobs[0].ends[work]):
                job = blocked.jobs.popleft()
                if work.finished < job.ends[work] and work.token != job.token:
                    _give_up(job, failure(blocked.status, "finish a stream's work"))
                else:
                    del job.ends[work]
                    _reaper.ready.append(job)
            if not blocked.jobs:
                blocked.close()
                del _reaper.blocked[work]
        if _reaper.ready or not (_reaper.blocked and deadline.left()):
            return bool(_reaper.ready)
        time.sleep(NAP_SECONDS)


def _give_up(job: _Job, error: Exception) -> None:
    tokens.flag(job.token, Flag.STUCK if tokens.slot(job.token).flags & Flag.DROPPED else 0, 0)
    log_warning(f"A dropped guard could not be released: {error}")
    _reaper.done += 1


def _release_idle(token: int, deadline: Deadline) -> None:
    if record := _state.find(token):
        record.streams.update(dict.fromkeys(record.streams, False))
    _lifetime.release(token, deadline)
