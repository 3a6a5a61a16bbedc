"""Children that outlive the command, or start out of its sight, and those that do neither."""

import os
import shlex
import sys

import pytest
from programs import compile_c, tracked, write

USER = """
    int main(int count, char **words) {
        void *memory;
        aclrtSetDevice(0);
        if (count > 1)
            aclrtMalloc(&memory, 64L, 0);
        return aclrtResetDevice(0);
    }
"""
LAUNCHER = """
    int main(int count, char **words) {
        return execve(words[1], words + 1, (char *[]){0});
    }
"""
# Whatever its process is called and has mapped, this ends only after `run` has.
OUTLIVE = "import os, select; select.select([os.pidfd_open(int(os.environ['RUN']))], [], [])"
PYTHON = shlex.quote(sys.executable)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    compile_c(write(folder, USER, "user.c"))
    compile_c(write(folder, LAUNCHER, "launcher.c"), "-static", link=False)
    write(folder, f"#!{folder}/launcher /bin/true\n", "script").chmod(0o755)
    return folder


@pytest.fixture
def job(tmp_path, programs):
    """Run a shell script after a program that makes the job clean."""

    def run(script):
        path = f"{programs}:{os.environ['PATH']}"
        return tracked(tmp_path, "sh", "-c", f"export RUN=$PPID; user; {script}", PATH=path)

    return run


def python(source):
    return f"{PYTHON} -c {shlex.quote(source)}"


def only_gap(done):
    assert (done.returncode, done.report["verdict"]) == (3, "incomplete"), done.stderr
    (gap,) = done.report["gaps"]
    return gap


def test_a_child_that_has_yet_to_use_acl_is_named(job):
    assert "is still running" in only_gap(job(f"{python(OUTLIVE)} &"))


def test_so_is_one_that_has_overwritten_its_variables_with_a_title(job):
    source = f"""if True:
        import ctypes, os
        start, end = map(int, open("/proc/self/stat").read().split()[49:51])
        ctypes.memset(start, 0, end - start)
        open("/proc/self/comm", "w").write("engine")
        if not os.fork():
            {OUTLIVE}
    """
    assert only_gap(job(python(source))).startswith("engine (pid ")


def test_a_child_that_leaks_just_after_the_command_is_never_clean(job):
    report = job("user leak &").report
    assert report["leaks"] or "is still running" in report["gaps"][0]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ("launcher /bin/true", "launcher"),
        ("script", "script"),
        ("nice launcher /bin/true", "launcher"),
        (
            python("import os; os.posix_spawnp('launcher', ['a', 'b'], os.environ); os.wait()"),
            "launcher",
        ),
        (
            python(
                "import os, shutil; file = os.open(shutil.which('launcher'), os.O_RDONLY);"
                "os.execve(file, ['launcher', '/bin/true'], os.environ)"
            ),
            "launcher",
        ),
    ],
    ids=["shell", "interpreter", "execvp", "posix_spawnp", "fexecve"],
)
def test_a_static_program_is_named(job, programs, start, name):
    assert only_gap(job(start)).startswith(f"{programs}/{name} is linked statically")


def test_so_is_a_static_command(tmp_path, programs):
    gaps = tracked(tmp_path, programs / "launcher", "/bin/true").report["gaps"]
    assert any("launcher is linked statically" in gap for gap in gaps)


def test_no_number_of_tools_hides_another_program_or_takes_room(job):
    source = """if True:
        import os, subprocess
        roll = "{ACL_GUARD_DIR}/{ACL_GUARD_JOB}.job".format_map(os.environ)
        size = os.path.getsize(roll)
        for count in range(400):
            subprocess.run(["/bin/" + "./" * (1500 + count) + "true"], env={})
        subprocess.run(["/usr/bin/nice", "true"], env={})
        assert os.path.getsize(roll) == size
    """
    assert only_gap(job(python(source))).startswith("/usr/bin/nice was started without")


def test_more_programs_than_can_be_named_are_said_to_be_so(job):
    source = """if True:
        import os, subprocess
        for count in range(300):
            os.symlink("/bin/sh", f"worker{count}")
            subprocess.run([f"./worker{count}", "-c", ""], env={})
    """
    gaps = job(python(source)).report["gaps"]
    assert gaps[0].startswith("./worker0 was started without")
    assert "than there is room to name" in gaps[-1]


def test_ordinary_helpers_raise_no_alarm(job, tmp_path):
    source = """
        import ctypes.util, multiprocessing, subprocess

        if __name__ == "__main__":
            ctypes.util.find_library("m")
            subprocess.Popen(["sh", "-c", "read line"], stdin=subprocess.PIPE).kill()
            for method in ("spawn", "forkserver"):
                context = multiprocessing.get_context(method)
                lock, worker = context.Lock(), context.Process(target=int)
                worker.start()
                worker.join()
    """
    done = job(
        "ldd /bin/true; nice no-such-program; tail --pid=$RUN -s 0.05 -f /dev/null >log 2>&1 & "
        f"{PYTHON} {write(tmp_path, source)}"
    )
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


def test_filters_and_compilers_need_no_environment(job):
    names = "sort sed sha256sum tar gcc-12 clang++-17 aarch64-linux-gnu-g++ x86_64-pc-linux-gnu-ld"
    done = job(f"for name in {names}; do cp /bin/true $name; env -i $PWD/$name; done")
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


@pytest.mark.parametrize(
    "start",
    [
        "env -i own/true leak",
        "env -i /bin/true; env -i $PWD/own/true leak",
        "cd own; env -i ./true leak",
    ],
    ids=["alone", "after-the-tool", "from-another-folder"],
)
def test_a_program_with_the_name_of_a_tool_is_no_tool(job, programs, start):
    done = job(f"mkdir own; cp {programs}/user own/true; {start}; true")
    assert "/true was started without" in only_gap(done)


def test_nor_is_a_script_that_outlives_the_command(job, tmp_path):
    write(tmp_path, f"#!{sys.executable}\n{OUTLIVE}\n", "logger").chmod(0o755)
    assert only_gap(job(f"{tmp_path}/logger &")).startswith("logger (pid ")
