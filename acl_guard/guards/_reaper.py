"""The releases that finalizers ask for. Those may run anywhere, even in a host callback."""

from __future__ import annotations

import contextlib
import functools
import threading
from _queue import Empty, SimpleQueue  # gevent replaces those in `queue`.
from collections import defaultdict, deque
from collections.abc import Callable

from acl_guard.errors import AclTimeoutError
from acl_guard.guards import _lifetime, _state
from acl_guard.guards._deadline import Deadline
from acl_guard.guards._errors import log_warning
from acl_guard.guards._work import Work
from acl_guard.runtime import threads, tokens
from acl_guard.runtime.process import ProcessLocal, lazy
from acl_guard.runtime.tables import Flag

_DRAIN_SECONDS = 1.0

after_release: list[Callable[[], None]] = []
"""Called when some of these releases have been done."""


class _Job:
    def __init__(self, token: int, release: Callable[[Deadline], object]) -> None:
        self.token, self.release = token, release

    @lazy
    def ends(self) -> dict[Work, int]:
        """How far each stream must get. What is queued after this cannot be using the handle."""
        is_stream = _lifetime.kind_of(self.token).name == "stream"
        streams = [_state.work_of(self.token)] if is_stream else _state.awaited(self.token)
        return {work: work.end() for work in streams}


class _Reaper(ProcessLocal):
    def __init__(self) -> None:
        self.ready: deque[_Job] = deque()
        self.blocked: defaultdict[Work, deque[_Job]] = defaultdict(deque)
        """By the stream that they wait for, oldest first."""
        self.wakes: SimpleQueue[None] = SimpleQueue()
        self.lock = threading.RLock()
        self.has_thread = False
        self.thread_id = self.asked = self.done = self.announced = 0


_reaper = _Reaper()


def release_later(token: int, release: Callable[[Deadline], object] | None = None) -> None:
    """Have a private thread release a handle, once its work has run. This takes no lock."""
    _reaper.asked += 1
    _reaper.ready.append(_Job(token, release or functools.partial(_release_idle, token)))
    _wake()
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
        while _reaper.ready or any(_unblock(work, deadline) for work in list(_reaper.blocked)):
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


def _wake() -> None:
    _reaper.wakes.put(None)


def _run() -> None:
    _reaper.thread_id = threading.get_native_id()
    while True:
        with contextlib.suppress(Empty):
            _reaper.wakes.get(timeout=_DRAIN_SECONDS if is_behind() else None)
            while True:  # One pass serves all who have asked.
                _reaper.wakes.get_nowait()
        drain(0)


def _attempt(job: _Job, deadline: Deadline) -> bool:
    """Do a job, or put it with the stream that it waits for. False if it ran out of time."""
    try:
        for work, end in job.ends.items():
            if work.finished < end and not work.failure:
                _reaper.blocked[work].append(job)
                return True
            if work.finished < end and work.token != job.token:
                tokens.flag(job.token, Flag.STUCK, 0)
                raise RuntimeError(work.failure)
        job.release(Deadline(deadline.left()))
    except AclTimeoutError:
        return False
    except Exception as error:  # noqa: BLE001 (There is nobody to raise it to.)
        log_warning(f"A dropped guard could not be released: {error}")
    _reaper.done += 1
    return True


def _unblock(work: Work, deadline: Deadline) -> bool:
    """Make ready the jobs that a stream has got past. Returns whether there are any."""
    jobs = _reaper.blocked[work]
    while work.finished < jobs[0].ends[work] and not work.failure:
        work.on_advance(_wake)
        if not work.advance(deadline):
            return False
    while jobs and (work.finished >= jobs[0].ends[work] or work.failure):
        _reaper.ready.append(jobs.popleft())
    if not jobs:
        del _reaper.blocked[work]
    return True


def _release_idle(token: int, deadline: Deadline) -> None:
    if record := _state.find(token):
        record.recorded_streams.clear()
    _lifetime.release(token, deadline)
