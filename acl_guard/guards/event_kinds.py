"""The two kinds of event that streams can wait on, and when each may be used again.

An Ex event gives its ID back by itself, once its record and the waits on it have run. The runtime
cannot say when waits have, so behind them goes a fence: an event that needs no ID.

A Flag event holds one ID for life, and stays set. It may be recorded again once its record and all
its waits have run, and then a reset is known to have run too.
"""

from __future__ import annotations

import contextlib
import threading

from acl_guard.errors import AclError, AclGuardError
from acl_guard.guards import release, threads
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.failures import log_warning
from acl_guard.guards.waits import Deadline
from acl_guard.runtime import calls
from acl_guard.runtime.core import FUNCTIONS, lib
from acl_guard.scopes import blocks as scopes

SYNC, TIME_LINE = 0x1, 0x8
HELD_REASON = "event pool"
_PROGRESS = 0x2
_SEAL_SECONDS = 0.05
_MOST_ERRORS = 2
"""One failed call may be a passing fault. After two, the work is taken to be dead."""

_QUERY_WAITS = FUNCTIONS["aclrtQueryEventWaitStatus"]
_QUERY_STREAM = FUNCTIONS["aclrtStreamQuery"]
_RESET = FUNCTIONS["aclrtResetEvent"]
_SYNC_STREAM = FUNCTIONS["aclrtSynchronizeStream"]

Check = tuple[int, int]
"""A query function, and the token of the event to ask it about."""


class Use:
    """Events that come back together, and the streams that they went into. All are tokens."""

    __slots__ = ("errors", "events", "is_spoilt", "lock", "producer", "waiters")

    def __init__(self, events: list[int], producer: int = 0, waiter: int = 0) -> None:
        self.events, self.producer = events, producer
        self.waiters = {waiter: 0} if waiter else {}
        """For each stream, the fence behind its waits, or 0."""
        self.is_spoilt = False
        """The events are to be destroyed, and not reused."""
        self.errors: tuple[int, ...] = ()
        """From calls that were meant to follow its progress."""
        self.lock = threading.Lock()

    def spoil(self, status: int) -> None:
        """Note a call that failed, or that went into a graph, where nothing can be queried."""
        self.is_spoilt = True
        if status == lib.AG_CAPTURED:
            self.errors = (status,) * _MOST_ERRORS

    def note_error(self, status: int) -> None:
        """Note that a call to follow its progress failed."""
        self.errors += (status,)
        self.spoil(status)
        forget_error_text()

    @property
    def has_lost_streams(self) -> bool:
        """Whether the streams that it waits for were destroyed, maybe by force."""
        streams = list(self.waiters) or [self.producer]
        return any(streams) and all(map(is_gone, streams))


class Kind:
    """What is common to both protocols. An instance serves one pool."""

    name: str
    creator: int
    latches: bool
    """Whether a wait could meet the signal of an earlier record."""

    def __init__(self, context: ContextRef) -> None:
        self._context = context
        self.held_scope = scopes.tag("", HELD_REASON)
        """What the pool's own handles are booked under, so that they fail no gate."""
        self._spares: list[int] = []
        """Fences, or a stream: what the protocol made for itself and is not using now."""
        has_status = lib.ag_runtime_offers(FUNCTIONS["aclrtQueryEventStatus"])
        self._query_record = FUNCTIONS["aclrtQueryEventStatus" if has_status else "aclrtQueryEvent"]
        self.defers_destroy = not self.latches and lib.ag_runtime_has(lib.AG_DEFERRED_DESTROY)
        """Whether the runtime lets an event be destroyed while waits on it are queued."""

    def acquire(self, function: int, flags: int = 0) -> int:
        """A token for a handle that the pool holds, or a negated status."""
        with self._context.bound():
            return int(lib.ag_guard_acquire(function, flags, 0, self.held_scope))

    def make_wait(self, use: Use, waiter: int) -> int:
        """Make a stream wait for a lease's event, and return a status."""
        use.waiters[waiter] = 0
        return int(lib.ag_guard_hand_off(use.events[0], 0, waiter))

    def seal(self, use: Use) -> None:
        """Queue whatever will show that the waits so far have run."""

    def seal_aside(self, use: Use) -> None:
        """Seal it without being held up by its stream, which may be stuck with a full queue."""

    def blocker(self, use: Use, *, suspect_streams: bool = False) -> Check | None:
        """What has yet to pass before the events are quiet. Its token is 0 if they need sealing."""
        if len(use.errors) >= _MOST_ERRORS:
            return None
        for query, token in self._checks(use):
            status = lib.ag_guard_order(query, token, 0) if token else lib.AG_PENDING
            if status == lib.AG_PENDING:
                if token and not is_recorded(token):
                    continue
                if suspect_streams and use.has_lost_streams:
                    use.is_spoilt, use.errors = True, (lib.AG_CLOSED,) * _MOST_ERRORS
                    return None
                return query, token
            if status:
                use.note_error(status)
                return self.blocker(use, suspect_streams=suspect_streams)
        return None

    def has_finished(self, use: Use) -> bool:
        """Whether its work has run. With no fence to ask, only an empty stream shows that."""
        check = self.blocker(use)
        if not check or check[1]:
            return not check
        return all(is_gone(waiter) or _is_empty(waiter) for waiter in list(use.waiters))

    def may_be_awaited(self, use: Use) -> bool:
        """Whether a stream behind a failed one may still wait on events that it would outlive."""
        if self.defers_destroy or len(use.errors) < _MOST_ERRORS or lib.AG_CAPTURED in use.errors:
            return False
        return not all(is_gone(waiter) or _is_empty(waiter) for waiter in list(use.waiters))

    def clear(self, use: Use) -> int:
        """Ready quiet events for another record, and return a status."""
        return 0

    def forget(self, use: Use) -> None:
        """Drop what was noted of a quiet use."""
        while use.waiters:
            if (fence := use.waiters.popitem()[1]) and use.is_spoilt:
                destroy(fence)
            elif fence:
                self._spares.append(fence)
        use.producer, use.errors = 0, ()

    def close(self) -> None:
        """Destroy what it made for itself. It can still be used afterwards."""
        while self._spares:
            destroy(self._spares.pop())

    def _checks(self, use: Use) -> list[Check]:
        raise NotImplementedError

    def _spare_or_new(self, function: int, flags: int = 0) -> int:
        try:
            return self._spares.pop()
        except IndexError:
            return self.acquire(function, flags)


