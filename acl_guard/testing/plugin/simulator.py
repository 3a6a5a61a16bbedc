"""Chooses the simulator for a run, and gives it to one test at a time."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from acl_guard import sim
from acl_guard.errors import InputError
from acl_guard.guards import _reaper
from acl_guard.ledger import own
from acl_guard.runtime import calls, core, loader

_IS_APPLIED = pytest.StashKey[bool]()
_SKIP_REASON = "needs the simulator: run pytest with --acl-sim"


def choose() -> None:
    """Load the simulator, and choose it for the programs that tests start too."""
    if not loader.is_simulator(os.environ.get("ACL_GUARD_RUNTIME", "")):
        os.environ["ACL_GUARD_RUNTIME"] = "sim"
    sim.settings()
    folder, others = Path(sim.library_path()).parent, os.environ.get("LD_LIBRARY_PATH", "")
    if others.split(":")[0] != str(folder):
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(folder), others]))
    # This process read that variable when it started. It still finds a loaded library by name.
    for library in sorted(folder.glob("lib*.so")):
        ctypes.CDLL(str(library))
    os.environ.pop("ASCEND_HOME_PATH", None)  # torch_npu would load parts of CANN from there.


def apply_to(item: pytest.Item) -> ModuleType:
    """Apply the test's `acl_sim` markers, and have the settings restored when it ends."""
    if not item.stash.get(_IS_APPLIED, False):
        if not _is_simulated():
            pytest.skip(_SKIP_REASON)
        settings: dict[str, Any] = {}
        for mark in item.iter_markers("acl_sim"):
            if mark.args:
                pytest.fail("acl_sim takes keywords, such as chip='310P'.", pytrace=False)
            settings = {**mark.kwargs, **settings}
        before = sim.settings()
        try:
            sim.configure(**settings)
        except InputError as error:
            raise pytest.fail.Exception(f"acl_sim: {error}", pytrace=False) from None
        item.addfinalizer(functools.partial(_restore, item, before))
        item.stash[_IS_APPLIED] = True
    return sim


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Any:
    """Skip before a wider fixture can open a real device, or fail for want of one."""
    is_marked = item.get_closest_marker("acl_sim")
    if is_marked and not _is_simulated():
        item.add_marker(pytest.mark.skip(reason=_SKIP_REASON))
    yield
    if is_marked:
        apply_to(item)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    """The settings are for the test's own fixtures too, and not for the wider ones before them."""
    if request.scope == "function" and request.node.get_closest_marker("acl_sim"):
        # Raising here would break the fixture for later tests. The end of the setup raises it.
        with contextlib.suppress(pytest.fail.Exception):
            apply_to(request.node)


def _is_simulated() -> bool:
    loader.watch()
    return loader.is_simulator(core.provider("aclrtMalloc"))


def _restore(item: pytest.Item, settings: dict[str, Any]) -> None:
    item.stash[_IS_APPLIED] = False
    try:
        sim.configure(**settings)
    except InputError:
        # The chip was changed, which takes closed devices: so the open ones are this test's.
        _reaper.drain()
        for index in own.used_devices():
            if calls.call("aclrtResetDeviceForce", index):
                calls.call("aclrtResetDevice", index)
        sim.configure(**settings)
