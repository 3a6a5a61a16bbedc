"""When the ledger cannot have what it needs, the program runs on and its leak is never `clean`.

Each job has a second process that is correct and well tracked, so that it cannot pass for one in
which no call was seen.
"""

import itertools
import os
import sys

import pytest
from programs import compile_c, core_library, execute, tracked, write

from acl_guard import AclGuardError

BLOCKS = 5000
TIDY = """
    int main() {
        void *block;
        return aclrtSetDevice(0) || aclrtMalloc(&block, 64L, 0) || aclrtFree(block);
    }
"""
GATED = """
    import os, resource, sys
    import acl_guard as ag

    {mishap}
    with ag.Device(0):
        try:
            with ag.no_leaks():
                buffers = [ag.DeviceBuffer(64) for _ in range(5000)]
                for buffer in buffers[1:]:
                    buffer.close()
        except ag.LeakError as error:
            print(*[(leak.count, leak.site.stack[0].function) for leak in error.leaks])
        buffers[0].close()
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can become another user.")


@pytest.fixture(scope="session")
def tidy(tmp_path_factory):
    return compile_c(write(tmp_path_factory.mktemp("tidy"), TIDY, "tidy.c"))


@pytest.fixture
def job(build, tidy, tmp_path):
    """Run the tidy program and then a shell script, in which `leaker` is a command."""

    def run(script, folder=tmp_path / "ledgers"):
        path = f"{build('leaker.c').parent}:{os.environ['PATH']}"
        # The simulated card would otherwise be a file in the same folder.
        command = ["sh", "-ec", f"unset ACL_GUARD_SIM; {tidy}; {script}"]
        done = tracked(tmp_path, *command, ACL_GUARD_DIR=folder, PATH=path)
        assert done.stdout.endswith("done\n"), done.stderr
        assert done.returncode in (0, 1, 3), done.stderr
        assert done.report["findings"] == []
        return done

    return run


def test_without_the_leaker_the_job_is_clean_and_with_it_the_leak_is_found(job):
    assert job("echo done").report["verdict"] == "clean"
    assert [leak["bytes"] for leak in job(f"leaker {BLOCKS}").report["leaks"]] == [64]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("size=384k", "could not be written"),
        ("size=768k", "could not grow"),
        ("nr_inodes=5", "could not write to the ledger folder"),
    ],
)
def test_a_full_folder(job, tmpfs, options, said):
    # Once `run` has taken the first ledger away, files of the script's own take its place.
    script = f"""cd "$ACL_GUARD_DIR"; while ls *.ledger >/dev/null 2>&1; do sleep 0.01; done
        head -c 320K /dev/zero >hog; touch 1 2 3 4 5 || :; leaker {BLOCKS}"""
    done = job(script, tmpfs(options))
    assert done.report["verdict"] == "incomplete"
    assert said in " ".join(done.stderr.split())


def test_a_folder_that_is_read_only_for_a_while(job, tmpfs):
    folder = tmpfs("size=8m")
    script = f"mount --bind -o ro {folder} {folder}; leaker {BLOCKS}"
    done = job(f"unshare --mount sh -ec '{script}'", folder)
    assert done.report["verdict"] == "incomplete"


def test_run_refuses_a_folder_that_is_read_only_from_the_start(tmp_path, tmpfs):
    done = tracked(tmp_path, "echo", "started", ACL_GUARD_DIR=tmpfs("ro"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "Read-only file system" in done.stderr


def test_a_child_that_starts_untracked_while_the_folder_is_full(job, tmpfs, build):
    folder = tmpfs("size=512k")
    fill = f"cat /dev/zero >{folder}/hog 2>/dev/null || :"
    done = job(f"{fill}; env -i {build('leaker.c')} 1", folder)
    assert done.report["verdict"] == "incomplete"


@pytest.mark.parametrize(
    "script",
    [
        'leaker 0; rm -r "$ACL_GUARD_DIR"',  # With a leak, `run` might read it first.
        "leaker 1 ledger-deleted",
        "leaker 1 no-descriptors",
        pytest.param("leaker 1 another-user", marks=needs_root),
        pytest.param(f"leaker {BLOCKS} another-user-later", marks=needs_root),
        "ulimit -f 0; leaker 1",
        f"ulimit -f 512; leaker {BLOCKS}",
        'ulimit -f 0; env -i "$(command -v leaker)" 1',
    ],
)
def test_a_process_that_cannot_keep_its_ledger(job, script):
    assert job(script).report["verdict"] == "incomplete"


@pytest.mark.parametrize(
    "script",
    [
        "leaker 1 no-environment",
        'rm -r "$ACL_GUARD_DIR"; leaker 1',
        f"ulimit -v 400000; leaker {BLOCKS}",
    ],
)
def test_the_leak_is_still_found(job, script):
    assert job(script).report["verdict"] == "leaks"


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from-then-on"])
def test_each_request_of_the_core_failing_in_turn(job, build, lasting):
    preload = f"LD_PRELOAD={build('starve.c', shared=True)}:{core_library()}"
    failed = set()
    for first in itertools.count():
        numbers = f"FAIL_FIRST={first} FAIL_LAST={10**6 if lasting else first}"
        done = job(f"{numbers} {preload} leaker 1100")
        assert done.report["verdict"] in ("leaks", "incomplete"), done.stdout
        if done.stdout == "done\n":
            break
        failed |= set(done.stdout.split())
    assert failed >= {"calloc", "mmap", "open", "posix_fallocate"}


def test_each_request_failing_in_turn_under_guards(build, tmp_path):
    program = write(tmp_path, GATED.format(mishap="").replace("5000", "1100"))
    for first in itertools.count():
        settings = {"FAIL_FIRST": first, "FAIL_LAST": first}
        done = execute(
            sys.executable, program, LD_PRELOAD=build("starve.c", shared=True), **settings
        )
        if done.returncode:
            ours = f"{AclGuardError.__module__}."
            assert done.stderr.splitlines()[-1].startswith(ours), done.stderr
        else:
            assert "(1, " in done.stdout, done.stderr
        if "failed" not in done.stdout:
            break
    assert first > 8


@pytest.mark.parametrize(
    "mishap",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))",
        "resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))",
        "ag.snapshot(); __import__('shutil').rmtree(os.environ['ACL_GUARD_DIR'])",
        "os.environ['ACL_GUARD_DIR'] = '/proc/nothing'",
    ],
)
def test_guards_and_gates_need_no_file(tmp_path, mishap):
    program = write(tmp_path, GATED.format(mishap=mishap))
    done = execute(sys.executable, "-B", program, ACL_GUARD_DIR=tmp_path / "ledgers")
    assert done.returncode == 0, done.stderr
    assert done.stdout in ("(1, '<listcomp>')\n", "(1, '<module>')\n")