class ExKind(Kind):
    """Events from `aclrtCreateEventExWithFlag`."""

    name, creator, latches = "ex", FUNCTIONS["aclrtCreateEventExWithFlag"], False

    def make_wait(self, use: Use, waiter: int) -> int:
        earlier, use.waiters[waiter] = use.waiters.get(waiter), 0
        if earlier:
            self._spares.append(earlier)
        if not (status := lib.ag_guard_hand_off(use.events[0], 0, waiter)):
            self._fence(use, waiter)
        return int(status)

    def seal(self, use: Use) -> None:
        with use.lock:
            for waiter in self._unfenced(use):
                self._fence(use, waiter)

    def seal_aside(self, use: Use) -> None:
        def seal() -> None:
            with contextlib.suppress(AclGuardError):  # Its context has closed meanwhile.
                self.seal(use)

        if use.lock.locked() or not self._unfenced(use):
            return
        try:
            threads.Job(seal).wait(_SEAL_SECONDS)
        except RuntimeError:  # At exit, or at the limit of threads.
            seal()

    def _unfenced(self, use: Use) -> list[int]:
        waiters = list(use.waiters.items()) if len(use.errors) < _MOST_ERRORS else []
        return [waiter for waiter, fence in waiters if not fence and lib.ag_guard_handle(waiter)]

    def _fence(self, use: Use, waiter: int) -> None:
        fence = self._spare_or_new(self.creator, _PROGRESS)
        status = lib.ag_guard_hand_off(fence, waiter, 0) if fence > 0 else -fence
        if not status:
            use.waiters[waiter] = fence
            return
        use.note_error(status)
        if fence > 0:
            destroy(fence)

    def _checks(self, use: Use) -> list[Check]:
        query = self._query_record
        checks = [
            (query, fence) for stream, fence in use.waiters.items() if fence or _may_run(stream)
        ]
        # A wait that has run shows that the record has. After a failure there may be no wait.
        if use.is_spoilt or not checks:
            checks += [(query, event) for event in use.events]
        return checks


class FlagKind(Kind):
    """Events from `aclrtCreateEventWithFlag`, for runtimes that have no Ex events."""

    name, creator, latches = "flag", FUNCTIONS["aclrtCreateEventWithFlag"], True

    def clear(self, use: Use) -> int:
        """No query shows that a reset has run. So resets get a stream, which is synchronised."""
        if len(use.errors) >= _MOST_ERRORS:  # Its record or its waits may still be queued.
            return use.errors[-1]
        stream = self._spare_or_new(FUNCTIONS["aclrtCreateStream"])
        if stream < 0:
            return -stream
        status = 0
        try:
            for event in use.events:
                status = status or lib.ag_guard_order(_RESET, event, stream)
            status = status or lib.ag_guard_order(_SYNC_STREAM, 0, stream)
        finally:
            self._spares.append(stream)
        if status:
            self.close()  # The stream may be dead, and the resets on it still hold IDs.
        return status

    def _checks(self, use: Use) -> list[Check]:
        queries = self._query_record, _QUERY_WAITS
        # The newest is the likeliest to be busy.
        return [(query, event) for event in reversed(use.events) for query in queries]


def is_gone(token: int) -> bool:
    """Whether a handle has been released. One that is closing has not."""
    return not lib.ag_guard_slot(token).serial


def _may_run(stream: int) -> bool:
    """A stream that is closing takes no fence, so it is asked itself."""
    return bool(lib.ag_guard_handle(stream)) or not (is_gone(stream) or _is_empty(stream))


def _is_empty(stream: int) -> bool:
    status = lib.ag_guard_order(_QUERY_STREAM, 0, stream)
    if status and status != lib.AG_PENDING:
        forget_error_text()
    return not status


def is_recorded(token: int) -> bool:
    """Whether any code has recorded an event since it was made or last reset."""
    return bool(lib.ag_guard_slot(token).flags & lib.AG_RECORDED)


def destroy(token: int) -> None:
    """Destroy a pool's handle. If that fails, closing the context tries again."""
    try:
        release.destroy(token, Deadline(release.CLOSE_SECONDS))
    except AclError as error:
        log_warning(f"An event pool could not release one of its handles: {error}")


def forget_error_text() -> None:
    """After a failure that is not raised, whose text would be attached to some later one."""
    calls.take_error_text()
