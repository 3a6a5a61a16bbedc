"""The two kinds of event that streams can wait on, and when each may be used again.

An Ex event gives its ID back by itself, once its record and the waits on it have run. The runtime
cannot say when waits have, so behind them goes a fence: an event that needs no ID.

A Flag event holds one ID for life, and stays set. It may be recorded again once its record and all
its waits have run, and then a reset is known to have run too.
"""

from __future__ import annotations

import threading

from acl_guard.errors import AclError, log_warning
from acl_guard.guards import _lifetime
from acl_guard.runtime import calls, tokens
from acl_guard.runtime.contexts import ContextRef
from acl_guard.runtime.deadline import CLOSE_SECONDS, Deadline
from acl_guard.runtime.process import lazy
from acl_guard.runtime.tables import FUNCTIONS, EventFlag, Feature, Status
from acl_guard.scopes import blocks

HELD_REASON = "event pool"
_MOST_ERRORS = 2
"""One failed call may be a passing fault. After two, the work is taken to be dead."""

Check = tuple[int, int]
"""A query function, and the token of the event to ask it about."""


class Use:
    """Events that come back together, and the streams that they went into. All are tokens."""

    must_destroy = is_being_fenced = False
    errors: tuple[int, ...] = ()
    """From calls that were meant to follow its progress."""

    def __init__(self, events: list[int], producer: int = 0, waiter: int = 0) -> None:
        self.events, self.producer = events, producer
        self.waiters = {waiter: 0} if waiter else {}
        """For each stream, the fence behind its waits, or 0."""

    @lazy
    def lock(self) -> threading.RLock:
        """Held while a lease is recorded, waited for, queried or ended."""
        return threading.RLock()

    def split(self, event: int) -> Use:
        """Pass all that is noted here to the token that now has the handle, and start afresh."""
        old = Use([event], self.producer)
        old.waiters, old.must_destroy, old.errors = self.waiters, self.must_destroy, self.errors
        self.producer, self.waiters, self.must_destroy, self.errors = 0, {}, False, ()
        return old

    @property
    def is_dead(self) -> bool:
        """Whether its progress can no longer be followed."""
        return len(self.errors) >= _MOST_ERRORS

    def note_failure(self, status: int) -> None:
        """Note a record or wait that failed, or went into a graph, where nothing can be queried."""
        self.must_destroy |= status not in (Status.UNRECORDED, Status.OTHER_CONTEXT)
        if status == Status.CAPTURED:
            self.errors = (status,) * _MOST_ERRORS

    def note_error(self, status: int) -> None:
        """Note that a call to follow its progress failed."""
        self.errors += (status,)
        self.note_failure(status)
        calls.forget_failure()


class Protocol:
    """What is common to both kinds. An instance serves one pool."""

    name: str
    creator: int
    latches: bool
    """Whether a wait could meet the signal of an earlier record."""

    def __init__(self, context: ContextRef) -> None:
        self._place = context.default_stream
        self._spares: list[int] = []
        """Fences, or a stream: what the protocol made for itself and is not using now."""
        self.held_scope = blocks.tag("", HELD_REASON)
        """What the pool's own handles are put down to, so that they fail no gate."""
        self.query = calls.event_query()
        self.defers_destroy = not self.latches and calls.has(Feature.DEFERRED_DESTROY)
        """Whether the runtime lets an event be destroyed while waits on it are queued."""

    def acquire(self, function: int, flags: int = 0) -> int:
        """A token for a handle that the pool holds, or a negated status."""
        return tokens.acquire(self._place, function, flags, 0, self.held_scope)

    def unfenced(self, use: Use) -> list[int]:
        """The streams that need a fence before anything can show that their waits have run."""
        return []

    def fence(self, use: Use) -> None:
        """Queue those fences. This blocks while one of the streams has a full queue."""

    def blocker(self, use: Use, *, suspect_streams: bool = False) -> Check | None:
        """What has yet to pass before the events are quiet. With no fence, its token is 0."""
        for query, token in [] if use.is_dead else self._checks(use):
            status = tokens.order(query, token, 0) if token else Status.PENDING
            if status and status != Status.PENDING:
                use.note_error(status)
                return self.blocker(use, suspect_streams=suspect_streams)
            if status and (not token or tokens.is_recorded(token)):
                streams = list(use.waiters) or [use.producer]
                if not (suspect_streams and any(streams) and all(map(tokens.is_gone, streams))):
                    return query, token
                use.must_destroy, use.errors = True, (Status.CLOSED,) * _MOST_ERRORS
                break  # Its streams were destroyed by force, so it will never run.
        return None

    def has_finished(self, use: Use) -> bool:
        """Whether its work has run. With no fence to ask, only an empty stream shows that."""
        check = self.blocker(use)
        return not check or (not check[1] and all(map(tokens.is_empty, list(use.waiters))))

    def may_be_awaited(self, use: Use) -> bool:
        """Whether a stream behind a failed one still waits on events that must outlive that."""
        is_unsafe = use.is_dead and not self.defers_destroy and Status.CAPTURED not in use.errors
        return is_unsafe and not all(map(tokens.is_empty, list(use.waiters)))

    def may_destroy(self, use: Use) -> bool:
        """Whether the runtime lets its events be destroyed now."""
        is_safe = self.defers_destroy or not self.was_used(use)
        return is_safe or not (self.blocker(use) or self.may_be_awaited(use))

    def was_used(self, use: Use) -> bool:
        """Whether its one event went into a stream. Other code's record counts, if it stays set."""
        return bool(use.producer) or (self.latches and tokens.is_recorded(use.events[0]))

    def clear(self, use: Use) -> int:
        """Ready quiet events for another record, and return a status."""
        return 0

    def forget(self, use: Use) -> None:
        """Drop what was noted of a quiet use."""
        while use.waiters:
            if (fence := use.waiters.popitem()[1]) and use.must_destroy:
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

    def _spare_or_new(self, function: str, flags: int = 0) -> int:
        try:
            return self._spares.pop()
        except IndexError:
            return self.acquire(FUNCTIONS[function], flags)


