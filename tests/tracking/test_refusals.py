"""What the simulator refuses for want of simulation rules out `clean`, even if it is caught."""

import sys
import textwrap

import pytest
from libraries import simulator
from programs import python, tracked, write

START = """
import contextlib, ctypes, os
import acl
runtime = ctypes.CDLL(os.environ["ACL_GUARD_RUNTIME"])
acl.rt.set_device(0)

def attempt(name):
    with contextlib.suppress(AttributeError):
        getattr(acl.mdl, name)()
"""


@pytest.fixture
def run(tmp_path):
    def run(source, layout=".", **variables):
        program = write(tmp_path, START + textwrap.dedent(source))
        variables["ACL_GUARD_RUNTIME"] = simulator(layout)
        return tracked(tmp_path, sys.executable, program, **variables)

    return run


@pytest.mark.parametrize("layout", [".", "split"])
def test_each_refused_call_is_named_once(run, layout):
    source = """
        for _ in range(100):
            attempt("execute")
            assert runtime.aclopCompileAndExecute() == runtime.rtKernelLaunch() == 200001
    """
    done = run(source, layout)
    assert (done.returncode, done.report["verdict"]) == (3, "incomplete"), done.stderr
    (gap,) = done.report["gaps"]
    assert "refused acl.mdl.execute, aclopCompileAndExecute, rtKernelLaunch, which" in gap


def test_of_very_many_the_first_and_the_latest_are_named(run):
    (gap,) = run("[attempt(f'call{count}') for count in range(1000)]").report["gaps"]
    assert "acl.mdl.call0, " in gap
    assert "acl.mdl.call999 and perhaps others" in gap


def test_what_a_chip_or_a_generation_lacks_is_no_refusal(run):
    source = "assert runtime.aclrtCntNotifyCreate(ctypes.byref(ctypes.c_void_p()), 0) == 207000"
    for settings in ("chip=910B", "cann=5"):
        assert run(source, ACL_GUARD_SIM=settings).returncode == 0
    source = """
        with contextlib.suppress(AttributeError):
            acl.finalize_reference()
    """
    assert run(source, "old").returncode == 0


def test_nor_is_a_question_from_a_tool_or_a_mock(run):
    source = """
        import inspect, pickle, unittest.mock
        pickle.whichmodule(object(), "anything"), inspect.unwrap(acl), hasattr(acl.rt, "__path__")
        with unittest.mock.patch("acl.mdl.execute", create=True):
            acl.mdl.execute()
    """
    done = run(source)
    assert done.returncode == 0, done.stderr


def test_a_gate_answers_for_its_own_refusals_only(tmp_path):
    source = """
        for strict in (False, True):
            for name in ("execute", "", "execute", "get_desc"):
                try:
                    with ag.no_leaks(strict=strict):
                        acl.rt.synchronize_device()
                        name and attempt(name)
                    print("clean")
                except ag.LeakError as error:
                    print(str(error).split(":")[0], *(w for w in str(error).split() if "mdl" in w))
    """
    attach = "import acl_guard as ag; ag.snapshot()"
    done = python(
        tmp_path, attach + START + textwrap.dedent(source), ACL_GUARD_RUNTIME=simulator(".")
    )
    first, last = "incomplete acl.mdl.execute,", "incomplete acl.mdl.get_desc,"
    assert done.stdout.splitlines() == [first, "clean", first, last] * 2, done.stderr


def test_the_plugin_fails_just_the_test_that_was_refused(tmp_path):
    source = """
        def test_refused():
            attempt("execute")

        def test_next():
            acl.rt.synchronize_device()
    """
    write(tmp_path, START + textwrap.dedent(source), "test_it.py")
    main = "import pytest; pytest.main(['--acl-leaks', '-q', 'test_it.py'])"
    done = python(tmp_path, main, ACL_GUARD_RUNTIME=simulator("."))
    assert "test_refused" in done.stdout, done.stdout
    assert "refused acl.mdl.execute" in done.stdout
    assert "test_next" not in done.stdout
