"""How far a stream has got, and waiting for it in a way that a timeout or Ctrl-C can end."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from acl_guard.errors import AclGuardError
from acl_guard.runtime import threads, tokens
from acl_guard.runtime.deadline import FOREVER, NAP_SECONDS, SLICE_SECONDS, Deadline
from acl_guard.runtime.failures import failure
from acl_guard.runtime.tables import Status

_SPIN_SECONDS = 0.00005
_MOST_KEPT, _MOST_KEPT_BYTES = 1024, 256 << 20

tick = itertools.count(1).__next__
"""A clock that orders queued operations and the waits that cover them."""


class Work:
    """The progress of one stream.

    A short wait polls. A longer one is made by a helper thread, with the runtime's own call: that
    takes no CPU, and ends even if other threads never let the stream become empty.
    """

    def __init__(self, token: int) -> None:
        self.token, self.context = token, tokens.context_of(token)
        self.marks: dict[int, float] = {0: 0}
        """For each memory's token, or 0, the tick of the latest operation that guards queued."""
        self.finished = 0
        """All that the runtime had at this tick has run."""
        self.lock = threading.RLock()
        """Held while an operation is queued and marked."""
        self.flush: Callable[[], object] | None = None
        """Hands the runtime whatever the stream's owner is still holding back."""
        self.has_stalled = False
        """A close has waited for it in vain, or Ctrl-C ended a wait, so closes need not wait."""
        self._failure: AclGuardError | None = None
        """The runtime reports a failed task once, maybe to a helper that nobody is waiting for."""
        self.listeners: set[Callable[[], object]] = set()
        """Called on the helper thread each time that it has finished a wait."""
        self._kept: deque[list[Any]] = deque()
        """For each operation: its tick, its size, and what it needs alive."""
        self._kept_bytes = 0
        self._helper: threads.Job | None = None

    def keep_alive(self, memory: object, nbytes: int) -> list[Any]:
        """Hold a reference for an operation, whose tick the caller puts first. Needs `lock`."""
        self._kept.append(entry := [math.inf, nbytes, memory])
        self._kept_bytes += nbytes
        return entry

    def limit_kept(self) -> None:
        """Wait for the stream if it is holding on to much, for a caller that never does."""
        count = len(self._kept)
        if count > _MOST_KEPT or (count > 1 and self._kept_bytes > _MOST_KEPT_BYTES):
            self.synchronize(FOREVER)

    def end(self) -> int:
        """The tick that `finished` passes once all that is queued now has run."""
        if self.flush:
            self.flush()
        return tick()

    def synchronize(self, deadline: Deadline) -> None:
        """Return once all that is queued now has run. A stream that is gone has run it."""
        if not self.reaches(deadline):
            raise deadline.missed("a stream")

    def reaches(self, deadline: Deadline, end: int = 0) -> bool:
        """Whether the stream gets to its present end in time. Raises the error of a task.

        A caller that asks again and again gives the `end`, and is never kept past its deadline.
        """
        may_block = not end
        end = end or (self.end() if self.flush else tick())
        try:
            status = tokens.finish(self.token, deadline.seconds and _SPIN_SECONDS)
            if not (status or self._helper):
                self.finished, self.has_stalled = end, False
            elif not self._reaches_slowly(end, deadline, status, may_block):
                return False
        except KeyboardInterrupt:
            self.has_stalled = True
            tokens.stop_waiting()
            raise
        if self._kept:
            self._let_go()
        return True

    def watch(self) -> threads.Job | None:
        """The helper that is waiting for the stream, unless no thread can be started."""
        if not (helper := self._helper) or (helper.is_done and not self._failure):
            wait = functools.partial(self._block, tick(), tokens.stack())
            helper = None
            with contextlib.suppress(RuntimeError):  # At exit, or at the limit of threads.
                helper = self._helper = threads.Job(wait, then=self._tell_listeners)
        return helper

    def note_progress(self, end: int) -> None:
        """Note that all that the runtime had at a tick has run."""
        self.finished, self.has_stalled = max(self.finished, end), False

    def _let_go(self) -> None:
        """Drop what finished operations needed. Their finalizers run, so no helper may call it."""
        with self.lock:
            while self._kept and (oldest := self._kept[0])[0] < self.finished:
                self._kept_bytes -= oldest[1]
                del self._kept[0]
            if self._kept and oldest[0] == math.inf:  # Ctrl-C came before its tick was set.
                oldest[0] = tick()

    def _reaches_slowly(self, end: int, deadline: Deadline, status: int, may_block: bool) -> bool:
        try:
            if self._conclude(end, status) and self._helper:
                self._helper.wait(SLICE_SECONDS)  # It may be the one that was told of a failure.
            if status == Status.MISSING and may_block:  # This runtime cannot answer a query.
                deadline = Deadline(max(deadline.left(), SLICE_SECONDS))
            while self.finished < end and not self._failure:
                if not (deadline.seconds and self._advance(deadline)):
                    return False
        finally:
            tokens.stop_waiting()
        if self._helper and self._helper.is_done:
            self._helper = None
        error, self._failure = self._failure, None
        if error:
            raise error
        return True

    def _advance(self, deadline: Deadline) -> bool:
        """Wait for the stream to run what it had at some recent tick. False if time runs out."""
        if helper := self.watch():
            # In slices, as a signal that comes just before a lock is waited for does not end that.
            return helper.wait(deadline.left(SLICE_SECONDS)) or bool(deadline.left())
        began = tick()
        status = tokens.finish(self.token, deadline.left(SLICE_SECONDS))
        if status == Status.MISSING:
            status = tokens.block(self.token, 0)
        return self._conclude(began, status) or bool(deadline.left())

    def _block(self, began: int, stack: int) -> None:
        while not self._conclude(began, tokens.block(self.token, stack)):
            time.sleep(NAP_SECONDS)

    def _tell_listeners(self) -> None:
        for listener in self.listeners.copy():
            listener()

    def _conclude(self, began: int, status: int) -> bool:
        """Whether a wait with this status is over. A call that destroys a stream runs its work."""
        if status in (Status.PENDING, Status.MISSING):
            return False
        if status and status != Status.CLOSED:
            self._failure = failure(status, "finish a stream's work")
        elif status and tokens.is_ending(self.token):
            return False
        else:
            self.note_progress(began)
        return True
