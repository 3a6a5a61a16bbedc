"""State that belongs to one process. This is the package's only fork hook."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Self = TypeVar("_Self", bound="ProcessLocal")
_Value = TypeVar("_Value")

_all: list[ProcessLocal] = []

after_fork_in_parent: list[Callable[[], None]] = []
"""Called each time that this process has forked."""


class ProcessLocal:
    """State that a forked child starts afresh, as a new thread does with `threading.local`.

    A subclass sets every attribute in an `__init__` that takes no arguments, and the child calls
    that again. Make one instance, when the module is imported.
    """

    def __new__(cls: type[_Self]) -> _Self:
        _all.append(self := super().__new__(cls))
        return self


class lazy(Generic[_Value]):  # noqa: N801 (A decorator.)
    """`functools.cached_property` without its lock, which a fork can leave held before 3.12."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: object = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def _start_afresh() -> None:
    for state in _all:
        type(state).__init__(state)


def _carry_on() -> None:
    for callback in after_fork_in_parent:
        callback()


os.register_at_fork(after_in_child=_start_afresh, after_in_parent=_carry_on)
