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
from acl_guard.testing.gate import Gate, new_doubts
from acl_guard.testing.plugin.accounts import Account, Charge, forget_last_error
from acl_guard.testing.plugin.limits import Limits


class Gating:
    """The hooks that run where the tests do."""

    def __init__(self, config: pytest.Config) -> None:
        loader.watch()
        self.gates_all = False
        self._marks: dict[pytest.Item, list[pytest.Mark]] = {}
        self._gated_fixtures: set[str] = set()
        """The names of those that a marked test uses."""
        self._item: pytest.Item | None = None
        self._ending: pytest.Item | None = None
        self._ended: list[pytest.Item] = []
        """pytest keeps each one's `self` to the end, with any view of a wider fixture's memory."""
        self._test: Account | None = None
        self._bad_marker = ""
        self._has_told_all = self._has_failed_in_call = False
        self._running: list[Account] = []
        """Only the last is looking. Those before it are waiting for it."""
        self._finished: list[Account] = []
        self._charges: list[Charge] = []
        self._suppressed = 0
        self._doubts = new_doubts()
        """For the summary. As warnings they could fail whichever test happens to come first."""
        config.add_cleanup(functools.partial(setattr, Gate, "suppressions", Gate.suppressions))
        Gate.suppressions = _load_suppressions(config)

    def add_marked(self, item: pytest.Item, marks: list[pytest.Mark]) -> None:
        """Take note of a test's markers, closest first."""
        self._marks[item] = marks
        if any(mark.name == "acl_no_leaks" for mark in marks):
            self._gated_fixtures.update(getattr(item, "fixturenames", ()))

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
        is_gated = self.gates_all or fixturedef.argname in self._gated_fixtures
        self._pause()
        account = Account(_name_of(request), node, is_gated=is_gated)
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

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Open the account of a test that has no fixtures of its own."""
        self._begin_test(item)
        if self._bad_marker:
            pytest.fail(self._bad_marker, pytrace=False)

    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        """Follow the test's phases. After the last, make the report if it has news to carry."""
        test = self._test
        if test and call.when == "call":
            # Subtests come here first. One that skips does not excuse the rest of the test.
            skips = bool(call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception))
            self._has_failed_in_call |= bool(call.excinfo) and not skips
            test.has_failed = self._has_failed_in_call or skips
        elif test and call.excinfo:
            test.has_failed = True
        if call.when != "teardown":
            return None
        self._settle()
        self._item = self._ending = self._test = None
        if self._charges or self._suppressed or not self._has_told_all:
            return self._report(item, call, was_watched=bool(test and not test.has_failed))
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """From here on, the first wider fixture to be torn down marks the end of the test."""
        self._ending = item
        self._ended.append(item)

    def pytest_unconfigure(self) -> None:
        """After an interrupt, leave no gate open for a program that goes on."""
        for account in (*self._running, *self._finished):
            account.abandon()

    def _begin_test(self, item: pytest.Item) -> None:
        if self._item is item:
            return
        if self._finished:
            self._settle()
        self._item, self._bad_marker, self._has_failed_in_call = item, "", False
        is_gated, limits = self.gates_all, None
        if marks := self._marks.get(item):
            is_gated |= any(mark.name == "acl_no_leaks" for mark in marks)
            try:
                limits = _read_limits(marks)
            except InputError as error:  # Raising it now could break a fixture for later tests.
                self._bad_marker = str(error)
        if is_gated or limits:
            self._test = Account(item.nodeid, item, is_gated=is_gated, limits=limits)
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

    def _settle(self) -> None:
        """Judge whoever has finished, before a wider fixture can release what they left."""
        if self._ending:
            forget_last_error()
            if self._test and self._running == [self._test]:
                self._finished.append(self._running.pop())
        finished, self._finished = self._finished, []
        for account in finished:
            if charge := account.settle(self._ended):
                is_test = account is self._test
                message = charge.message if is_test else f"{account.name}: {charge.message}"
                self._charges.append(charge._replace(message=message))
            self._suppressed += account.suppressed

    def _report(
        self, item: pytest.Item, call: pytest.CallInfo[None], *, was_watched: bool
    ) -> pytest.TestReport:
        charges, suppressed = self._charges, self._suppressed
        self._charges, self._suppressed = [], 0
        was_watched, has_seen_calls = was_watched or self.gates_all, own.header().call_count > 0
        self._has_told_all |= was_watched and has_seen_calls
        report = pytest.TestReport.from_item_and_call(item, call)
        record = was_watched, has_seen_calls, suppressed, self._doubts, [*map(tuple, charges)]
        vars(report)["acl_guard"] = record
        if charges:
            _fail(item, report, "\n\n".join(charge.message for charge in charges))
        return report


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


def _read_limits(marks: list[pytest.Mark]) -> Limits | None:
    """Check a test's markers, and give its limits."""
    for mark in marks:
        if mark.name == "acl_allow_leaks" and not (mark.args or mark.kwargs.get("reason")):
            raise InputError("acl_allow_leaks needs a reason=, for whoever reads it.")
        if mark.name == "acl_no_leaks" and (mark.args or mark.kwargs):
            raise InputError("acl_no_leaks takes no arguments.")
    bounds = [mark for mark in marks if mark.name == "acl_limit"]
    try:
        return Limits(bounds) if bounds else None
    except InputError as error:
        raise InputError(f"Bad acl_limit: {error}") from None


def _fail(item: pytest.Item, report: pytest.TestReport, message: str) -> None:
    if report.failed:
        report.sections.append(("acl-guard", message))
        return
    try:
        pytest.fail(message, pytrace=False)
    except pytest.fail.Exception:
        report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())
    report.outcome = "failed"
