"""`acl-guard run` on programs that know nothing of acl_guard."""

import json
import shlex
import sys

import pytest
from programs import ACL_GUARD, SUPPORT, compile_c, execute, line_of, tracked, write

CTYPES = """
    import ctypes, multiprocessing, sys

    def work(fixed):
        acl, memory = ctypes.CDLL("{library}"), ctypes.c_void_p()
        acl.aclInit(None)
        acl.aclrtSetDevice(0)
        for _ in range(3):
            acl.aclrtMalloc(ctypes.byref(memory), ctypes.c_size_t(4096), 0)  # the leak
            if fixed:
                acl.aclrtFree(memory)
        acl.aclrtResetDevice(0)
        acl.aclFinalize()

    if __name__ == "__main__":
        how, fixed = sys.argv[1], sys.argv[2] == "fixed"
        if how == "here":
            work(fixed)
        else:
            child = multiprocessing.get_context(how).Process(target=work, args=(fixed,))
            child.start()
            child.join()
"""

C_PROGRAM = """
    #include <stddef.h>
    int aclrtSetDevice(int), aclrtMalloc(void **, size_t, int), aclrtFree(void *);

    __attribute__((noinline)) void *load_weights(void) {
        void *memory;
        aclrtMalloc(&memory, 4096, 0); /* the leak */
        return memory;
    }

    int main(int count, char **words) {
        aclrtSetDevice(0);
        void *weights = load_weights(); /* its caller */
        return count > 1 ? aclrtFree(weights) : 0;
    }
"""


def command(how, program, version):
    if how == "shell":
        return ["sh", "-c", f"{shlex.join([sys.executable, str(program)])} here {version}; true"]
    return [sys.executable, program, how, version]


@pytest.mark.parametrize("how", ["here", "shell", "fork", "spawn"])
def test_a_python_leak_is_named_at_its_line_and_the_fix_is_clean(tmp_path, how):
    program = write(tmp_path, CTYPES.format(library="libascendcl.so"))
    done = tracked(tmp_path, *command(how, program, "leaky"))
    (leak,) = done.report["leaks"]
    line = line_of(program, "# the leak")
    assert (done.returncode, done.report["verdict"]) == (1, "leaks")
    assert (leak["kind"], leak["count"], leak["bytes"]) == ("device_memory", 3, 3 * 4096)
    assert leak["stack"][0] == {"file": str(program), "line": line, "function": "work"}
    assert leak["reclaimed"]
    assert done.stderr.startswith("acl-guard: leaks: 3 handles (12.0 KiB) leaked at 1 call site")
    assert f"at program.py:{line} in work()\n        acl.aclrtMalloc(ctypes" in done.stderr

    done = tracked(tmp_path, *command(how, program, "fixed"))
    assert (done.returncode, done.report["verdict"], done.report["notes"]) == (0, "clean", [])


def test_the_newer_name_of_the_library_is_simulated_too(tmp_path):
    program = write(tmp_path, CTYPES.format(library="libacl_rt.so"))
    assert tracked(tmp_path, *command("here", program, "leaky")).report["verdict"] == "leaks"


@pytest.mark.parametrize("flags", ["-g", "-g -O2 -fno-plt -Wl,-z,now", "-g -no-pie", "-g -pg"])
def test_a_c_leak_has_its_function_file_and_line(tmp_path, flags):
    source = write(tmp_path, C_PROGRAM, "program.c")
    program = compile_c(source, *flags.split())
    done = tracked(tmp_path, program)
    (leak,) = done.report["leaks"]
    line = line_of(source, "the leak")
    assert leak["stack"] == [
        {"file": str(source), "line": line, "function": "load_weights", "library": str(program)}
    ]
    assert f"at program.c:{line} in load_weights()" in done.stderr
    assert done.report["notes"] == [f"pid {leak['pid']}: device 0 was set and never reset."]
    assert tracked(tmp_path, program, "fixed").returncode == 0


@pytest.mark.parametrize(
    ("flag", "site"), [("-O1", "program in load_weights()"), ("-s", "program+0x")]
)
def test_without_debug_information_the_report_says_what_it_can(tmp_path, flag, site):
    done = tracked(tmp_path, compile_c(write(tmp_path, C_PROGRAM, "program.c"), flag))
    assert done.returncode == 1
    assert f"at {site}" in done.stderr


def test_native_keeps_the_callers(tmp_path):
    source = write(tmp_path, C_PROGRAM, "program.c")
    done = tracked(tmp_path, compile_c(source, "-g"), options=("--sim", "--native"))
    assert f"called from program.c:{line_of(source, 'its caller')} in main()" in done.stderr


def test_a_leak_in_an_extension_shows_the_python_that_called_it(tmp_path):
    compile_c(write(tmp_path, C_PROGRAM, "model.c"), "-g", "-shared")
    program = write(tmp_path, "import ctypes\nctypes.CDLL('./model.so').main(1, None)")
    (leak,) = tracked(tmp_path, sys.executable, program).report["leaks"]
    assert [frame["function"] for frame in leak["stack"]] == ["load_weights", "<module>"]


