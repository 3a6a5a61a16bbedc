"""Running pytest on a small test module, in a process of its own."""

import textwrap
from xml.etree import ElementTree

import pytest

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
