"""Finding CANN, in folder trees that look like its installations."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from programs import fake_runtime, python

from acl_guard import sim

pytestmark = pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="CANN would be found")

LOAD = """
    import contextlib, io, re
    import acl_guard as ag
    from acl_guard.cli import main
    try:
        ag.Device(0).close()
    except ag.RuntimeNotFoundError as error:
        print("refused:", error)
    else:
        with contextlib.redirect_stdout(io.StringIO()) as info:
            main(["info"])
        print(re.search("^runtime +(.*)", info.getvalue(), re.MULTILINE)[1])
"""
UNSET = dict.fromkeys(
    ["ACL_GUARD_RUNTIME", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "LD_LIBRARY_PATH"]
)


@pytest.fixture
def load(tmp_path):
    def load(source=LOAD, **variables):
        done = python(tmp_path, source, **UNSET | {"HOME": tmp_path} | variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return load


@pytest.mark.parametrize(
    ("path", "variable", "value"),
    [
        ("root/lib64/libacl_rt.so", "ASCEND_HOME_PATH", "root"),
        (f"root/{platform.machine()}-linux/lib64/libascendcl.so", "ASCEND_TOOLKIT_HOME", "root"),
        ("anywhere/libascendcl.so", "LD_LIBRARY_PATH", "anywhere"),
        ("anywhere/custom.so", "ACL_GUARD_RUNTIME", "anywhere/custom.so"),
        ("Ascend/cann/lib64/libacl_rt.so", "HOME", ""),
        ("Ascend/ascend-toolkit/latest/lib64/libascendcl.so", "HOME", ""),
    ],
)
def test_old_and_new_names_and_roots(tmp_path, load, path, variable, value):
    library = fake_runtime(tmp_path / path)
    assert load(**{variable: tmp_path / value}) == str(library)


def test_the_newer_name_comes_first_and_both_may_export(tmp_path, load):
    newer = fake_runtime(tmp_path / "lib64/libacl_rt.so")
    fake_runtime(tmp_path / "lib64/libascendcl.so")
    source = (
        LOAD
        + """
    import ctypes
    ctypes.CDLL("libascendcl.so").aclrtMalloc(ctypes.byref(ctypes.c_void_p()), 8, 0)
    print(len(ag.snapshot()), ag.snapshot().coverage.complete)
    """
    )
    assert load(source, LD_LIBRARY_PATH=newer.parent) == f"{newer}\n1 True"


def test_without_cann_the_error_offers_the_simulator(load):
    refusal = load()
    assert refusal.startswith("refused: No CANN runtime was found.\nSource CANN's set_env.sh")
    assert "ACL_GUARD_RUNTIME=sim" in refusal


@pytest.mark.parametrize(
    ("folder", "flags"),
    [("devlib/linux/x86_64", []), ("runtime/lib64/stub", []), ("copied", ["-DSTATUS=100039"])],
)
def test_a_link_time_stub_is_refused_and_passed_over(tmp_path, load, folder, flags):
    stub = fake_runtime(tmp_path / folder / "libascendcl.so", *flags)
    assert f"{stub} is CANN's link-time stub" in load(LD_LIBRARY_PATH=stub.parent)

    real = fake_runtime(tmp_path / "root/lib64/libascendcl.so")
    source = LOAD + "    print(ag.snapshot().coverage.complete)"
    found = load(source, LD_LIBRARY_PATH=stub.parent, ASCEND_HOME_PATH=tmp_path / "root")
    assert found == f"{real}\nTrue"


def test_a_missing_driver_is_named(tmp_path, load):
    driver = tmp_path / "driver/libascend_hal.so"
    driver.parent.mkdir()
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", driver], check=True)
    needs_it = ["-Wl,--no-as-needed", f"-L{driver.parent}", "-lascend_hal"]
    fake_runtime(tmp_path / "root/lib64/libascendcl.so", *needs_it)
    shutil.rmtree(driver.parent)
    assert "libascend_hal.so: cannot open" in load(ASCEND_HOME_PATH=tmp_path / "root")


@pytest.mark.parametrize(
    ("chosen", "why"),
    [("libm.so.6", "has no aclrtMalloc"), (__file__, "invalid ELF"), ("simulator", "cannot open")],
)
def test_a_choice_that_is_no_runtime_never_falls_back(tmp_path, load, chosen, why):
    fake_runtime(tmp_path / "Ascend/cann/lib64/libacl_rt.so")
    refusal = load(ACL_GUARD_RUNTIME=chosen)
    assert refusal.startswith(f"refused: The ACL runtime {chosen} cannot be used.")
    assert why in refusal


def test_the_runtime_that_other_code_loaded_is_used_and_no_second_one(tmp_path, load):
    theirs = fake_runtime(tmp_path / "anywhere/libascendcl.so")
    source = f"\n    import ctypes; ctypes.CDLL('{theirs}'){LOAD}"
    assert load(source) == str(theirs)
    assert "has already loaded another runtime" in load(source, ACL_GUARD_RUNTIME="sim")


def test_a_missing_function_fails_only_what_needs_it(tmp_path, load):
    source = """
        import acl_guard as ag
        with ag.no_leaks(), ag.Device(0) as device, ag.DeviceBuffer(64):
            try:
                device.memory_info()
            except ag.AclGuardError as error:
                print(error)
    """
    assert "aclrtGetMemInfo" in load(
        source, ACL_GUARD_RUNTIME=fake_runtime(tmp_path / "libascendcl.so")
    )


def test_importing_loads_nothing(load):
    source = """
        import sys, acl_guard
        print("numpy" in sys.modules, "libascendcl" in open("/proc/self/maps").read())
    """
    assert load(source, ACL_GUARD_RUNTIME=sim.library_path()) == "False False"
