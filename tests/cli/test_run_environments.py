"""`acl-guard run` on a program that imports acl_guard from another environment."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from programs import compile_c, line_of, tracked, write

import acl_guard
from acl_guard import sim

GUARDED = """
    import ctypes, sys, warnings
    import acl_guard as ag

    assert ag.__file__.startswith(sys.path[0] + "/other/")
    warnings.simplefilter("ignore")
    with ag.Device(0), ag.DeviceBuffer(4) as buffer:
        buffer.copy_from(b"kept")
        try:
            with ag.no_leaks():
                forgotten = ag.DeviceBuffer(128)
        except ag.LeakError as error:
            print([leak.bytes for leak in error.leaks])
        forgotten.close()
        if sys.argv[1:]:
            memory = ctypes.byref(ctypes.c_void_p())
            ctypes.CDLL("libascendcl.so").aclrtMalloc(memory, ctypes.c_size_t(64), 0)  # leaked
"""


@pytest.fixture
def run(tmp_path):
    """Runs GUARDED with its own copy of the package and the binaries."""
    for package in (Path(acl_guard.__file__).parent, Path(sim.library_path()).parents[1]):
        shutil.copytree(package, tmp_path / "other" / package.name)
    path = f"{tmp_path / 'other'}:{sysconfig.get_path('platlib')}"

    def run(*arguments, first="", **settings):
        command = [sys.executable, "-S", write(tmp_path, GUARDED), *arguments]
        script = f'LD_PRELOAD={first}:$LD_PRELOAD PYTHONPATH={path} exec "$@"'
        return tracked(tmp_path, "sh", "-c", script, "-", *command, **settings)

    return run


@pytest.mark.parametrize("found_by", ["--sim", "the loader"])
def test_the_same_version_shares_one_core(run, tmp_path, found_by):
    settings = {}
    if found_by == "the loader":
        (tmp_path / "cann").mkdir()
        shutil.copy(sim.library_path(), tmp_path / "cann")
        settings = {"options": (), "ACL_GUARD_RUNTIME": None, "LD_LIBRARY_PATH": tmp_path / "cann"}
    done = run(**settings)
    assert (done.returncode, done.stdout) == (0, "[128]\n"), done.stderr
    assert done.stderr.startswith("acl-guard: clean")
    assert done.report["calls"]["aclrtMalloc"] == 2

    (leak,) = run("leaky", **settings).report["leaks"]
    assert leak["stack"][0]["line"] == line_of(tmp_path / "program.py", "# leaked")


def test_another_version_is_named_and_both_still_work(run, tmp_path):
    source = write(tmp_path, "int ag_layout(void) { return 1; }", "older.c")
    older = compile_c(source, "-shared", link=False)
    done = run(first=older)
    assert (done.returncode, done.stdout) == (0, "[128]\n"), done.stderr
    assert "another version is tracking this process" in done.stderr
    assert done.report["calls"]["aclrtMalloc"] == 2
    assert [leak["bytes"] for leak in run("leaky", first=older).report["leaks"]] == [64]
