"""Plain `run` judges growth too, and no report calls a crashed or hanging program clean."""

import json
import signal
import sys

import pytest
from commands import command, json_of
from programs import ACL_GUARD, SUPPORT, line_of, python, tracked, write
from recordings import wait_for_a_sample
from soak_jobs import started
from waiting import wait_until

# Each sample opens the process's names, so the program can keep pace with the sampler.
SERVICE = """
    import ctypes, glob, os, signal, sys
    from acl import rt

    rt.set_device(0)
    libc, IN_OPEN = ctypes.CDLL(None), 0x20
    [names] = glob.glob(os.path.join(os.environ["ACL_GUARD_DIR"], f"*-{os.getpid()}-*.names"))
    libc.inotify_add_watch(opens := libc.inotify_init(), os.fsencode(names), IN_OPEN)
    held, host = [], rt.malloc_host(64)[0]
    for phase in sys.argv[1:]:
        for _ in range({"idle": 5, "end": 0}.get(phase, 18)):
            for _ in range(10):
                if phase in ("leak", "serve"):
                    rt.free(rt.malloc(64, 0)[0])
                if phase in ("leak", "load"):
                    held.append(rt.malloc(1 << 20, 0)[0])  # kept
                    rt.memcpy(held[-1], 64, host, 64, 1)
            os.read(opens, 4096)
    if "end" not in sys.argv:
        print(flush=True)
        signal.pause()
    rt.free_host(host)
    for memory in held:
        rt.free(memory)
"""


def terminated(tmp_path, *phases):
    """The report on a service that goes through these phases, and is then sent SIGTERM."""
    program, report = write(tmp_path, SERVICE), tmp_path / "report.json"
    words = [*ACL_GUARD, "run", "--sim", "--json", report, "--", sys.executable, program, *phases]
    with started(words) as job:
        assert job.stdout.readline(), job.stderr.read()
        job.send_signal(signal.SIGTERM)
        job.communicate()
    return json.loads(report.read_text())


def test_growth_needs_no_recording(tmp_path):
    program = write(tmp_path, SERVICE)
    done = tracked(tmp_path, sys.executable, program, "leak", "idle", "end")
    assert (done.returncode, done.report["verdict"]) == (1, "growth"), done.stderr
    assert f"program.py:{line_of(program, '# kept')}" in done.stderr


def test_a_service_that_is_terminated_is_judged_too(tmp_path):
    report = terminated(tmp_path, "leak", "idle")
    assert (report["verdict"], report["growth"][0]["kind"]) == ("growth", "device_memory")


def test_a_load_with_no_work_after_it_is_only_a_note(tmp_path):
    report = terminated(tmp_path, "load", "idle")
    assert report["growth"] == [gap for gap in report["gaps"] if "recurring" in gap] == []
    assert any("no recurring work" in note for note in report["notes"])


def test_a_load_and_then_work_is_clean(tmp_path):
    done = tracked(tmp_path, sys.executable, write(tmp_path, SERVICE), "load", "serve", "end")
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr
    assert "recurring" not in done.stderr


def assert_not_clean(source, tmp_path, reason):
    report = json_of("report", source)
    assert report["verdict"] == "incomplete"
    assert any(reason in gap for gap in report["gaps"]), report["gaps"]
    done = command("report", source, "--html", tmp_path / "page.html")
    assert done.stdout.startswith("acl-guard: incomplete")
    assert '<span class="verdict incomplete">' in (tmp_path / "page.html").read_text()


WORK = """
    import acl_guard as ag
    from recordings import wait_for_a_sample

    def work():
        for _ in range(15):
            ag.DeviceBuffer(64).close()
            wait_for_a_sample("samples")
"""


def test_a_program_that_crashed_is_not_clean(tmp_path):
    program = write(tmp_path, WORK + "    with ag.Device(0):\n        work(), 1 / 0")
    options = ("--sim", "--record", "samples", "--every", "0.02")
    done = tracked(tmp_path, sys.executable, program, options=options, PYTHONPATH=SUPPORT)
    assert (done.returncode, done.report["verdict"]) == (1, "incomplete")
    assert "acl-guard: incomplete" in done.stderr
    assert_not_clean(tmp_path / "samples", tmp_path, "failed, with status 1")


@pytest.mark.parametrize(
    "use", ["with ag.Device(0), {}: work(), 1 / 0", "ag.Device(0); {}; work(), 1 / 0"]
)
def test_a_monitored_program_that_crashed_is_not_clean(tmp_path, use):
    source = WORK + "    " + use.format("ag.Monitor('samples/', every=0.02)")
    assert python(tmp_path, source, PYTHONPATH=SUPPORT).returncode == 1
    assert_not_clean(tmp_path / "samples", tmp_path, "ended with ZeroDivisionError")


def test_a_program_that_hangs_is_not_clean(tmp_path):
    hang = """
    with ag.Device(0), ag.Monitor("samples/", every=0.02), ag.Stream() as stream:
        work()
        with ag.sim.paused(stream), ag.DeviceBuffer(64) as memory:
            memory.fill(0, stream)
            print(flush=True)
            stream.synchronize()
    """
    program = write(tmp_path, f"    import os; os.chdir({str(tmp_path)!r})" + WORK + hang)
    with started([sys.executable, program], PYTHONPATH=str(SUPPORT)) as job:
        assert job.stdout.readline(), job.stderr.read()
        wait_for_a_sample(tmp_path / "samples")
        wait_until(lambda: json_of("report", tmp_path / "samples")["verdict"] != "clean")
        assert_not_clean(tmp_path / "samples", tmp_path, "has been in aclrtSynchronizeStream")
