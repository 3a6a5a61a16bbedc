"""Gates: blocks that must release every handle that is acquired while they are open."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any, TypeVar, overload

from acl_guard.analysis import suppressions as rules
from acl_guard.analysis.leaks import Verdict
from acl_guard.errors import LeakError
from acl_guard.guards import release
from acl_guard.guards.scopes import Block
from acl_guard.ledger import own
from acl_guard.runtime import loader
from acl_guard.runtime.core import lib

_Function = TypeVar("_Function", bound=Callable[..., Any])

# These leave a block's own handles in doubt. The other gaps are about what came before it.
_BLINDING = ("lost-records", "lost-hooks", "unknown-function")

_numbers = itertools.count()
_open: dict[int, Gate] = {}
_lock = threading.RLock()
_has_warned_of: set[str] = set()


class Gate:
    """One pass through a gate. It opens when it is made.

    It sees what any thread acquires until `close`, except under a gate that is neither inside it
    nor around it.
    """

    def __init__(self, *, strict: bool = False) -> None:
        loader.watch()
        self._strict, self._pid = strict, os.getpid()
        self._calls_before = own.header().call_count
        self.number = next(_numbers) % (2**32 - 1) + 1
        self._unrelated: dict[int, Gate] = {}
        self._away: list[tuple[int, int]] = []
        self._end: float = float("inf")
        with _lock:
            self.block = Block(gate=self.number)
            if _open:
                self._meet_open_gates()
            _open[self.number] = self
            self._start = lib.ag_gate_open()

    def close(self, suppressions: Sequence[rules.Suppression] | None = None) -> Verdict:
        """End the block and judge it, by the project's suppressions unless others are given."""
        self.block.leave()
        verdict = Verdict()
        try:
            if self._pid == os.getpid() and (self._strict or lib.ag_anything_since(self._start)):
                verdict = self._judge(suppressions)
        finally:
            self.abandon(left_nothing=not (verdict.leaks or verdict.findings or verdict.suppressed))
        return verdict

    def abandon(self, *, left_nothing: bool = False) -> None:
        """End the block without judging it."""
        self.block.leave()
        with _lock:
            if _open.pop(self.number, None) and self._unrelated:
                self._end = own.header().serial
                for other in self._unrelated.values() if left_nothing else ():
                    other._unrelated.pop(self.number, None)
                self._unrelated = {}

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Look away for a block, as while a generator's consumer is running."""
        self.block.leave()
        began = lib.ag_gate_open()
        try:
            yield
        finally:
            ended = lib.ag_gate_open()
            if ended > began and lib.ag_anything_since(began):
                self._away.append((began, ended))
            self.block.resume()

    def _meet_open_gates(self) -> None:
        around, block = set(), self.block.outer
        while block:
            around.add(block.gate)
            block = block.outer
        for number in _open.keys() - around:
            self._unrelated[number] = _open[number]
            _open[number]._unrelated[self.number] = self

    def _sees(self, gate: int, serial: int) -> bool:
        if gate != self.number and any(began < serial <= ended for began, ended in self._away):
            return False
        # A task can outlive the gate that it was started under, and is then under none.
        other = self._unrelated.get(gate)
        return other is None or serial > other._end

    def _look(self, suppressions: Sequence[rules.Suppression] | None) -> Verdict:
        release.drain()
        groups = own.groups_since(self._start, self._sees)
        verdict = Verdict(
            leaks=[group for group in groups if not group.site.held],
            findings=own.findings_since(self._start, self._sees),
        )
        if verdict.leaks or verdict.findings:
            return verdict.without(rules.discover() if suppressions is None else suppressions)
        return verdict

    def _judge(self, suppressions: Sequence[rules.Suppression] | None) -> Verdict:
        verdict = self._look(suppressions)
        if any(not group.reclaimed for group in verdict.leaks):
            gc.collect()  # A view, or an object that releases in `__del__`, may be in a cycle.
            verdict = self._look(suppressions)
        header = own.header()
        for code, gap in own.coverage().gaps.items() if header.gaps else ():
            sentence = f"{gap}."
            if self._strict or code in _BLINDING:
                verdict.gaps.append(sentence)
            elif code != "guards-only" and code not in _has_warned_of:
                _has_warned_of.add(code)
                warnings.warn(f"acl_guard: {sentence}", RuntimeWarning, stacklevel=4)
        if self._strict and header.call_count == self._calls_before:
            verdict.gaps.append("No ACL call was seen in this block, and the gate is strict.")
        return verdict


def error_for(verdict: Verdict) -> LeakError:
    """The error that a gate raises for a verdict that is not clean."""
    from acl_guard.report.text import render

    return LeakError(render(verdict).removeprefix("acl-guard: "), verdict.leaks, verdict.findings)


def conclude(gate: Gate, error: BaseException | None) -> None:
    """Close a gate at the end of its block. A block that has failed keeps its own error."""
    __tracebackhide__ = True
    if error is not None:
        gate.abandon()
    elif (verdict := gate.close()).exit_code:
        raise error_for(verdict)


class _NoLeaks:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._gates: list[Gate] = []

    def __enter__(self) -> None:
        self._gates.append(Gate(strict=self._strict))

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        conclude(self._gates.pop(), error)

    def __call__(self, function: _Function) -> _Function:
        from acl_guard.testing.decorators import gated

        return gated(function, strict=self._strict)


@overload
def no_leaks(strict: bool = False) -> _NoLeaks: ...
@overload
def no_leaks(strict: _Function) -> _Function: ...
def no_leaks(strict: Any = False) -> Any:
    """Raise `LeakError` if a block or a decorated function leaks a handle or misuses the runtime.

    It sees guards, pyACL, ctypes and native code alike. With `strict`, it also fails when no ACL
    call was seen, or when ACL was in use before acl_guard attached.
    """
    if callable(strict) or isinstance(strict, classmethod):
        return _NoLeaks(strict=False)(strict)
    return _NoLeaks(strict=bool(strict))


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_parent)
