import json
import os
import platform
import re
import sys
import zipfile
from pathlib import Path

import pytest
from programs import execute, line_of, write

pytestmark = pytest.mark.timeout(600)

LEAKY = """
    import acl
    acl.init()
    acl.rt.set_device(0)
    acl.rt.malloc(4096, 0)  # leaked
"""


def assert_it_works(environment, source):
    output = environment.run("python", source / "examples/demo.py")
    assert "nothing leaked" in output
    assert "LeakError" in output

    program = write(environment.folder, LEAKY)
    run = [environment.bin / "acl-guard", "run", "--sim", "--json", "report.json", "--"]
    done = execute(*run, environment.bin / "python", program, cwd=environment.folder)
    assert done.returncode == 1, done.stderr
    (leak,) = json.loads((environment.folder / "report.json").read_text())["leaks"]
    assert (leak["bytes"], leak["stack"][0]["line"]) == (4096, line_of(program, "leaked"))


def test_the_demo_and_the_command_work(installed, source):
    assert_it_works(installed, source)


def test_what_depends_on_the_interpreter(installed, source):
    tests = [source / "tests/ledger/test_stacks.py", source / "tests/heavy/stress/test_exit.py"]
    installed.install("acl-guard[test]")  # It is there already, so this adds only the extra.
    installed.run("python", "-m", "pytest", "-p", "no:cacheprovider", *tests)


def test_the_wheel_has_every_file_of_the_package_and_no_other(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    package = (path for path in source.glob("acl_guard/**/*") if path.is_file())
    expected = {str(path.relative_to(source)) for path in package if path.suffix != ".pyc"}
    assert "acl_guard/py.typed" in expected
    assert {name for name in names if name.startswith("acl_guard/")} == expected
    tops = {re.sub(r"-.*\.", ".", name.partition("/")[0]) for name in names}
    assert tops == {"acl_guard", "_acl_guard", "acl_guard.dist-info", "acl_guard_sim.pth"}


@pytest.fixture(scope="session")
def repaired(fresh, wheel):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # For patchelf.
    auditwheel = [sys.executable, "-m", "auditwheel"]
    shown = execute(*auditwheel, "show", wheel)
    assert re.search(rf'tag:\s+"manylinux_\w+_{platform.machine()}"', shown.stdout), shown.stderr
    done = execute(*auditwheel, "repair", "--wheel-dir", fresh.folder, wheel, PATH=path)
    assert done.returncode == 0, done.stderr
    (result,) = fresh.folder.glob("*manylinux*.whl")
    fresh.install(result)
    return result


def test_a_repaired_wheel_bundles_nothing_and_works(fresh, repaired, source):
    with zipfile.ZipFile(repaired) as archive:
        assert not [name for name in archive.namelist() if ".libs/" in name]
    assert_it_works(fresh, source)


@pytest.mark.usefixtures("repaired")
def test_a_type_checker_sees_the_installed_types(fresh):
    program = write(fresh.folder, "import acl_guard\nsize: str = acl_guard.DeviceBuffer(1).nbytes")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", fresh.bin / "python"]
    output = execute(*mypy, program, cwd=fresh.folder).stdout
    assert 'expression has type "int", variable has type "str"' in output
    assert "Found 1 error" in output
