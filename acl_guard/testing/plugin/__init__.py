"""The pytest plugin. Every pytest run imports this module, so the rest loads only when asked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from acl_guard.testing.plugin.gating import Gating

_GATING = "acl_guard.gating"
_MARKERS = {
    "acl_no_leaks": ": fail if the test leaks an ACL handle or misuses the runtime",
    "acl_allow_leaks": "(reason): excuse the test's leaks and misuse",
    "acl_limit": "(device_memory='2 GiB', streams=4, events=64, ...): bound the test's peak use",
    "acl_sim": "(chip='310P', events=16, ...): give the test its own simulated chip and limits",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the flags, each with an ini option of the same name."""
    group = parser.getgroup("acl_guard", "Ascend NPU leak gates")
    switches = {
        "leaks": "fail every test that leaks an ACL handle or misuses the runtime",
        "sim": "use the simulated runtime in place of CANN",
    }
    for name, text in switches.items():
        group.addoption(f"--acl-{name}", action="store_true", help=text)
        parser.addini(f"acl_{name}", text, type="bool", default=False)
    text = "a TOML file of leaks to excuse (default: the rootdir's pyproject.toml)"
    group.addoption("--acl-suppressions", metavar="FILE", help=text)
    parser.addini("acl_suppressions", text)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Attach before a conftest file can import pyACL or torch_npu."""
    _attach_if_asked(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    """Register the markers, and the gates if they are asked for."""
    for name, text in _MARKERS.items():
        config.addinivalue_line("markers", name + text)
    config.pluginmanager.register(_FirstRecord(config))
    _attach_if_asked(config, config.option)
    if _is_on(config, config.option, "acl_leaks"):
        _gating(config).gates_all = True


def pytest_collection_finish(session: pytest.Session) -> None:
    """Act on the markers of the selected tests, those that hooks have added included."""
    config, plugins = session.config, session.config.pluginmanager
    for item in session.items:
        marks = [mark for mark in item.iter_markers() if mark.name in _MARKERS]
        names = {mark.name for mark in marks}
        if names & {"acl_no_leaks", "acl_limit"} or (names and plugins.has_plugin(_GATING)):
            _gating(config).add_marked(item, marks)
        if "acl_sim" in names and not plugins.has_plugin("acl_guard.simulator"):
            from acl_guard.testing.plugin import simulator

            plugins.register(simulator, "acl_guard.simulator")


@pytest.fixture
def acl_sim(request: pytest.FixtureRequest) -> ModuleType:
    """`acl_guard.sim`, with its settings restored after the test. Skips on any other runtime."""
    from acl_guard.testing.plugin import simulator

    return simulator.apply_to(request.node)


class _FirstRecord:
    """Starts the summary when there is something for it. xdist's controller sees no markers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "acl_guard"):
            from acl_guard.testing.plugin.summary import Summary

            summary = Summary(self._config)
            summary.pytest_runtest_logreport(report)
            self._config.pluginmanager.unregister(self)
            self._config.pluginmanager.register(summary)


def _is_on(config: pytest.Config, options: object, name: str) -> bool:
    try:
        return bool(getattr(options, name, False) or config.getini(name))
    except ValueError as error:
        raise pytest.UsageError(f"{name} must be true or false: {error}") from None


def _attach_if_asked(config: pytest.Config, options: object) -> None:
    simulate = _is_on(config, options, "acl_sim")
    if simulate or _is_on(config, options, "acl_leaks"):
        from acl_guard.runtime import loader

        with _usage_errors():
            if simulate:
                from acl_guard.testing.plugin import simulator

                simulator.choose()
            loader.watch()


def _gating(config: pytest.Config) -> Gating:
    from acl_guard.testing.plugin.gating import Gating

    gating = config.pluginmanager.get_plugin(_GATING)
    if not isinstance(gating, Gating):
        with _usage_errors():
            gating = Gating(config)
        config.pluginmanager.register(gating, _GATING)
    return gating


@contextlib.contextmanager
def _usage_errors() -> Iterator[None]:
    from acl_guard.errors import AclGuardError

    try:
        yield
    except AclGuardError as error:
        raise pytest.UsageError(f"acl_guard: {error}") from None