def test_exit_handlers_may_release_and_the_environment_may_change(tmp_path):
    source = """
        import atexit, os
        from acl import rt
        os.environ.clear()
        rt.set_device(0)
        atexit.register(rt.free, rt.malloc(64, 0)[0])
        rt.create_stream()
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source))
    assert [leak["kind"] for leak in done.report["leaks"]] == ["stream"]


def test_a_program_that_never_calls_acl_is_incomplete(tmp_path):
    done = tracked(tmp_path, sys.executable, "-c", "import ctypes; ctypes.CDLL('libascendcl.so')")
    assert (done.returncode, done.report["verdict"]) == (3, "incomplete")
    assert "No ACL call was seen" in done.stderr


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_the_programs_own_failure_comes_first(tmp_path, script, status):
    program = compile_c(write(tmp_path, C_PROGRAM, "program.c"))
    done = tracked(tmp_path, "sh", "-c", f"{program}; {script}")
    assert (done.returncode, done.report["verdict"]) == (status, "leaks")
    assert f"failed, with status {status}" in done.stderr


def test_streams_and_arguments_are_left_alone(tmp_path):
    inner = shlex.join([*ACL_GUARD, "run", "--", "sh", "-c", 'cat; echo "$@" >&3', "-", "--json"])
    done = execute("sh", "-c", f"printf 'in' | {inner} 3>extra 2>&-", cwd=tmp_path)
    assert (done.stdout, (tmp_path / "extra").read_text()) == ("in", "--json\n")


def test_the_simulators_own_report_is_the_programs(tmp_path):
    program = compile_c(write(tmp_path, C_PROGRAM, "program.c"))
    done = tracked(tmp_path, program, ACL_GUARD_SIM="report=counts.json,chip=310P")
    counts = json.loads((tmp_path / "counts.json").read_text())["calls"]
    assert counts["aclrtMalloc"] == done.report["calls"]["aclrtMalloc"] == 1


def test_what_every_rank_does_is_told_once(tmp_path):
    program = compile_c(write(tmp_path, C_PROGRAM.replace("(weights)", "(&count)"), "program.c"))
    done = tracked(tmp_path, "sh", "-c", f"for r in 0 1 2; do RANK=$r {program} free; done; true")
    assert [finding["rank"] for finding in done.report["findings"]] == [0, 1, 2]
    assert (done.stderr.count("misused at"), done.stderr.count("also in ranks 1-2")) == (1, 2)


def test_nothing_is_left_in_the_ledger_folder(tmp_path):
    program = compile_c(write(tmp_path, C_PROGRAM, "program.c"))
    assert tracked(tmp_path, program, ACL_GUARD_DIR=tmp_path / "ledgers").returncode == 1
    assert list(tmp_path.glob("ledgers/*")) == []


@pytest.mark.parametrize(
    ("words", "variables", "complaint"),
    [
        ("--sim", {}, "No command was given"),
        ("-- no-such-program", {}, "Cannot start 'no-such-program': No such file"),
        ("--every 1 -- touch ran", {}, "Add --record DIR"),
        ("--stall 0 -- touch ran", {}, "must be more than 0"),
        ("--json missing/report.json -- touch ran", {}, "missing/report.json"),
        ("--record /dev/null/x -- touch ran", {}, "Cannot record in the folder"),
        ("--suppressions missing.toml -- touch ran", {}, "Cannot read suppressions"),
        ("--sim -- touch ran", {"ACL_GUARD_SIM": "chip=z80"}, "z80"),
        ("-- touch ran", {"ACL_GUARD_RUNTIME": "/no/libascendcl.so"}, "/no/libascendcl.so"),
        ("-- touch ran", {"ACL_GUARD_DIR": "/dev/null"}, "Set ACL_GUARD_DIR"),
    ],
)
def test_bad_usage_is_refused_before_the_program_starts(tmp_path, words, variables, complaint):
    done = execute(*ACL_GUARD, "run", *words.split(), cwd=tmp_path, **variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_recording_adds_growth_to_the_report(tmp_path):
    source = """
        from acl import rt
        from recordings import wait_for_a_sample
        rt.set_device(0)
        cache = []
        for _ in range(60):
            cache.append(rt.malloc(1 << 20, 0)[0])  # grows
            wait_for_a_sample("record")
        for memory in cache:
            rt.free(memory)
    """
    program = write(tmp_path, source)
    options = ("--sim", "--record", "record", "--every", "0.03")
    done = tracked(tmp_path, sys.executable, program, options=options, PYTHONPATH=SUPPORT)
    assert (done.returncode, done.report["verdict"]) == (1, "growth"), done.stderr
    assert done.report["growth"][0]["stack"][0]["line"] == line_of(program, "# grows")
    assert "Device memory grows by" in done.stderr


def test_a_recording_too_short_for_growth_is_only_a_note(tmp_path):
    program = compile_c(write(tmp_path, C_PROGRAM, "program.c"))
    done = tracked(tmp_path, program, "fixed", options=("--sim", "--record", "record"))
    assert (done.returncode, len(list(tmp_path.glob("record/*")))) == (0, 1)
    assert "Too few samples to judge growth" in done.stderr
