import os
import subprocess
from pathlib import Path

import pytest
from programs import core_library

from acl_guard import sim

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compile a C file of the tests against the installed core and simulator."""
    folder = tmp_path_factory.mktemp("built")

    def compile_file(name, *, shared=False):
        output = folder / Path(name).stem
        flags = ["-O1", "-g", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/csrc", f"-I{HERE}/../c"]
        if shared:
            libraries = ["-shared", "-fPIC", "-ldl"]
        else:
            libraries = [core_library(), sim.library_path(), "-ldl"]
            libraries += [f"-Wl,-rpath,{core_library().parent}:{Path(sim.library_path()).parent}"]
        if not output.exists():
            subprocess.run(["cc", *flags, HERE / name, "-o", output, *libraries], check=True)
        return output

    return compile_file


@pytest.fixture
def tmpfs(tmp_path):
    """Mount a small file system with the given options, and give its path."""
    folder = tmp_path / "mounted"
    folder.mkdir()

    def mount(options):
        command = ["mount", "-t", "tmpfs", "-o", f"mode=700,{options}", "tmpfs", folder]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("Mounting is not allowed here.")
        return folder

    yield mount
    if os.path.ismount(folder):
        subprocess.run(["umount", folder], check=True)
