"""Programs that really hang on the simulator, explained from outside."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import live_pids, output_of, snapshot_of
from programs import SUPPORT
from recordings import wait_for_a_sample
from waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples" / "hangs"
HANGS = {
    "missing_record.py": ("event-wait-hang", ["synchronize_stream(compute)", "(compute, copied)"]),
    "early_reset.py": (
        "event-wait-hang",
        ["synchronize_stream(second)", "wait_event(second", "record_event", "reset_event"],
    ),
    "stream_cycle.py": (
        "deadlock",
        [
            "synchronize",
            "(compute, filled)",
            "(filled, copy)",
            "(copy, drained)",
            "(drained, compute)",
        ],
    ),
}
SET_UP = """
import acl, ctypes, os, signal
from acl_guard import sim
acl.init()
acl.rt.set_device(0)
stream, _ = acl.rt.create_stream()
event, _ = acl.rt.create_event_with_flag(1)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a Python script under `acl-guard run --sim`. Its stderr goes to `stderr`."""
    ledgers = tmp_path / "ledgers"
    ledgers.mkdir(mode=0o700)
    monkeypatch.setenv("ACL_GUARD_DIR", str(ledgers))
    started = []

    def run(script, *options, **environment):
        if isinstance(script, str):
            (tmp_path / "program.py").write_text(script)
            script = tmp_path / "program.py"
        command = [sys.executable, "-m", "acl_guard", "run", "--sim", *map(str, options), "--"]
        with (tmp_path / "stderr").open("w") as stderr:
            started.append(
                subprocess.Popen(
                    [*command, sys.executable, script],
                    stderr=stderr,
                    env=os.environ | environment,
                    start_new_session=True,
                )
            )
        return started[-1]

    yield run
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def pids_that_reached(function, count=1):
    """Wait until this many processes have made `function` their latest call, and stay there."""

    def reached():
        pids = [
            snapshot.process.pid
            for snapshot in map(snapshot_of, live_pids())
            for call in snapshot.calls
            if function in call.function and snapshot.time - call.started > 1
        ]
        return len(pids) >= count and pids

    return wait_until(reached)


def quoted_source(report):
    return [Path(e["file"]).read_text().splitlines()[e["line"] - 1] for e in report["evidence"]]


@pytest.mark.parametrize("example", HANGS)
def test_a_hang_is_explained_from_its_pid_its_recording_and_by_run(
    start, doctor, tmp_path, example
):
    cause, lines = HANGS[example]
    run = start(EXAMPLES / example, "--stall", 0.4, "--record", tmp_path / "record", "--every", 0.1)
    # A slow start is a stall too, so only this cause shows that the hang has begun.
    wait_until(lambda: f"Cause: {cause}" in (tmp_path / "stderr").read_text())
    (pid,) = pids_that_reached("Synchronize")
    live = doctor(pid)
    output_of("dump", pid, "-o", tmp_path / "dump")
    for _ in range(3):  # `run` looks for stalls as often as it samples, and must not repeat itself.
        wait_for_a_sample(tmp_path / "record")
    os.kill(pid, signal.SIGKILL)
    run.wait()

    for report in (live, doctor(tmp_path / "dump"), doctor(tmp_path / "record"), doctor(pid)):
        assert (report["cause"], report["process"]["pid"], report["exit"]) == (cause, pid, 1)
        assert all(part in line for part, line in zip(lines, quoted_source(report), strict=True))
    assert (tmp_path / "stderr").read_text().count(f"Cause: {cause}") == 1


def test_an_await_on_a_stranded_stream_is_explained_by_run(start, tmp_path):
    start(
        f"""{SET_UP}
import acl_guard, asyncio
acl.rt.stream_wait_event(stream, event)
asyncio.run(acl_guard.Stream.from_handle(stream).done())
""",
        "--stall",
        0.2,
    )
    wait_until(lambda: "Cause: event-wait-hang" in (tmp_path / "stderr").read_text())


def test_a_hang_that_holds_the_gil_is_explained(start, doctor):
    start(f"""{SET_UP}
