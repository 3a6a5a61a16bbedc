"""The one way to close a handle. It needs only a token, so teardown and finalizers use it too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from acl_guard.errors import AclError, AclTimeoutError
from acl_guard.guards import _state
from acl_guard.guards._work import Work
from acl_guard.runtime import calls, tokens
from acl_guard.runtime.deadline import CLOSE_SECONDS, GRACE_SECONDS, Deadline, for_close
from acl_guard.runtime.failures import ensure, failure
from acl_guard.runtime.tables import Flag, Status


def release(token: int, deadline: Deadline) -> None:
    """Wait for the handle's work, then release it. If that fails it stays, and is reported."""
    record = _state.find(token)
    try:
        if record and record.release:
            record.release(deadline)
        elif tokens.kind_of(token).name == "stream":
            _release_stream(token, deadline)
        elif stop_use(token, deadline):
            finish(_state.awaited(token), deadline)
            if _state.is_viewed(token):
                tokens.flag(token, Flag.VIEWED, Flag.STUCK)
                if _state.is_viewed(token):  # Else the last one ended before it could see the flag.
                    return
            destroy(token, deadline)
    except BaseException:
        tokens.flag(token, Flag.STUCK, 0)
        raise
    _state.forget(token)


def stop_use(token: int, deadline: Deadline) -> bool:
    """Turn new operations away, and let those in flight end. False if the handle is gone."""
    return deadline.retry_while_busy(lambda: tokens.flag(token, Flag.CLOSING, 0)) != Status.CLOSED


def finish(streams: Iterable[Work], deadline: Deadline) -> None:
    """Wait for streams on the way to a release."""
    for work in streams:
        is_hopeless = work.has_stalled and deadline.seconds == CLOSE_SECONDS
        try:
            work.synchronize(Deadline(deadline.left(GRACE_SECONDS)) if is_hopeless else deadline)
        except AclTimeoutError:
            work.has_stalled |= deadline.seconds >= CLOSE_SECONDS
            raise


def destroy(token: int, deadline: Deadline) -> None:
    """Make the release call for a handle that nothing queued can be using."""
    tokens.flag(token, Flag.CLOSING, Flag.VIEWED)
    status = deadline.retry_while_busy(lambda: tokens.release(token))
    ensure(0 if status == Status.CLOSED else status, "release a handle")


def raise_for_usual_close(token: int, status: int) -> None:
    """Raise the error that the base type met, and leave the handle as `release` would have."""
    is_task = calls.failed_function(status) != tokens.kind_of(token).release
    error = failure(status, "finish a stream's work" if is_task else "release a handle")
    tokens.flag(token, Flag.CLOSING | Flag.STUCK, 0)
    if is_task:  # A release call is not repeated: it could free someone else's block.
        with contextlib.suppress(AclError):
            destroy(token, for_close())
    raise error


def _release_stream(token: int, deadline: Deadline) -> None:
    tokens.flag(token, Flag.CLOSING, 0)  # Other threads may go on waiting for it.
    work = _state.work_of(token)
    try:
        finish([work], deadline)
    except AclTimeoutError:
        raise
    except AclError:  # Its work is over, though it failed.
        with contextlib.suppress(AclError):
            destroy(token, deadline)
        raise
    destroy(token, deadline)
    work.synchronize(deadline)  # Another thread may be the one to destroy it, or have queued more.
