"""What one test, or one instance of a wider fixture, answers for."""

from __future__ import annotations

import contextlib
import sys
import unittest
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import pytest

from acl_guard.errors import AclGuardError
from acl_guard.runtime.tokens import current_scope
from acl_guard.testing.gate import CLEAN, Gate, describe
from acl_guard.testing.plugin.limits import Limits

_Node = pytest.Item | pytest.Collector
_PLAIN = str, int, float, PurePath
"""Values that hold no handle, so the hooks that report on a test may still have them."""


class Charge(NamedTuple):
    """What a test or fixture is failed for. It travels between processes as a plain tuple."""

    name: str
    nbytes: int
    handles: int
    message: str


class Account:
    """A gate, which looks only while its owner is the one that is running."""

    def __init__(
        self, name: str, node: _Node, *, is_gated: bool, limits: Limits | None = None
    ) -> None:
        self.name, self._node, self._is_gated, self._limits = name, node, is_gated, limits
        self.has_failed = False
        self.suppressed = 0
        self._is_looking = True
        self._gate = Gate()
        if limits:
            limits.resume()

    def suspend(self) -> None:
        """Let another run."""
        self._is_looking = False
        self._gate.suspend()
        if self._limits:
            self._limits.suspend()

    def resume(self) -> None:
        """Its owner is running again."""
        self._is_looking = True
        self._gate.resume()
        if self._limits:
            self._limits.resume()

    def abandon(self) -> None:
        """Close it without judging."""
        self._gate.abandon()

    def settle(self, ended: list[pytest.Item]) -> Charge | None:
        """Close it, once pytest has let go of the values that it keeps for the `ended` tests."""
        # A `keep` block that an unfinished generator left open must not cover later tests.
        if self._is_looking and (self._limits or current_scope.get() != self._gate.block.scope):
            self.suspend()
        try:
            verdict = self._gate.close(lambda: _letting_go(ended))
        except (AclGuardError, Warning) as error:  # A warning that is configured to be an error.
            return Charge(self.name, 0, 0, str(error))
        if self.has_failed or (verdict is CLEAN and not self._limits):
            return None
        parts = self._limits.excesses() if self._limits else []
        parts = [f"limit: {'; '.join(parts)}"] if parts else []
        leaks = []
        if self._is_gated and not _is_excused(self._node):
            self.suppressed = verdict.suppressed
            if verdict.leaks or verdict.findings or verdict.gaps:
                leaks, parts = verdict.leaks, [describe(verdict), *parts]
        if not parts:
            return None
        nbytes, handles = sum(g.bytes for g in leaks), sum(g.count for g in leaks)
        return Charge(self.name, nbytes, handles, "\n\n".join(parts))


def _is_excused(node: _Node) -> bool:
    """The closest of the two markers decides."""
    for mark in node.iter_markers():
        if mark.name in ("acl_allow_leaks", "acl_no_leaks"):
            return mark.name == "acl_allow_leaks"
    return False


def forget_last_error() -> None:
    """pytest keeps a failure's traceback, and with it the test's locals, into the next test."""
    if "last_value" in vars(sys):
        with _letting_go([]):
            for name in ("last_type", "last_value", "last_traceback", "last_exc"):
                vars(sys).pop(name, None)


@contextlib.contextmanager
def _letting_go(ended: list[pytest.Item]) -> Iterator[None]:
    """Empty the list, and drop what pytest keeps of its tests: fixtures' values, and `self`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # The verdict says it better.
        while ended:
            if isinstance(test := ended.pop(), pytest.Function):
                values = test.funcargs or {}
                for name in [name for name in values if not isinstance(values[name], _PLAIN)]:
                    del values[name]
                if test.cls and not issubclass(test.cls, unittest.TestCase):
                    getattr(test.instance, "__dict__", {}).clear()
        yield
