"""`top`, `dump`, `metrics` and `report` on real processes."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import live_pids, snapshot_of
from programs import SUPPORT, line_of, write
from soak_jobs import GUARD, fetch, guard, holder, started
from waiting import wait_until

from acl_guard.ledger import recording

SOAK = Path(__file__).parents[2] / "examples/soak.py"
# The example, with a sample in place of its sleeps. It stops at step 300 and stays alive.
PACED = """
    import itertools, os, pathlib, random, signal, sys, types
    import soak
    from recordings import wait_for_a_sample
    from waiting import wait_until

    folder, steps = pathlib.Path(os.environ["RECORDINGS"]), itertools.count()

    def pace(_):
        if (step := next(steps)) % 4 == 0:
            wait_for_a_sample(wait_until(lambda: list(folder.glob(f"*-{os.getpid()}-*.aclrec")))[0])
        if step == 300:
            os.write(1, b"stopped\\n")
            signal.pause()

    random.seed(os.environ.get("RANK"))
    soak.time = types.SimpleNamespace(sleep=pace)
    sys.exit(soak.main())
"""


@pytest.fixture(autouse=True)
def own_ledgers(tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))


def test_the_example_is_reported_while_it_runs_and_after_kill_9(tmp_path):
    folder = tmp_path / "soak"
    line = line_of(SOAK, "# The leak")

    def check():
        done = guard("report", folder, "--json")
        (found,) = json.loads(done.stdout)["growth"]
        assert (done.returncode, found["rank"], found["stack"][0]["line"]) == (1, 2, line)
        assert found["onset_step"] == pytest.approx(200, abs=20)
        (history,) = map(recording.history, folder.glob("rank2-*.aclrec"))
        assert history.time[history.step >= 180][0] <= found["onset"]
        assert found["onset"] <= history.time[history.step <= 220][-1]
        assert found["rate_per_step"] == pytest.approx(32 * 2**20, rel=0.3)

    options = ["--sim", "--record", folder, "--every", "0.05"]
    program = [sys.executable, write(tmp_path, PACED), "--steps", "400"]
    variables = {"PYTHONPATH": f"{SOAK.parent}:{SUPPORT}", "RECORDINGS": str(folder)}
    with started([*GUARD, "run", *options, "--", *program], **variables) as job:
        assert [job.stdout.readline() for _ in range(4)] == ["stopped\n"] * 4
        ranks = [pid for pid in live_pids() if len(snapshot_of(pid))]
        assert len(ranks) == 4
        check()
        for pid in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    check()


def test_a_pid_can_be_dumped_and_reported(tmp_path):
    with holder() as pid:
        assert guard("dump", pid, "-o", tmp_path / "dump").returncode == 0
        by_pid, by_file = (guard("report", s, "--json") for s in (pid, tmp_path / "dump"))
    assert by_pid.returncode == by_file.returncode == 3
    held = json.loads(by_pid.stdout)["held"]
    assert held == json.loads(by_file.stdout)["held"]
    assert {(g["kind"], g["count"]) for g in held} >= {("device_memory", 1), ("stream", 2)}


def test_a_pid_with_no_ledger_is_refused(tmp_path):
    done = guard("dump", 2**22 + 1, "-o", tmp_path / "dump")
    assert (done.returncode, (tmp_path / "dump").exists()) == (2, False)


def test_top_lists_live_and_dead_processes_under_physical_devices():
    assert "No process" in guard("top").stdout
    with holder(ASCEND_RT_VISIBLE_DEVICES="1", RANK="5") as live:
        with holder(ASCEND_RT_VISIBLE_DEVICES="1") as dead:
            pass
        wait_until(lambda: snapshot_of(dead).process.state == "killed")
        text = guard("top").stdout
    assert re.search(r"Device 1 .*memory 3.0 MiB.*streams 2 of 1,984", text)
    assert re.search(rf"{live} +5 +live +3.0 MiB +2 +0", text)
    assert re.search(rf"{dead} +- +killed", text)
    assert "Device 0" not in text


def test_top_redraws_on_a_terminal_until_interrupted():
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with (
        holder(),
        subprocess.Popen([*GUARD, "top", "--every", "0.05"], stdout=theirs, env=env) as top,
    ):
        os.close(theirs)
        seen = b""
        while seen.count(b"Device 0") < 3:
            seen += os.read(ours, 65536)
        top.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while os.read(ours, 65536):
                pass
    os.close(ours)
    assert top.returncode == 0


def test_metrics_are_served_on_loopback_until_terminated():
    with holder(), started([*GUARD, "metrics", "--port", "0"]) as exporter:
        url = exporter.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        assert 'acl_guard_device_tracked_handles{device="0",kind="stream"} 2.0' in fetch(url)
        exporter.terminate()
        assert exporter.wait() == 0


def test_metrics_says_when_its_port_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = guard("metrics", "--port", taken.getsockname()[1])
    assert (done.returncode, "Cannot listen" in done.stderr) == (2, True)
