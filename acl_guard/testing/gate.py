"""Gates: blocks that must release every handle that is acquired while they are open."""

from __future__ import annotations

import bisect
import contextlib
import gc
import itertools
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, TypeVar, overload

from acl_guard.analysis import suppressions as rules
from acl_guard.analysis.leaks import Verdict
from acl_guard.errors import LeakError
from acl_guard.frameworks import is_any_imported
from acl_guard.guards import _reaper
from acl_guard.ledger import own
from acl_guard.ledger.findings import CALL_GAPS
from acl_guard.ledger.model import Finding, Group
from acl_guard.ledger.snapshot import largest_first, merge
from acl_guard.runtime import ledger, loader
from acl_guard.runtime.process import ProcessLocal
from acl_guard.scopes.blocks import Block, open_blocks, take_innermost
from acl_guard.testing import census

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LettingGo = Callable[[], AbstractContextManager[object]]

# These leave a block's own handles in doubt. The other gaps are about what came before it.
_BLINDING = ("lost-records", "lost-names", "lost-hooks")

CLEAN = Verdict()
"""What a gate gives when there was nothing to look at."""

_numbers = itertools.count()
_has_warned_of: set[str] = set()


class _OpenGates(ProcessLocal):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.open: dict[int, Gate] = {}


_gates = _OpenGates()


class Gate:
    """One pass through a gate. It opens when it is made.

    It sees what any thread acquires until `close`, except under a gate that is neither inside it
    nor around it.
    """

    suppressions: Sequence[rules.Suppression] | None = None
    """What stands in for those of the nearest pyproject.toml."""

    def __init__(self, *, strict: bool = False) -> None:
        loader.watch()
        self._strict = strict
        self._calls_before = own.header().call_count if strict else 0
        self.number = next(_numbers) % (2**32 - 1) + 1
        self._unrelated: dict[int, Gate] = {}
        self._findings: dict[object, Finding] = {}
        self._end: float = math.inf
        self._census_start = census.mark()
        self._census_left: census.Mark | None = None
        self._census_away: list[tuple[census.Mark, census.Mark]] = []
        with _gates.lock:
            self.block = Block(gate=self.number)
            if _gates.open:
                self._meet_open_gates()
            _gates.open[self.number] = self
            self._bounds: list[int] = [ledger.open_gate()]
            """The serials at which it opened, looked away, looked back, and so on."""

    def suspend(self) -> None:
        """Look away, as while a generator's consumer runs. Tasks started in it are still seen."""
        self.block.suspend()
        self._census_left = census.mark()
        self._bounds.append(ledger.open_gate())
        if own.header().last_finding > self._bounds[-2]:
            self._note_findings()  # The ledger may have forgotten them by the end.

    def resume(self) -> None:
        """Look again."""
        now, began = ledger.open_gate(), self._bounds[-1]
        if now > began and ledger.anything_since(began):
            self._bounds.append(now)
        else:
            self._bounds.pop()
        self._end_absence()
        self.block.resume()

    def close(self, letting_go: _LettingGo = contextlib.nullcontext) -> Verdict:
        """End the block and judge it. If something may be open, look again inside `letting_go`."""
        self.block.leave()
        verdict = CLEAN
        try:
            has_news = ledger.anything_since(self._bounds[0]) or is_any_imported()
            # A forked child does not judge its parent's gate.
            if (has_news or self._strict) and _gates.open.get(self.number) is self:
                verdict = self._judge(letting_go)
            elif _reaper.is_behind():  # An older guard, or a view of one, was dropped.
                _reaper.drain(0)
        finally:
            self._retire(left_nothing=not (verdict.leaks or verdict.findings or verdict.suppressed))
        return verdict

    def abandon(self) -> None:
        """End the block without judging it."""
        self.block.leave()
        self._retire(left_nothing=False)

    def _retire(self, *, left_nothing: bool) -> None:
        with _gates.lock:
            if _gates.open.pop(self.number, None) and self._unrelated:
                self._end = own.header().serial
                for other in self._unrelated.values() if left_nothing else ():
                    other._unrelated.pop(self.number, None)
                self._unrelated = {}

    def _meet_open_gates(self) -> None:
        for number in _gates.open.keys() - {block.gate for block in open_blocks()}:
            self._unrelated[number] = _gates.open[number]
            _gates.open[number]._unrelated[self.number] = self

    def _sees(self, gate: int, serial: int) -> bool:
        if bisect.bisect_left(self._bounds, serial) % 2 == 0:
            return gate == self.number
        # A task can outlive the gate that it was started under, and is then under none.
        other = self._unrelated.get(gate)
        return other is None or serial > other._end

    def _note_findings(self) -> None:
        for finding in own.findings_since(self._bounds[0], self._sees):
            self._findings[(finding.code, *finding.sites.items())] = finding

    def _end_absence(self) -> None:
        if self._census_left and is_any_imported():
            self._census_away.append((self._census_left, census.mark()))
        self._census_left = None

    def _look(self, tensors: Sequence[Group] = ()) -> Verdict:
        _reaper.drain()
        with _gates.lock:  # Or an unrelated gate could retire between the read and `_sees`.
            groups = own.groups_within(self._bounds, self._sees)
            if len(self._bounds) > 1:
                groups = merge(groups + own.groups_within(self._bounds[1:], self._sees))
        self._note_findings()
        verdict = Verdict(
            leaks=largest_first([*(group for group in groups if not group.site.held), *tensors]),
            findings=list(self._findings.values()),
        )
        return suppress(verdict) if verdict.leaks or verdict.findings else verdict

    def _judge(self, letting_go: _LettingGo) -> Verdict:
        verdict = self._look()
        if _has_open(verdict) or is_any_imported():
            with letting_go():
                self._end_absence()
                tensors = census.leaks_since(self._census_start, self._census_away)
                if _has_open(self._look()):
                    collect_garbage()  # A view, or what releases in `__del__`, may be in a cycle.
                verdict = self._look(tensors)
        header = own.header()
        if header.gaps:
            has_lost_own = header.last_lost_finding > self._bounds[0]
            blinding = (*_BLINDING, "lost-findings") if has_lost_own else _BLINDING
            gaps = own.gaps_since(self._bounds[0], self._sees) + [
                gap
                for code, gap in own.coverage().gaps.items()
                if code in blinding or (self._strict and code not in CALL_GAPS)
            ]
            verdict.gaps.extend(f"{gap}." for gap in gaps)
            for doubt in () if self._strict else new_doubts():
                warnings.warn(f"acl_guard: {doubt}", RuntimeWarning, stacklevel=5)
        if self._strict and header.call_count == self._calls_before:
            verdict.gaps.append("No ACL call was seen in this block, and the gate is strict.")
        return verdict