acl.rt.stream_wait_event(stream, event)
ctypes.PyDLL(sim.library_path()).aclrtSynchronizeStream(ctypes.c_void_p(stream))
""")
    report = doctor(*pids_that_reached("Synchronize"))
    assert (report["cause"], report["certainty"]) == ("event-wait-hang", "known")
    assert "PyDLL" in quoted_source(report)[0]


def test_a_script_that_sleeps_is_at_fault_itself(start, doctor):
    start(f"{SET_UP}signal.pause()")
    report = doctor(*pids_that_reached("CreateEvent"))
    assert "the script is at fault" in report["summary"]
    assert "create_event_with_flag" in quoted_source(report)[0]


def test_a_busy_program_has_no_finding(start, doctor, monkeypatch):
    start(f"{SET_UP}while True:\n    acl.rt.synchronize_stream(stream)")
    (pid,) = wait_until(live_pids)

    def call_after(moment):
        calls = (call for call in snapshot_of(pid).calls if "Synchronize" in call.function)
        return next((call.started for call in calls if call.started > moment), None)

    def sleep(seconds):
        nonlocal now
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", real_sleep)
            now = wait_until(lambda: call_after(now + seconds))

    # The doctor's clock moves with the program's calls, so a starved program does not look hung.
    now, real_sleep = wait_until(lambda: call_after(0)), time.sleep
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now)
        patch.setattr(time, "sleep", sleep)
        report = doctor(pid)
    assert (report["cause"], report["exit"]) == ("none", 0)


def test_the_rank_that_stopped_first_is_named_from_the_launchers_pid(start, doctor):
    run = start(f"""
import os, subprocess, sys
if "RANK" not in os.environ:
    command = [sys.executable, __file__]
    ranks = [subprocess.Popen(command, env=os.environ | {{"RANK": rank}}) for rank in "012"]
    sys.exit(max(rank.wait() for rank in ranks))
{SET_UP}
if os.environ["RANK"] == "1":
    signal.pause()
with sim.paused(stream):  # Stands in for a collective that rank 1 never joins.
    acl.rt.record_event(event, stream)
    acl.rt.synchronize_stream(stream)
