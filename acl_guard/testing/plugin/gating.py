"""Decides who answers for each moment of a pytest run, and fails those that leak.

A test answers from its first function-scoped fixture until the last of them is torn down. A wider
fixture answers during its own setup and teardown, whichever test those happen to run in.
"""

from __future__ import annotations

import functools
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from acl_guard.analysis import suppressions
from acl_guard.errors import InputError
from acl_guard.ledger import own
from acl_guard.runtime import loader
from acl_guard.testing.gate import Gate
from acl_guard.testing.plugin.accounts import Account, Charge, forget_last_error
from acl_guard.testing.plugin.limits import Limits


class Gating:
    """The hooks that run where the tests do."""

    def __init__(self, config: pytest.Config) -> None:
        loader.watch()
        self.gates_all = False
        self.gated_fixtures: set[str] = set()
        """The names of those that a marked test uses."""
        self._item: pytest.Item | None = None
        self._test: Account | None = None
        self._limits: Limits | None = None
        self._is_gated = self._is_tearing_down = self._has_seen_calls = False
        self._running: list[Account] = []
        """Only the last is looking. Those before it are waiting for it."""
        self._finished: list[Account] = []
        self._charges: list[Charge] = []
        self._suppressed = 0
        config.add_cleanup(functools.partial(setattr, Gate, "suppressions", Gate.suppressions))
        Gate.suppressions = _load_suppressions(config)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """Open the test's account, or a wider fixture's own."""
        __tracebackhide__ = True
        node = request.node
        if isinstance(node, pytest.Item):
            self._begin_test(node)
            return (yield)
        self._settle()
        is_gated = self.gates_all or fixturedef.argname in self.gated_fixtures
        self._pause()
        account = Account(_name_of(request), is_gated=is_gated and not _is_excused(node))
        self._running.append(account)
        # Finalizers run last in, first out: so these two enclose the fixture's own.
        request.addfinalizer(functools.partial(self._end_teardown, account))
        try:
            return (yield)
        except BaseException:
            account.has_failed = True
            raise
        finally:
            self._step_out()
            request.addfinalizer(functools.partial(self._begin_teardown, account))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        """Read the test's markers. If it has no fixtures of its own, open its account too."""
        __tracebackhide__ = True
        self._is_gated, self._limits = self.gates_all, None
        if marks := [mark for mark in item.iter_markers() if mark.name.startswith("acl_")]:
            self._is_gated |= any(mark.name == "acl_no_leaks" for mark in marks)
            self._limits = _read_limits(marks)
        yield
        self._begin_test(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        """Judge the test, and the wider fixtures that end with it."""
        __tracebackhide__ = True
        self._item, self._is_tearing_down = item, True
        try:
            return (yield)
        except BaseException:
            if self._test in self._running:  # Else it was judged before a wider fixture failed.
                self._note_failure()
            raise
        finally:
            self._settle()
            self._item, self._is_tearing_down = None, False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Put the charges on the teardown's report. Outermost, so that xfail cannot hide them."""
        report = yield
        if call.when == "teardown":
            self._complete(item, report)
        elif call.excinfo or not report.passed:
            self._note_failure()
        return report

    def pytest_unconfigure(self) -> None:
        """After an interrupt, leave no gate open for a program that goes on."""
        for account in (*self._running, *self._finished):
            account.abandon()

    def _begin_test(self, item: pytest.Item) -> None:
        if self._item is item:
            return
        self._settle()
        self._item = item
        if self._is_gated or self._limits:
            self._test = Account(item.nodeid, is_gated=self._is_gated, limits=self._limits)
            self._running.append(self._test)

    def _begin_teardown(self, account: Account) -> None:
        self._settle()
        self._pause()
        account.resume()
        self._running.append(account)

    def _end_teardown(self, account: Account) -> None:
        self._step_out()
        self._finished.append(account)  # Judged later, since pytest still holds its value.

    def _pause(self) -> None:
        if self._running:
            self._running[-1].suspend()

    def _step_out(self) -> None:
        self._running.pop().suspend()
        if self._running:
            self._running[-1].resume()

    def _note_failure(self) -> None:
        if self._test:
            self._test.has_failed = True

    def _settle(self) -> None:
        """Judge whoever has finished, before a wider fixture can release what they left."""
        ended = self._item if self._is_tearing_down else None
        if ended:
            forget_last_error()
            if self._test and self._running == [self._test]:
                self._test.is_gated = self._test.is_gated and not _is_excused(ended)
                self._finished.append(self._running.pop())
        while self._finished:
            account = self._finished.pop(0)
            if charge := account.settle(ended):
                is_test = account is self._test
                message = charge.message if is_test else f"{account.name}: {charge.message}"
                self._charges.append(charge._replace(message=message))
            self._suppressed += account.suppressed

    def _complete(self, item: pytest.Item, report: pytest.TestReport) -> None:
        test, charges, suppressed = self._test, self._charges, self._suppressed
        self._test, self._charges, self._suppressed = None, [], 0
        self._has_seen_calls = self._has_seen_calls or own.header().call_count > 0
        was_watched = self.gates_all or bool(test and not test.has_failed)
        record = was_watched, self._has_seen_calls, suppressed, list(map(tuple, charges))
        vars(report)["acl_guard"] = record
        if charges:
            _fail(item, report, "\n\n".join(charge.message for charge in charges))


def _load_suppressions(config: pytest.Config) -> list[suppressions.Suppression]:
    if named := config.getoption("acl_suppressions"):
        return suppressions.load(config.invocation_params.dir / Path(named).expanduser())
    if named := config.getini("acl_suppressions"):
        return suppressions.load((config.inipath or config.rootpath / "ini").parent / named)
    return suppressions.discover(config.rootpath)


def _name_of(request: pytest.FixtureRequest) -> str:
    case = ""
    if hasattr(request, "param"):
        is_plain = isinstance(request.param, str | int | float)
        case = f"[{request.param if is_plain else getattr(request, 'param_index', '?')}]"
    where = f" of {request.node.nodeid}" if request.node.nodeid else ""
    return f"{request.scope} fixture {request.fixturename}{case}{where}"


def _is_excused(node: pytest.Item | pytest.Collector) -> bool:
    """The closest of the two markers decides."""
    for mark in node.iter_markers():
        if mark.name in ("acl_allow_leaks", "acl_no_leaks"):
            return mark.name == "acl_allow_leaks"
    return False


def _read_limits(marks: list[pytest.Mark]) -> Limits | None:
    """Check a test's markers, and give its limits."""
    for mark in marks:
        if mark.name == "acl_allow_leaks" and not (mark.args or mark.kwargs.get("reason")):
            pytest.fail("acl_allow_leaks needs a reason=, for whoever reads it.", pytrace=False)
        if mark.name == "acl_no_leaks" and (mark.args or mark.kwargs):
            pytest.fail("acl_no_leaks takes no arguments.", pytrace=False)
    try:
        bounds = [mark for mark in marks if mark.name == "acl_limit"]
        return Limits(bounds) if bounds else None
    except InputError as error:
        raise pytest.fail.Exception(f"Bad acl_limit: {error}", pytrace=False) from None


def _fail(item: pytest.Item, report: pytest.TestReport, message: str) -> None:
    if report.failed:
        report.sections.append(("acl-guard", message))
        return
    try:
        pytest.fail(message, pytrace=False)
    except pytest.fail.Exception:
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)
