"""Leaks that are tidied up after the test, and pytest runs in a process of their own."""

import contextlib
import textwrap
from xml.etree import ElementTree

import pytest

import acl_guard as ag

PRELUDE = """\
import acl, pytest
import acl_guard as ag
"""
CONFTEST = """\
import pytest
import acl_guard as ag

@pytest.fixture
def device():
    with ag.Device(0) as opened:
        yield opened
"""


@pytest.fixture
def leak(device):
    """Allocates a buffer through a guard, on any thread, and keeps it until the test is over."""
    with contextlib.ExitStack() as kept:
        yield lambda nbytes=64: kept.enter_context(ag.DeviceBuffer(nbytes, device=device))


@pytest.fixture
def leak_raw(device):
    """The same through pyACL, on a thread that has the device."""
    import acl

    kept = []
    yield lambda nbytes=64: kept.append(ag.check(acl.rt.malloc(nbytes, 0)))
    for pointer in kept:
        acl.rt.free(pointer)


@pytest.fixture
def suite(pytester, monkeypatch):
    """Runs a test module. The result has `.problems`: by test, the text of what went wrong."""
    monkeypatch.delenv("ACL_GUARD_RUNTIME")
    monkeypatch.delenv("ACL_GUARD_SIM", raising=False)
    monkeypatch.setenv("COLUMNS", "200")
    pytester.makeconftest(CONFTEST)

    def run(source, *options, flags=("--acl-leaks", "--acl-sim"), prelude=PRELUDE, plugins=()):
        if source:
            pytester.makepyfile(test_it=prelude + textwrap.dedent(source))
        unwanted = {"asyncio", "xdist", "hypothesispytest", "timeout"} - set(plugins)
        junit = pytester.path / "junit.xml"
        result = pytester.runpytest_subprocess(
            *flags, *options, *(f"-pno:{name}" for name in unwanted), f"--junitxml={junit}"
        )
        result.problems = {}
        for case in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
            for problem in (*case.iter("failure"), *case.iter("error")):
                name = case.get("name")
                result.problems[name] = result.problems.get(name, "") + problem.text
        return result

    return run