class ExProtocol(Protocol):
    """Events from `aclrtCreateEventExWithFlag`."""

    name, creator, latches = "ex", FUNCTIONS["aclrtCreateEventExWithFlag"], False

    def unfenced(self, use: Use) -> list[int]:
        waiters = [] if use.is_dead or use.is_being_fenced else list(use.waiters.items())
        return [waiter for waiter, fence in waiters if not fence and tokens.handle(waiter)]

    def fence(self, use: Use) -> None:
        if not (waiters := self.unfenced(use)):
            return
        try:
            use.is_being_fenced = True
            for waiter in waiters:
                fence = self._spare_or_new("aclrtCreateEventExWithFlag", EventFlag.PROGRESS)
                if status := tokens.hand_off(fence, waiter, 0) if fence > 0 else -fence:
                    use.note_error(status)
                    destroy(max(fence, 0))
                else:
                    use.waiters[waiter] = fence
        finally:
            use.is_being_fenced = False

    def _checks(self, use: Use) -> list[Check]:
        # A stream that is closing takes no fence, so it is asked itself.
        checks = [
            (self.query, fence)
            for stream, fence in list(use.waiters.items())
            if fence or tokens.handle(stream) or not tokens.is_empty(stream)
        ]
        # A wait that has run shows that the record has. After a failure there may be no wait.
        if use.must_destroy or not checks:
            checks += [(self.query, event) for event in use.events]
        return checks


class FlagProtocol(Protocol):
    """Events from `aclrtCreateEventWithFlag`, for runtimes that have no Ex events."""

    name, creator, latches = "flag", FUNCTIONS["aclrtCreateEventWithFlag"], True
    query_waits = FUNCTIONS["aclrtQueryEventWaitStatus"]

    def clear(self, use: Use) -> int:
        """No query shows that a reset has run. So resets get a stream, which is synchronised."""
        if use.is_dead:  # Its record or its waits may still be queued.
            return use.errors[-1]
        if (stream := self._spare_or_new("aclrtCreateStream")) < 0:
            return -stream
        status = 0
        try:
            for event in use.events:
                status = status or tokens.order(FUNCTIONS["aclrtResetEvent"], event, stream)
            status = status or tokens.order(FUNCTIONS["aclrtSynchronizeStream"], 0, stream)
        finally:
            self._spares.append(stream)
        if status:
            self.close()  # The stream may be dead, and the resets on it still hold IDs.
        return status

    def _checks(self, use: Use) -> list[Check]:
        events = reversed(use.events)  # The newest is the likeliest to be busy.
        return [(query, event) for event in events for query in (self.query, self.query_waits)]


def destroy(token: int) -> None:
    """Destroy a pool's handle. If that fails, closing the context tries again."""
    try:
        _lifetime.destroy(token, Deadline(CLOSE_SECONDS))
    except AclError as error:
        log_warning(f"An event pool could not release one of its handles: {error}")
