"""What all guards have in common."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from types import TracebackType
from typing import Any, TypeVar

from acl_guard.errors import ClosedError, InputError, InputTypeError
from acl_guard.guards import release
from acl_guard.guards.failures import failure, log_warning
from acl_guard.runtime.core import lib

_Self = TypeVar("_Self", bound="Closing")


class Closing:
    """A context manager that closes itself, and never hides the exception of its block."""

    __slots__ = ("__weakref__",)

    @property
    def closed(self) -> bool:
        """Whether it can no longer be used."""
        raise NotImplementedError

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Wait up to `timeout` seconds for its work, then release it. Closing twice is harmless."""
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        if self.closed:
            raise self._closed_error()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.close()
        except Exception as trouble:
            if error is None:
                raise
            self._log_failed_close(error, trouble)

    def __reduce__(self) -> Any:
        raise InputTypeError(f"A {self._name} cannot be copied or pickled: it has one owner.")

    @property
    def _name(self) -> str:
        return next(c.__name__ for c in type(self).__mro__ if not c.__name__.startswith("_"))

    def _log_failed_close(self, error: BaseException, trouble: Exception) -> None:
        log_warning(f"Closing a {self._name} after {error!r} failed too: {trouble}")

    def _closed_error(self) -> ClosedError:
        return ClosedError(
            f"This {self._name} is closed, or other code has released its handle or reset its "
            "device. Keep it open until its last use, or make a new one."
        )


class Guard(Closing):
    """Owns the handle behind one of the core's tokens."""

    __slots__ = ("_token",)
    _token: int

    @property
    def closed(self) -> bool:
        """Whether it was closed, or other code has released its handle or reset its device."""
        return not lib.ag_guard_handle(self._token)

    def close(self, timeout: float | None = release.CLOSE_SECONDS) -> None:
        """Wait up to `timeout` seconds for its work, then release it. Closing twice is harmless.

        If the wait fails, the handle stays allocated and is reported, until a later close succeeds.
        """
        deadline = release.patience(timeout)
        if token := self._token:
            release.release(token, deadline)
            self._token = 0

    def __del__(self) -> None:
        try:
            if self._token:
                self._abandon()
        except AttributeError:  # The constructor failed, or the interpreter is nearly gone.
            pass

    def __repr__(self) -> str:
        handle = lib.ag_guard_handle(self._token)
        return f"<{self._name} {handle:#x}>" if handle else f"<closed {self._name}>"

    def _handle(self) -> int:
        if handle := lib.ag_guard_handle(self._token):
            return int(handle)
        raise self._closed_error()

    def _abandon(self) -> None:
        token = self._token
        if sys.is_finalizing():
            return
        try:
            where = "" if self.closed else _where_made(token)
        finally:  # The collector may have run in the middle of importing what names the line.
            if lib.ag_guard_slot(token).flags & lib.AG_GUARDED:  # Or it is the program's again.
                lib.ag_guard_flag(token, lib.AG_DROPPED, 0)
            self._release_later()
        if where:
            message = (
                f"The {self._name} made at {where} was never closed. Use it in a `with` block."
            )
            warnings.warn(message, ResourceWarning, stacklevel=3)

    def _release_later(self) -> None:
        release.release_later(functools.partial(release.release, self._token))


def _where_made(token: int) -> str:
    from acl_guard.ledger import own
    from acl_guard.report.text import format_site

    return format_site(own.site_of(token).stack)


def token_or_raise(result: int, doing: str) -> int:
    """What one of the core's acquiring functions returned, if that is a token."""
    if result < 0:
        raise failure(-result, doing)
    return result


def as_handle(value: Any, what: str) -> int:
    """An address or handle, given as an integer or a ctypes pointer. NULL is 0."""
    value = getattr(value, "value", value)
    return 0 if value is None else whole_number(value, what, 2**64 - 1)


def whole_number(value: Any, what: str, most: int = 2**63 - 1) -> int:
    """`value` as an integer from 0 to `most`, or an error that says what `what` must be."""
    if type(value) is int and 0 <= value <= most:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        remedy = " Convert it with int()." if hasattr(value, "__float__") else ""
        raise InputTypeError(f"{what} must be a whole number, not {value!r}.{remedy}")
    try:
        number = operator.index(value)
    except TypeError as error:
        raise InputTypeError(f"{what} must be a whole number: {error}.") from None
    if not 0 <= number <= most:
        shown = f"{number:,}" if number.bit_length() < 100 else "that large"
        problem = "is negative" if number < 0 else "is too large"
        raise InputError(f"{what} {problem}: it must be from 0 to {most:,}, not {shown}.")
    return number
