"""Children whose rights or namespaces hide them. Only root can set these up."""

import os
import shlex
import subprocess
import sys

import pytest
from programs import compile_c, core_library, tracked, write

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can set these up.")

NOBODY = 65534
USER = "int main(void) { return aclrtSetDevice(0) || aclrtResetDevice(0); }"
HIDE = 'mount -t tmpfs -o mode=700 tmpfs "$ACL_GUARD_DIR"'


@pytest.fixture
def gaps_of(tmp_path):
    """Run a shell script after a program that makes the job clean."""
    compile_c(write(tmp_path, USER, "user.c"))
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("Namespaces are not allowed here.")

    def run(script):
        done = tracked(tmp_path, "sh", "-ec", f"./user; {script}", ACL_GUARD_DIR=tmp_path / "shm")
        assert done.returncode == (3 if done.report["gaps"] else 0), done.stderr
        return "\n".join(done.report["gaps"])

    return run


def test_a_sandbox_with_its_own_ledger_folder(gaps_of):
    assert "could not write to" in gaps_of(f"unshare --mount sh -ec '{HIDE}; ./user'")


def test_such_a_sandbox_is_harmless_if_it_does_not_use_acl(gaps_of):
    assert not gaps_of(f"unshare --mount sh -ec '{HIDE}; nice true'")


def test_a_sandbox_with_its_own_network_too(gaps_of):
    gaps = gaps_of(f"unshare --mount --net sh -ec '{HIDE}; ./user'")
    assert gaps.startswith("./user was started where")


def test_a_process_that_enters_such_a_sandbox_by_itself(gaps_of):
    source = """if True:
        import acl, ctypes, os
        libc, mounts_and_network = ctypes.CDLL(None), 0x40020000
        assert libc.unshare(mounts_and_network) == 0
        assert libc.mount(None, b"/", None, 0x44000, None) == 0  # Private, all the way down.
        assert libc.mount(b"tmpfs", os.environb[b"ACL_GUARD_DIR"], b"tmpfs", 0, None) == 0
        acl.rt.set_device(0)
    """
    assert "could not write to" in gaps_of(shlex.join([sys.executable, "-c", source]))


def test_a_sandbox_without_the_library(gaps_of):
    hide = f"mount -t tmpfs tmpfs {core_library().parent}"
    assert "nice was started where" in gaps_of(f"unshare --mount sh -ec '{hide}; nice true'")


@pytest.mark.parametrize(("owner", "bit"), [(f"{NOBODY}:0", "u+s"), (f"0:{NOBODY}", "g+s")])
def test_a_program_with_other_rights(gaps_of, tmp_path, owner, bit):
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("The folder for tests ignores these bits.")
    gaps = gaps_of(f"cp /bin/sh worker; chown {owner} worker; chmod {bit} worker; ./worker -c :")
    assert gaps.startswith("./worker runs with other rights")


def test_setuid_to_the_same_user_changes_nothing(gaps_of):
    assert not gaps_of("chmod u+s user; ./user")
