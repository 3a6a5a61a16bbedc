"""Whatever may have been missed gives `incomplete`, in a job that is otherwise clean."""

import sys
import textwrap

import pytest
from programs import compile_c, fake_runtime, python, tracked, write

from acl_guard import sim

START = """
import ctypes, os, subprocess, sys
acl, memory = ctypes.CDLL("libascendcl.so"), ctypes.c_void_p()
acl.allocate_unseen.restype = ctypes.c_size_t
acl.aclrtSetDevice(0)
acl.aclrtMalloc(ctypes.byref(memory), 64, 0)
acl.aclrtFree(memory)
bare = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    fake_runtime(folder / "libascendcl.so")
    fake_runtime(folder / "copy/libascendcl.so")
    fake_runtime(folder / "libshim.so")
    fake_runtime(folder / "silent/libascendcl.so", "-nostartfiles")
    return folder


@pytest.fixture
def run(tmp_path, libraries):
    def run(source, runtime="libascendcl.so", **variables):
        program = write(tmp_path, START + textwrap.dedent(source))
        variables |= {"ACL_GUARD_RUNTIME": libraries / runtime}
        return tracked(tmp_path, sys.executable, program, libraries, options=(), **variables)

    return run


def assert_incomplete(done, reason):
    assert (done.returncode, done.report["verdict"]) == (3, "incomplete"), done.stderr
    assert any(reason in gap for gap in done.report["gaps"]), done.stderr


BLIND_SPOTS = {
    "second copy": (
        "ctypes.CDLL(sys.argv[1] + '/copy/libascendcl.so')",
        "copy/libascendcl.so also",
    ),
    "another shim": ("ctypes.CDLL('libshim.so')", "libshim.so also exports"),
    "dlmopen": (
        "ctypes.CDLL(None).dlmopen(ctypes.c_long(-1), b'libascendcl.so', os.RTLD_NOW)",
        "libascendcl.so also exports",
    ),
    "_exit": ("os._exit(0)", "without running its exit handlers"),
    "exec": ("os.execv('/bin/true', ['true'])", "without running its exit handlers"),
    "new function": ("acl.aclrtMallocOfTheFuture(ctypes.byref(memory))", "aclrtMallocOfTheFuture"),
    "unseen handle": ("acl.aclrtFree(ctypes.c_void_p(acl.allocate_unseen()))", "was not seen"),
    "no preload": ("subprocess.run([sys.executable, '-Sc', ''], env=bare)", "was started without"),
    "env -i": ("os.system('env -i nice true')", "nice was started without"),
    "other folder": ("os.system('ACL_GUARD_DIR=. nice true')", "nice was started without"),
    "execle": (
        "os.fork() or ctypes.CDLL(None).execle(b'/bin/sh', b'sh', b'-c', b':', None, None)\n"
        "os.wait()",
        "/bin/sh was started without",
    ),
    "ledgers deleted": (
        "import shutil; shutil.rmtree(os.environ['ACL_GUARD_DIR'])",
        "was emptied",
    ),
}


@pytest.mark.parametrize("name", BLIND_SPOTS)
def test_a_blind_spot_is_reported(run, tmp_path, name):
    source, reason = BLIND_SPOTS[name]
    assert_incomplete(run(source, ACL_GUARD_DIR=tmp_path / "ledgers"), reason)


def test_the_job_is_clean_without_them(run):
    source = """
        import ctypes.util
        ctypes.util.find_library("m")  # Starts ldconfig with a bare environment.
        ctypes.CDLL(None).dlmopen(ctypes.c_long(-1), b"libm.so.6", os.RTLD_NOW)
        subprocess.run(["sleep", "0"], env=bare)
        subprocess.run([sys.executable, "-Sc", ""])
        os.fork() or ctypes.CDLL(None).execlp(b"sh", b"sh", b"-c", b"echo $0", b"word", None)
        os.wait()
    """
    done = run(source)
    assert (done.report["verdict"], done.stdout) == ("clean", "word\n"), done.stderr


@pytest.mark.parametrize(
    ("source", "reason"),
    [("", "also exports ACL functions"), ("import _decimal", "before acl_guard attached")],
)
def test_a_runtime_that_does_not_announce_itself(run, source, reason):
    source += "\nacl['aclrtSetDevice'](0)"
    assert_incomplete(run(source, "silent/libascendcl.so"), reason)


def test_a_link_time_stub_on_which_every_call_fails(run, libraries):
    fake_runtime(libraries / "stub/libascendcl.so", "-DSTATUS=100039")
    assert_incomplete(run("", "stub/libascendcl.so"), "No ACL call succeeded")


def test_tracking_only_guards(run):
    done = run("import acl_guard; acl_guard.Device(0).close()", ACL_GUARD_INTERPOSE=0)
    assert_incomplete(done, "only guards were tracked")


def test_a_kernel_that_refuses_to_unprotect_pages(run, tmp_path):
    source = "int mprotect(void *start, unsigned long size, int how) { return -1; }"
    refusal = compile_c(write(tmp_path, source, "refuse.c"), "-shared", link=False)
    assert_incomplete(run("", LD_PRELOAD=refusal), "cannot be followed")


def test_a_ledger_that_cannot_grow(run):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        blocks = [ctypes.c_void_p() for _ in range(5000)]
        [acl.aclrtMalloc(ctypes.byref(block), 64, 0) for block in blocks]
        [acl.aclrtFree(block) for block in blocks]
    """
    assert_incomplete(run(source), "could not grow")


