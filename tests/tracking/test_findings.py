import inspect
import re
import runpy
import sys
from pathlib import Path

import acl
import libraries
import pytest
from commands import refusal_of
from programs import compile_c, fake_runtime, tracked, write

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
    return libraries.simulator(LAYOUTS[layout])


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
        PYTHONPATH=Path(acl.__file__).parents[1],
    )
    killed = [p["rank"] for p in done.report["processes"] if p["state"] == "killed"]
    assert killed == list(range(len(MISTAKES)))
    return done


def test_every_code_of_the_core_has_a_program(tmp_path):
    # A suppression of an unknown kind is answered with the kinds, and then the codes.
    path = write(tmp_path, '[[suppress]]\nkind = "?"\nreason = "none"', "suppressions.toml")
    refusal = refusal_of("report", tmp_path, "--suppressions", path)
    codes = re.findall(r"[\w-]+", refusal.partition("torch_memory, ")[2])
    assert [code_of(mistake) for mistake in MISTAKES] == codes[: len(MISTAKES)]
    assert codes[len(MISTAKES)] == "freed-while-queued"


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
    assert "was given an address inside a block from aclrtMalloc." in wrong.stderr
    assert "rt.free(memory)  # released" in wrong.stderr


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_correct_twins_are_silent(tmp_path, layout):
    done = tracked(tmp_path, sys.executable, PROGRAM, "right", ACL_GUARD_RUNTIME=simulator(layout))
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr
    assert [p["rank"] for p in done.report["processes"]] == list(range(len(MISTAKES)))


def test_a_handle_released_too_late_is_not_also_a_leak(tmp_path):
    source = """
        from acl import rt
        rt.set_device(0)
        events = [rt.create_event()[0] for _ in range(2)]
        blocks = [rt.malloc(64, 0)[0] for _ in range(2)]
        rt.reset_device(0)
        [rt.destroy_event(event) for event in events]
        rt.free(blocks[0])
    """
    done = tracked(tmp_path, sys.executable, write(tmp_path, source))
    assert [f["code"] for f in done.report["findings"]] == ["release-after-reset"] * 2
    assert [leak["kind"] for leak in done.report["leaks"]] == ["device_memory"]
    assert "was given an event handle" in done.stderr


def test_two_mistakes_in_one_native_function_each_name_their_thread(tmp_path):
    source = """
        #include <pthread.h>
        #include <sys/prctl.h>
        int aclrtSetDevice(int), aclrtSynchronizeDevice(void), aclrtCreateStream(void **);
        void *work(void *name) {
            if (name) prctl(PR_SET_NAME, name);
            if (name) aclrtSynchronizeDevice();
            else aclrtCreateStream(&name);
        }
        int main(void) {
            pthread_t thread;
            aclrtSetDevice(0);
            pthread_create(&thread, 0, work, "decoder"), pthread_join(thread, 0);
            pthread_create(&thread, 0, work, 0), pthread_join(thread, 0);
        }
    """
    done = tracked(tmp_path, compile_c(write(tmp_path, source, "threads.c"), "-pthread"))
    threads = [re.sub(r"\d+", "N", finding["thread"]) for finding in done.report["findings"]]
    assert threads == ["thread N (decoder)", "thread N"]
    assert "aclrtCreateStream was called on" in done.stderr


def test_a_context_destroyed_twice_was_released_and_its_stream_was_reset(tmp_path):
    source = """
        from acl import rt
        context, stream = rt.create_context(0)[0], rt.create_stream()[0]
        rt.destroy_context(context)
        rt.destroy_stream(stream)
        rt.destroy_context(context)
    """
    findings = tracked(tmp_path, sys.executable, write(tmp_path, source)).report["findings"]
    endings = {finding["code"]: list(finding["sites"])[-1] for finding in findings}
    assert endings == {"release-after-reset": "reset", "double-release": "released"}