def collect_garbage() -> None:
    """`gc.collect` does nothing while another thread's collection is in a finalizer, so insist."""
    for _ in range(1000):
        before = gc.get_stats()[-1]["collections"]
        gc.collect()
        if gc.get_stats()[-1]["collections"] > before:
            return
        time.sleep(0.001)


def new_doubts() -> list[str]:
    """What may have been missed, though it fails only a strict gate. Each is given once."""
    gaps = own.coverage().gaps
    codes = gaps.keys() - {*_BLINDING, *CALL_GAPS, "guards-only", "lost-findings", *_has_warned_of}
    _has_warned_of.update(codes)
    return [f"{gaps[code]}." for code in sorted(codes)]


def _has_open(verdict: Verdict) -> bool:
    return any(not group.reclaimed for group in verdict.leaks)


def suppress(verdict: Verdict) -> Verdict:
    """The verdict without what the project excuses."""
    return verdict.without(rules.discover() if Gate.suppressions is None else Gate.suppressions)


def describe(verdict: Verdict) -> str:
    """The verdict, then the largest groups with their source lines."""
    from acl_guard.report.text import render

    return render(verdict).removeprefix("acl-guard: ")


def _conclude(gate: Gate, error: BaseException | None) -> None:
    """Close a gate at the end of its block. A block that has failed keeps its own error."""
    __tracebackhide__ = True
    if error is not None:
        gate.abandon()
    elif (verdict := gate.close()) is not CLEAN and verdict.exit_code:
        raise LeakError(describe(verdict), verdict.leaks, verdict.findings)


class _NoLeaks:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._blocks: list[Block] = []
        self._gates: dict[Block, Gate] = {}

    def __enter__(self) -> None:
        gate = Gate(strict=self._strict)
        self._gates[gate.block] = gate
        self._blocks.append(gate.block)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        _conclude(self._gates.pop(take_innermost(self._blocks)), error)

    def __call__(self, function: _Function) -> _Function:
        from acl_guard.scopes.decorators import decorate

        return decorate(function, self._one_pass)

    @contextlib.contextmanager
    def _one_pass(self) -> Iterator[tuple[Block, Gate]]:
        __tracebackhide__ = True
        gate = Gate(strict=self._strict)
        try:
            yield gate.block, gate
        except BaseException as error:
            _conclude(gate, error)
            raise
        _conclude(gate, None)


@overload
def no_leaks(strict: bool = False) -> _NoLeaks: ...
@overload
def no_leaks(strict: _Function) -> _Function: ...
def no_leaks(strict: Any = False) -> Any:
    """Raise `LeakError` if a block or a decorated function leaks a handle or misuses the runtime.

    It sees guards, pyACL, ctypes and native code alike. With `strict`, it also fails when no ACL
    call was seen, or when ACL was in use before acl_guard attached.
    """
    if isinstance(strict, int):
        return _NoLeaks(strict=bool(strict))
    return _NoLeaks(strict=False)(strict)
