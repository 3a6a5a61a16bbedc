"""What all guards have in common. csrc/handle.c does the usual open and close, and calls these."""

from __future__ import annotations

import sys
import types
import warnings
from typing import Any, ClassVar, NoReturn

from acl_guard.errors import ClosedError, InputTypeError, log_warning
from acl_guard.guards import _lifetime, _reaper
from acl_guard.runtime import loader, tokens
from acl_guard.runtime.deadline import CLOSE_SECONDS, for_close
from acl_guard.runtime.failures import failure
from acl_guard.runtime.tables import Flag, Status

Request = tuple[int, int, int, int, int]
"""The arguments of `tokens.acquire`."""


class _Signature:
    """Gives `help` and `inspect` the parameters of a constructor that has become `_open`."""

    def __get__(self, _instance: object, guard: Any) -> object:
        import inspect

        is_in_c = guard.__init__ is tokens.Handle.__init__ and hasattr(guard, "_open")
        return inspect.signature(types.MethodType(guard._open, guard)) if is_in_c else None


class Guard(tokens.Handle):
    """A context manager that releases one handle, and never hides the exception of its block.

    A subclass gets its token from `self._acquire(function, a, b, place)`, which calls
    `function(&handle, a, b)`. If it names that function as `_acquirer`, its `__init__` is skipped
    when the arguments are at most a size and a device. Its `__slots__` start as None.
    """

    __slots__ = ()
    _acquirer: ClassVar[int] = 0

    __signature__ = _Signature()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_acquirer" in vars(cls):  # The base type's `__init__` takes over, and calls this one.
            cls._open = cls.__init__  # type: ignore[attr-defined]
            del cls.__init__

    def __reduce__(self) -> NoReturn:
        raise InputTypeError(f"{self!r} cannot be copied or pickled: it has one owner.")

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<closed {name}>" if self.closed else f"<{name} {tokens.handle(self._token):#x}>"

    def _handle(self) -> int:
        if handle := tokens.handle(self._token):
            return handle
        raise self._closed_error()

    def _closed_error(self) -> ClosedError:
        return ClosedError(
            f"This {type(self).__name__} is closed, or other code has released its handle or reset "
            "its device. Keep it open until its last use, or make a new one."
        )

    def _refused(self, status: int, request: Request) -> int:
        """Give a token after all, or raise."""
        is_first_use = status == Status.MISSING and not loader.loaded()
        loader.load()
        result = tokens.acquire(*request) if is_first_use else -status
        return result if result > 0 else self._retry(-result, request)

    def _retry(self, status: int, request: Request) -> int:
        raise failure(status, f"create the {type(self).__name__}")

    def _close(
        self, status: int | None, error: object, timeout: float | None = CLOSE_SECONDS
    ) -> None:
        """`status` is from the usual close, or None at the end of a block if a subclass has its own
        `close`. `error` is what ended the block.
        """
        try:
            if status is None:
                self.close()
                return
            if status and status not in (Status.BUSY, Status.CLOSED):
                _lifetime.raise_for_usual_close(self._token, status)
            self._release(timeout)
            self._token = 0
        except Exception as trouble:
            if error is None:
                raise
            log_warning(f"Closing a {type(self).__name__} after {error!r} failed too: {trouble}")

    def _release(self, timeout: float | None) -> None:
        _lifetime.release(self._token, for_close(timeout))

    def _abandon(self) -> None:
        if sys.is_finalizing():
            return
        try:
            where = "" if self.closed else self._where_made()
        finally:  # The collector may have run in the middle of importing what names the line.
            self._release_later()
        if where:
            name = type(self).__name__
            message = f"The {name} made at {where} was never closed. Use it in a `with` block."
            warnings.warn(message, ResourceWarning, stacklevel=2)

    def _where_made(self) -> str:
        from acl_guard.report import holders

        return holders.where_acquired(self._token)

    def _release_later(self) -> None:
        if tokens.slot(self._token).flags & Flag.GUARDED:  # Or it is the program's again.
            tokens.flag(self._token, Flag.DROPPED, 0)
        _reaper.release_later(self._token)
