"""How far a stream has got, and waiting for it in a way that a timeout or Ctrl-C can end."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable

from acl_guard.errors import AclGuardError
from acl_guard.guards._deadline import FOREVER, NAP_SECONDS, SLICE_SECONDS, Deadline
from acl_guard.guards._errors import failure
from acl_guard.runtime import threads, tokens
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
        self.queued = 0
        """The tick of the latest operation that guards queued."""
        self.finished = 0
        """All that the runtime had at this tick has run."""
        self.lock = threading.RLock()
        """Held while an operation is queued and marked."""
        self.flush: Callable[[], object] | None = None
        """Hands the runtime whatever the stream's owner is still holding back."""
        self.has_stalled = False
        """A close has waited for it in vain, or Ctrl-C ended a wait, so closes need not wait."""
        self.failure: AclGuardError | None = None
        """The runtime reports a failed task once, maybe to a helper that nobody is waiting for."""
        self._kept: deque[tuple[int, int, object]] = deque()
        self._kept_bytes = 0
        self._helper: threads.Job | None = None
        self._listeners: list[Callable[[], object]] = []

    def keep_alive(self, memory: object, nbytes: int) -> None:
        """Hold a reference until the latest operation has run. Needs `lock`."""
        self._kept.append((self.queued, nbytes, memory))
        self._kept_bytes += nbytes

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
        may_block, end = not end, end or (self.end() if self.flush else tick())
        try:
            status = tokens.finish(self.token, deadline.seconds and _SPIN_SECONDS)
            if status or self._helper:
                return self._reaches_slowly(end, deadline, status, may_block)
        except KeyboardInterrupt:
            self.has_stalled = True
            tokens.stop_waiting()
            raise
        self._pass(end)
        return True

    def advance(self, deadline: Deadline) -> bool:
        """Wait for the stream to run what it had at some recent tick. False if time runs out."""
        if helper := self._watch():
            return helper.wait(deadline.left())
        began = tick()
        status = tokens.finish(self.token, deadline.left(SLICE_SECONDS))
        if status == Status.MISSING:
            status = tokens.block(self.token, 0)
        return self._conclude(began, status) or bool(deadline.left())

    def on_advance(self, listener: Callable[[], object]) -> bool:
        """Have a helper thread call `listener` once the stream has advanced, if one can start."""
        if listener not in self._listeners:
            self._listeners.append(listener)
        return bool(self._watch())

    def _reaches_slowly(self, end: int, deadline: Deadline, status: int, may_block: bool) -> bool:
        try:
            if self._conclude(end, status) and self._helper:
                self._helper.wait(SLICE_SECONDS)  # It may be the one that was told of a failure.
            if status == Status.MISSING and may_block:  # This runtime cannot answer a query.
                deadline = Deadline(max(deadline.left(), SLICE_SECONDS))
            while self.finished < end and not self.failure:
                if not (deadline.seconds and self.advance(deadline)):
                    return False
        finally:
            tokens.stop_waiting()
        if self._helper and self._helper.is_done:
            self._helper = None
        error, self.failure = self.failure, None
        if error:
            raise error
        return True

    def _watch(self) -> threads.Job | None:
        if not (helper := self._helper) or helper.is_done:
            wait = functools.partial(self._block, tick(), tokens.stack())
            helper = None
            with contextlib.suppress(RuntimeError):  # At exit, or at the limit of threads.
                helper = self._helper = threads.Job(wait, then=self._tell_listeners)
        return helper

    def _block(self, began: int, stack: int) -> None:
        while not self._conclude(began, tokens.block(self.token, stack)):
            time.sleep(NAP_SECONDS)

    def _tell_listeners(self) -> None:
        listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener()

    def _conclude(self, began: int, status: int) -> bool:
        """Whether a wait with this status is over. A call that destroys a stream runs its work."""
        if status in (Status.PENDING, Status.MISSING):
            return False
        if status and status != Status.CLOSED:
            self.failure = failure(status, "finish a stream's work")
        elif status and tokens.is_ending(self.token):
            return False
        else:
            self._pass(began)
        return True

    def _pass(self, end: int) -> None:
        self.has_stalled = False
        if end > self.finished:
            self.finished = end
        if self._kept:
            with self.lock:
                while self._kept and self._kept[0][0] < end:
                    self._kept_bytes -= self._kept.popleft()[1]
