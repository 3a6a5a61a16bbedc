"""Helper threads that are the kernel's own, even where gevent or eventlet has patched Python's."""

from __future__ import annotations

import _thread
import contextlib
import importlib.util
from _queue import Empty, SimpleQueue
from collections.abc import Callable
from typing import Any

from acl_guard.runtime.process import ProcessLocal

_IDLE_SECONDS = 10

# A second instance of the built-in module, which nobody has patched.
_native: Any = importlib.util.module_from_spec(spec := _thread.__spec__)
spec.loader.exec_module(_native)  # type: ignore[union-attr]


class _Helpers(ProcessLocal):
    def __init__(self) -> None:
        self.idle: list[SimpleQueue[Job]] = []
        self.busy: set[int] = set()


_helpers = _Helpers()


class Job:
    """Calls `function` on an idle helper thread, or a new one, and after it is done calls `then`.

    Raises RuntimeError if no thread can be started, as at exit. Takes no lock, so a finalizer may
    make one.
    """

    def __init__(self, function: Callable[[], object], then: Callable[[], object] = int) -> None:
        self.function, self.then, self.is_done = function, then, False
        self.unfinished = _native.allocate_lock()
        self.unfinished.acquire()
        try:
            inbox = _helpers.idle.pop()
        except IndexError:
            _native.start_new_thread(_serve, (inbox := SimpleQueue(),))
        inbox.put(self)

    def wait(self, seconds: float) -> bool:
        """Whether it is done within `seconds`."""
        if not self.is_done and self.unfinished.acquire(timeout=min(seconds, _native.TIMEOUT_MAX)):
            self.unfinished.release()
        return self.is_done


def call_aside(function: Callable[[], object], seconds: float) -> None:
    """Call a function that may block, such as on a full queue, and wait for it only so long."""
    try:
        Job(function).wait(seconds)
    except RuntimeError:
        function()


def busy() -> set[int]:
    """The kernel's ids of the helper threads that are doing a job."""
    return _helpers.busy.copy()


def _serve(inbox: SimpleQueue[Job]) -> None:
    thread_id = _native.get_native_id()
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with contextlib.suppress(ValueError):  # Then a job is on its way.
                _helpers.idle.remove(inbox)
                return
            continue
        _helpers.busy.add(thread_id)
        try:
            job.function()
        finally:
            _helpers.busy.discard(thread_id)
            job.is_done = True
            job.unfinished.release()
        _helpers.idle.append(inbox)
        job.then()
        del job  # It may be all that keeps a stream's arrays alive.