""")
    pids_that_reached("Synchronize", 2)
    pids_that_reached("CreateEvent")
    report = doctor(run.pid)
    assert (report["cause"], report["process"]["rank"]) == ("peer-rank-stuck", 1)
    assert sorted(process["rank"] for process in report["affected"]) == [0, 2]


def test_the_simulators_plog_and_a_recording_agree_on_a_shortage(start, doctor, tmp_path):
    script = f"{SET_UP}while not acl.rt.create_stream()[1]:\n    pass"
    settings = {"ACL_GUARD_SIM": "streams=8", "ASCEND_PROCESS_LOG_PATH": str(tmp_path / "log")}
    start(script, "--record", tmp_path / "record", **settings).wait()
    assert doctor(tmp_path / "log")["cause"] == "streams-exhausted"
    report = doctor(tmp_path / "record")
    assert report["cause"] == "streams-exhausted"
    assert "while not" in quoted_source(report)[0]


def test_a_start_that_fails_just_after_a_kill_is_a_restart_too_soon(start, doctor, tmp_path):
    job = tmp_path / "job"
    settings = {
        "ACL_GUARD_SIM": f"streams=8,reclaim=3600,card={tmp_path / 'card'}",
        "ASCEND_PROCESS_LOG_PATH": str(job / "log"),
    }
    hoarder = f"{SET_UP}for _ in range(8):\n    acl.rt.create_stream()\nos.kill(os.getpid(), 9)"
    start(hoarder, "--record", job, **settings | {"ASCEND_PROCESS_LOG_PATH": str(tmp_path)}).wait()
    successor = "import acl\nacl.rt.set_device(0)\nacl.rt.create_stream()"
    start(successor, "--record", job, **settings).wait()
    report = doctor(job)
    assert (report["cause"], report["findings"]) == ("restart-too-soon", [])


@pytest.mark.parametrize(
    ("sequel", "recovered", "cause"),
    [
        ("acl.rt.free(acl.rt.malloc(64, 0)[0])", True, "none"),
        (
            "acl.rt.malloc_host(64)\nacl.rt.synchronize_stream(stream)",
            False,
            "device-out-of-memory",
        ),
        ("acl.rt.set_device(1)\nacl.rt.malloc(64, 0)", False, "device-out-of-memory"),
    ],
)
def test_only_a_success_of_that_kind_on_that_device_is_a_recovery(
    start, doctor, tmp_path, sequel, recovered, cause
):
    script = f"{SET_UP}acl.rt.malloc(1 << 50, 0)\n{sequel}"
    start(script, "--record", tmp_path / "record", "--json", tmp_path / "json").wait()
    (shortage,) = json.loads((tmp_path / "json").read_text())["shortages"]
    assert shortage["recovered"] is recovered
    assert ("a later request succeeded" in (tmp_path / "stderr").read_text()) is recovered
    assert doctor(tmp_path / "record")["cause"] == cause


RANDOM_ORDERINGS = """
import acl, collections, dataclasses, json, os, random, sys
import acl_guard
from commands import json_of
acl.init()
acl.rt.set_device(0)
chance, outcomes = random.Random(7), collections.Counter()
for _ in range(int(os.environ["ROUNDS"])):
    streams = [acl.rt.create_stream()[0] for _ in range(3)]
    events = [acl.rt.create_event_with_flag(1)[0] for _ in range(2)]
    for _ in range(chance.randint(2, 9)):
        stream, event = chance.choice(streams), chance.choice(events)
        step = chance.choice(["record"] * 3 + ["wait"] * 2 + ["reset", "synchronize"])
        if step == "wait":
            acl.rt.stream_wait_event(stream, event)
        elif step == "synchronize":
            acl.rt.synchronize_stream_with_timeout(stream, 1)
        else:
            getattr(acl.rt, f"{step}_event")(event, stream)
    hung = acl.rt.synchronize_stream_with_timeout(streams[0], 1) != 0
    seen = acl_guard.snapshot()
    calls = tuple(dataclasses.replace(call, in_flight=True, started=0) for call in seen.calls)
    # What the ledger held during that last call, before it could learn how the call ended.
    ops = seen.stream_ops if hung else seen.stream_ops[:-1]
    dataclasses.replace(seen, calls=calls, stream_ops=ops).dump(os.environ["DUMP"])
    report = json_of("doctor", os.environ["DUMP"])
    os.unlink(os.environ["DUMP"])
    verdict = "unexplained" if report["cause"] == "blocked-in-runtime" else report["certainty"]
    outcomes[f"{'hung' if hung else 'passed'}, {verdict}"] += 1
    for stream in streams:
        acl.rt.destroy_stream_force(stream)
    for event in events:
        acl.rt.destroy_event(event)
print(json.dumps(outcomes), file=sys.stderr)
"""


def test_verdicts_on_random_orderings_agree_with_what_the_simulator_does(start, tmp_path):
    start(
        RANDOM_ORDERINGS, ROUNDS="300", DUMP=str(tmp_path / "dump"), PYTHONPATH=str(SUPPORT)
    ).wait()
    outcomes = json.loads((tmp_path / "stderr").read_text().splitlines()[0])
    assert outcomes.keys() >= {"hung, known", "passed, unexplained"}
    assert outcomes.keys().isdisjoint({"hung, unexplained", "passed, known"}), outcomes


@pytest.mark.usefixtures("start")
def test_a_pid_with_no_ledger_is_refused(doctor):
    report = doctor(2**22 + 1)
    assert report["exit"] == 2
    assert "no ledger" in report["stderr"]
