import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from programs import fake_runtime, tracked

from acl_guard.ledger.findings import CODES
from acl_guard.runtime import loader

PROGRAM = Path(__file__).with_name("mistakes.py")
MISTAKES = runpy.run_path(PROGRAM)["MISTAKES"]
LAYOUTS = {"one library": ".", "split": "split", "old": "old"}


def code_of(mistake):
    return mistake.__name__.replace("_", "-")


def marked_lines(mistake):
    lines, first = inspect.getsourcelines(mistake)
    marks = (re.search(r"  # (.*)", line) for line in lines)
    return {mark[1]: number for number, mark in enumerate(marks, first) if mark}


def simulator(layout):
    return loader.SIMULATOR_FOLDER / LAYOUTS[layout] / "libascendcl.so"


@pytest.fixture(scope="module", params=[*LAYOUTS, "crashing"])
def wrong(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrong")
    if request.param != "crashing":
        runtime = simulator(request.param)
        return tracked(folder, sys.executable, PROGRAM, "wrong", ACL_GUARD_RUNTIME=runtime)
    done = tracked(
        *(folder, sys.executable, PROGRAM, "crash"),
        options=(),
        ACL_GUARD_RUNTIME=fake_runtime(folder / "libascendcl.so"),
        PYTHONPATH=loader.PYACL_FOLDER,
    )
    killed = [p["rank"] for p in done.report["processes"] if p["state"] == "killed"]
    assert killed == list(range(len(MISTAKES)))
    return done


def test_every_code_of_the_core_has_a_program():
    assert [code_of(mistake) for mistake in MISTAKES] == list(CODES[: len(MISTAKES)])
    assert CODES[len(MISTAKES)] == "freed-while-queued"


@pytest.mark.parametrize("mistake", MISTAKES, ids=code_of)
def test_a_mistake_is_named_once_with_its_sites(wrong, mistake):
    (finding,) = (f for f in wrong.report["findings"] if f["rank"] == MISTAKES.index(mistake))
    assert (finding["code"], finding["count"]) == (code_of(mistake), 1)
    lines = {role: stack[0]["line"] for role, stack in finding["sites"].items()}
    assert lines == marked_lines(mistake)
    assert (finding["thread"] == "the main thread") == (finding["code"] != "no-context")


def test_the_report_says_what_to_do(wrong):
    assert (wrong.returncode, wrong.report["verdict"]) == (1, "misuse")
    assert wrong.stderr.startswith("acl-guard: misuse: double-release, unknown-release")
    assert "the device was set on the main thread" in wrong.stderr
    assert "from aclrtMallocHost. Release that with aclrtFreeHost." in wrong.stderr
    assert "rt.free(memory)  # released" in wrong.stderr


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_correct_twins_are_silent(tmp_path, layout):
    done = tracked(tmp_path, sys.executable, PROGRAM, "right", ACL_GUARD_RUNTIME=simulator(layout))
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr
    assert [p["rank"] for p in done.report["processes"]] == list(range(len(MISTAKES)))