@pytest.mark.parametrize(("method", "frees"), [("fork", True), ("spawn", True), ("fork", False)])
def test_a_pool_that_kills_its_worker_hides_only_what_was_open(tmp_path, method, frees):
    source = f"""
        import multiprocessing, os, signal
        from acl import rt

        def work():
            rt.set_device(0)
            memory, _ = rt.malloc(64, 0)
            {frees} and rt.free(memory)

        def linger():  # So that it cannot leave by itself first.
            open("lingering", "w").close()
            signal.pause()

        if __name__ == "__main__":
            os.mkfifo("lingering")
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                pool.apply(work)
                pool.apply_async(linger)
                open("lingering").close()
    """
    report = tracked(tmp_path, sys.executable, write(tmp_path, source)).report
    assert [process["state"] for process in report["processes"]] == ["killed"]
    assert report["verdict"] == ("clean" if frees else "incomplete")


def test_a_child_that_outlives_the_command(tmp_path):
    source = """
        import os, select
        from acl import rt
        run, (ready, say) = os.pidfd_open(os.getppid()), os.pipe()
        if os.fork():
            os.read(ready, 1)
        else:
            rt.set_device(0)
            os.write(say, b"!")
            select.select([run], [], [])
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source))
    assert_incomplete(done, "is still running")


def test_a_late_attach_sees_later_calls_and_says_that_it_was_late(tmp_path):
    extension = """
        #include <dlfcn.h>
        int aclrtCreateStream(void **);
        static int (*create_event)(void **);
        void look_up(void) { create_event = dlsym(RTLD_DEFAULT, "aclrtCreateEvent"); }
        void leak(void) { void *handle; aclrtCreateStream(&handle); create_event(&handle); }
    """
    compile_c(write(tmp_path, extension, "extension.c"), "-shared", "-Wl,-z,now")
    source = f"""
        import ctypes, warnings
        acl, older = ctypes.CDLL("{sim.library_path()}"), ctypes.c_void_p()
        extension = ctypes.CDLL("./extension.so")
        extension.look_up()
        acl.aclrtSetDevice(0)
        acl.aclrtMalloc(ctypes.byref(older), 64, 0)
        extension.leak()

        import acl_guard as ag
        warnings.simplefilter("always")
        try:
            with ag.no_leaks():
                acl.aclrtFree(older)
                acl.aclrtMalloc(ctypes.byref(ctypes.c_void_p()), 64, 0)
                extension.leak()
        except ag.LeakError as error:
            print(sorted(leak.kind for leak in error.leaks), error.findings)
        try:
            with ag.no_leaks(strict=True):
                acl.aclrtSynchronizeDevice()
        except ag.LeakError as error:
            print(str(error).split(":")[0])
    """
    done = python(tmp_path, source)
    assert done.stdout == "['device_memory', 'event', 'stream'] []\nincomplete\n", done.stderr
    assert done.stderr.count("RuntimeWarning: acl_guard: ACL was loaded before") == 1
