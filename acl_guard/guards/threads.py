"""Helper threads that are the kernel's own, even where gevent or eventlet has patched Python's."""

from __future__ import annotations

import _thread
import importlib.util
from collections.abc import Callable
from typing import Any

# A second instance of the built-in module, which nobody has patched.
_native: Any = importlib.util.module_from_spec(spec := _thread.__spec__)
spec.loader.exec_module(_native)  # type: ignore[union-attr]

running: set[int] = set()
"""The kernel's ids of the jobs that have yet to end."""


class Job:
    """Calls `function` on a new thread. Raises RuntimeError at exit, or at the limit of threads."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._unfinished = _native.allocate_lock()
        self._unfinished.acquire()
        self._is_done = False
        _native.start_new_thread(self._run, (function,))

    def wait(self, seconds: float) -> bool:
        """Whether it ends within `seconds`."""
        if not self._is_done and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return self._is_done

    def _run(self, function: Callable[[], object]) -> None:
        running.add(thread_id := _native.get_native_id())
        try:
            function()
        finally:
            running.discard(thread_id)
            self._is_done = True
            self._unfinished.release()
