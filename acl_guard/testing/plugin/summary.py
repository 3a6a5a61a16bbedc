"""The end of a run: the worst tests, and a failure if nothing could be seen."""

from __future__ import annotations

from typing import Any

import pytest

from acl_guard.report.escape import printable

_MOST_SHOWN = 10
_NO_CALLS = (
    "incomplete: no ACL call was seen in the whole run, so the leak gates proved nothing. "
    "Check that these tests use the NPU in this process; `acl-guard run` follows child processes."
)


class Summary:
    """Adds up the records on the tests' reports, from this process or from xdist's workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._was_watching = self._has_seen_calls = self._is_blind = False
        self._suppressed = 0
        self._doubts: set[str] = set()
        self._charges: list[tuple[str, int, int, str]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take one test's record."""
        if record := getattr(report, "acl_guard", None):
            was_watched, has_seen_calls, suppressed, doubts, charges = record
            self._was_watching |= was_watched
            self._has_seen_calls |= has_seen_calls
            self._suppressed += suppressed
            self._doubts.update(doubts)
            self._charges += charges
            if any(name == report.nodeid for name, *_ in charges):
                vars(report)["acl_guard_overrules"] = self._withdraw_pass(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Count a test that leaked as failed, where pytest would count a pass and an error."""
        return ("failed", "F", "FAILED") if getattr(report, "acl_guard_overrules", False) else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail a run whose gates had nothing to look at. One worker's share is not a run."""
        config = session.config
        runs_tests = not (hasattr(config, "workerinput") or config.getoption("setuponly", False))
        self._is_blind = runs_tests and self._was_watching and not self._has_seen_calls
        if (self._is_blind or self._charges) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """List the worst, by bytes and then by handles."""
        if not (self._charges or self._is_blind or (self._was_watching and self._has_seen_calls)):
            return
        is_bad = bool(self._charges or self._is_blind)
        terminalreporter.section("acl-guard", red=is_bad)
        worst = sorted(self._charges, key=lambda charge: (-charge[1], -charge[2], charge[0]))
        for name, _, _, message in worst[:_MOST_SHOWN]:
            verdict = message.splitlines()[0].removeprefix(f"{name}: ")
            terminalreporter.line(printable(f"{name}: {verdict}"))
        if len(worst) > _MOST_SHOWN:
            terminalreporter.line(f"... and {len(worst) - _MOST_SHOWN:,} more")
        if self._is_blind:
            terminalreporter.line(_NO_CALLS, red=True)
        elif not worst:
            terminalreporter.line("clean: no gate found a leak or misuse")
        for doubt in sorted(self._doubts):
            terminalreporter.line(printable(f"note: {doubt}"))
        if self._suppressed:
            terminalreporter.line(f"{self._suppressed:,} suppressed")

    def _withdraw_pass(self, nodeid: str) -> bool:
        """The body's pass was counted before the fixtures were torn down and the leak was known."""
        stats = getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
        for passes in (stats.get("passed", []), stats.get("xpassed", [])):
            for at in reversed(range(len(passes))):
                if passes[at].nodeid == nodeid:
                    del passes[at]
                    return True
        return False
