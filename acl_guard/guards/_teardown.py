"""Releases the guards that are still open in a context, in the order that is safe."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from acl_guard.errors import AclTimeoutError, log_warning
from acl_guard.guards import _lifetime, _state
from acl_guard.guards._events import lease
from acl_guard.guards._events.pool import pools_of
from acl_guard.guards._work import Work
from acl_guard.runtime import calls, tokens
from acl_guard.runtime.contexts import ContextRef
from acl_guard.runtime.deadline import Deadline
from acl_guard.runtime.tables import KINDS, NO_DEVICE, Feature, Flag


def guards_in(context: ContextRef, *, whole_device: bool) -> list[int]:
    """The guards of a context but its own, newest first. A device adopts those of ended ones."""
    found = tokens.in_context(context.handle, context.device if whole_device else NO_DEVICE)
    return [token for token in found if tokens.slot(token).kind != KINDS["context"]]


def contexts_on(index: int) -> list[int]:
    """The tokens of a device's `Context` guards, newest first."""
    return [token for token in _queues("context") if tokens.slot(token).device == index]


def streams_of(context: ContextRef) -> list[Work]:
    """The streams that guards own in a context, and its default one."""
    ours = (token for token in _queues("stream") if tokens.context_of(token) == context.handle)
    return [_state.work_of(token) for token in (*ours, context.default_stream)]


def _queues(kind: str) -> list[int]:
    return [token for token in tokens.queues() if tokens.slot(token).kind == KINDS[kind]]


class Teardown:
    """Goes on past errors, and raises the first at the end."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._errors: list[Exception] = []
        self._leaks: list[tuple[int, int]] = []
        """The site and the size of each."""

    @property
    def has_timed_out(self) -> bool:
        """Whether some work is known to be still running."""
        return any(isinstance(error, AclTimeoutError) for error in self._errors)

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        """Take one step."""
        try:
            step(*arguments)
        except Exception as error:  # noqa: BLE001 (Raised by `conclude`.)
            self._errors.append(error)

    def empty(self, context: ContextRef, *, whole_device: bool) -> bool:
        """Release what is open in a context, each as a leak. Returns whether its work is over."""
        # Kernels that we never saw may be using any of its memory, so all streams finish first.
        for work in streams_of(context):
            self.attempt(_lifetime.finish, [work], self._deadline)
        for pool in pools_of(context):
            pool.collect()
            for token in list(pool.leased):
                self._note_leak(token)
                self.attempt(lease.end, pool, token, self._deadline)
            self.attempt(pool.close, self._deadline)
        is_over = not self.has_timed_out
        has_failed = is_over and bool(self._errors) and not calls.has(Feature.DEFERRED_DESTROY)
        left = guards_in(context, whole_device=whole_device)
        for token in sorted(left, key=lambda token: _lifetime.kind_of(token).turn):
            self._note_leak(token)
            if has_failed and _lifetime.kind_of(token).name == "event":
                tokens.flag(token, Flag.STUCK, 0)  # A stream may still wait on it, until a reset.
            elif is_over:
                self.attempt(_lifetime.release, token, self._deadline)
        if not self.has_timed_out:  # Memory that a failed stream held is free of it now.
            for token in filter(_state.awaited, left):
                self.attempt(_lifetime.release, token, self._deadline)
        return is_over

    def conclude(self, owner: str) -> None:
        """Warn of the leaks, and raise the first error."""
        if self._leaks:
            from acl_guard.report import holders

            if shown := holders.list_leaks(self._leaks):
                message = f"Still open when their {owner} closed: {shown}."
                try:
                    warnings.warn(message, ResourceWarning, stacklevel=5)
                except ResourceWarning:  # As an error it would hide the gate's, which says more.
                    log_warning(message)
        if self._errors:
            raise self._errors[0]

    def _note_leak(self, token: int) -> None:
        slot = tokens.slot(token)
        was_closed = slot.flags & (Flag.VIEWED | Flag.STUCK)  # Only its release was put off.
        if slot.serial and not was_closed:
            if not slot.flags & (Flag.DROPPED | Flag.TORN_DOWN):
                self._leaks.append((slot.site, slot.bytes))
            tokens.flag(token, Flag.TORN_DOWN, 0)
