"""Releases the guards that are still open in a context, in the order that is safe."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from acl_guard.errors import AclTimeoutError
from acl_guard.guards import pools, release, waits
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.event_kinds import HELD_REASON
from acl_guard.guards.failures import log_warning
from acl_guard.guards.waits import Deadline, Work
from acl_guard.runtime.core import KIND_NAMES, ffi, lib

if TYPE_CHECKING:
    from acl_guard.ledger.model import Group

# Handles that Python releases, such as models, come before all of these: they may use them.
_ORDER = ("device_memory", "host_memory", "event", "stream")


def open_tokens(context: ContextRef, *, whole_device: bool) -> list[int]:
    """The guards of a context, newest first. The default context adopts those of ended ones."""
    device = context.device if whole_device else lib.AG_NO_DEVICE
    tokens = ffi.new("uint64_t[]", 64)
    while (count := lib.ag_guard_tokens(context.handle, device, tokens, len(tokens))) > len(tokens):
        tokens = ffi.new("uint64_t[]", count)
    return list(tokens[0:count])


def has_guards(context: ContextRef) -> bool:
    """Whether any guard but its own is open in an explicit context."""
    return any(kind_of(token) != "context" for token in open_tokens(context, whole_device=False))


def kind_of(token: int) -> str:
    """The kind of a token's handle, or "" if it is stale."""
    return KIND_NAMES[int(lib.ag_guard_slot(token).kind)]


def streams_of(context: ContextRef) -> list[Work]:
    """The context's default stream, and those that guards own."""
    tokens = [t for t in open_tokens(context, whole_device=False) if kind_of(t) == "stream"]
    return [Work.of(token) for token in (*tokens, context.default_stream)]


class Teardown:
    """Goes on past errors, and raises the first at the end."""

    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline
        self._errors: list[Exception] = []
        self._leaks: list[Group] = []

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
            self.attempt(release.finish, [work], self.deadline)
        is_running = self.has_timed_out
        for pool in pools.of(context):
            self.attempt(pool.close, self.deadline)

        tokens = open_tokens(context, whole_device=whole_device)
        tokens = [token for token in tokens if kind_of(token) != "context"]  # Its own, for one.
        if self.has_timed_out:  # Streams may still wait on a pool's events.
            from acl_guard.ledger import own

            tokens = [token for token in tokens if own.site_of(token).held != HELD_REASON]
        for token in sorted(tokens, key=_turn):
            if not lib.ag_guard_slot(token).flags & lib.AG_VIEWED:
                self._note_leak(token)
            if not is_running:
                self.attempt(release.release, token, self.deadline)
        if not self.has_timed_out:  # Memory that a failed stream held is free of it now.
            for token in filter(waits.awaited, tokens):
                self.attempt(release.release, token, self.deadline)
        return not is_running

    def conclude(self, owner: str) -> None:
        """Warn of the leaks, and raise the first error."""
        if self._leaks:
            from acl_guard.ledger.snapshot import merge
            from acl_guard.report.text import format_holder

            groups = merge(self._leaks)
            more = f", and more from {len(groups) - 5:,} other sites" * (len(groups) > 5)
            shown = ", ".join(map(format_holder, groups[:5]))
            message = f"Still open when their {owner} closed: {shown}{more}."
            try:
                warnings.warn(message, ResourceWarning, stacklevel=4)
            except ResourceWarning:  # As an error it would hide the gate's, which says more.
                log_warning(message)
        if self._errors:
            raise self._errors[0]

    def _note_leak(self, token: int) -> None:
        from acl_guard.ledger import model, own

        slot, site = lib.ag_guard_slot(token), own.site_of(token)
        if site.kind and not site.held and not slot.flags & (lib.AG_DROPPED | lib.AG_TORN_DOWN):
            self._leaks.append(model.Group(site, 1, slot.bytes))
        lib.ag_guard_flag(token, lib.AG_TORN_DOWN, 0)


def _turn(token: int) -> int:
    kind = kind_of(token)
    return _ORDER.index(kind) if kind in _ORDER else -1
