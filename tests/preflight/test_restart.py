"""Restarts on a simulated card that several processes share."""

import json
import subprocess
import sys

import programs
import pytest
from cluster_dumps import FORMS, device_info, pod
from commands import ledger_count

from acl_guard import preflight

PREFLIGHT = [*programs.ACL_GUARD, "preflight"]
HOLDER = """
    import contextlib, sys
    import acl_guard as ag

    held = [ag.Device(0), ag.DeviceBuffer(int(sys.argv[2]))]  # the memory
    with contextlib.suppress(ag.StreamsExhaustedError):
        while len(held) < int(sys.argv[1]) + 2:
            held.append(ag.Stream())  # the streams
    print("holding", flush=True)
    sys.stdin.read()
"""
GUARDED = """
    import acl_guard as ag

    with ag.Device(0), ag.Stream(), ag.Stream():
        print("started", flush=True)
"""


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    """Change the settings of the card that child processes get.

    The dead keep what they held until a process with `reclaim=0` uses the card, so no test races.
    """

    def configure(extra="events=16"):
        settings = f"card={tmp_path}/card,streams=8,memory=64MiB,reclaim=3600,{extra}"
        monkeypatch.setenv("ACL_GUARD_SIM", settings)

    monkeypatch.setenv("ACL_GUARD_RUNTIME", "sim")
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))
    configure()
    return configure


@pytest.fixture
def hold(tmp_path):
    """Start a process that holds most of the memory, and that many streams or else all."""
    started = []

    def start(streams=99, memory=48 << 20):
        program = programs.write(tmp_path, HOLDER, "holder.py")
        command = [sys.executable, program, str(streams), str(memory)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline() == b"holding\n"
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(params=["guarded program", "preflight"])
def newcomer(request, tmp_path):
    if request.param == "preflight":
        return [*PREFLIGHT, "--device", "0", "--streams", "2"]
    return [sys.executable, programs.write(tmp_path, GUARDED)]


def kill(process):
    process.kill()
    process.wait()


def test_restart_waits_for_the_reclaim_and_then_succeeds(hold, newcomer, card):
    holder = hold()
    kill(holder)
    command = newcomer + ["--wait", "1h"] * ("preflight" in newcomer)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert str(holder.pid) in process.stderr.readline().decode()
        assert process.poll() is None
        card("reclaim=0")
        hold(streams=0, memory=1)
        output, _ = process.communicate()
    assert output.startswith((b"started", b"ready"))
    assert process.returncode == 0


def test_live_holder_is_named_at_once(hold, newcomer, tmp_path):
    holder = hold()
    result = programs.execute(*newcomer)
    output = result.stdout + result.stderr
    assert result.returncode == 1
    assert "Retrying" not in output
    assert str(holder.pid) in output
    assert "Stop the process that holds it" in output
    assert f"holder.py:{programs.line_of(tmp_path / 'holder.py', '# the streams')}" in output


def test_earlier_death_does_not_excuse_a_live_holder(hold, card, newcomer):
    card("reclaim=0")
    kill(hold())
    holder = hold()
    result = programs.execute(*newcomer)
    output = result.stdout + result.stderr
    assert result.returncode == 1
    assert f"{holder.pid} holds 6 streams" in output
    assert "Stop the process that holds it" in output
    assert "killed" not in output
    assert "Retrying" not in output


def test_memory_is_blocked_by_the_living_and_awaited_from_the_dead(hold):
    holder = hold(streams=0)
    assert preflight.check(memory="8MiB")
    report = preflight.check(memory="32MiB")
    assert report.verdict == "blocked"
    assert str(holder.pid) in str(report)
    kill(holder)
    assert preflight.check(memory="32MiB").verdict == "wait"


def test_wait_outlasts_a_live_holder(hold):
    holder = hold()
    report = preflight.check(streams=2, wait=3600, on_wait=lambda _: holder.stdin.close())
    assert report.verdict == "ready"
    assert holder.wait() == 0


def test_everything_is_given_back_and_no_ledger_is_left():
    for _ in range(2):
        report = preflight.check(device=[0, 1], streams=6, events=16, memory="60MiB")
        assert [check.verdict for check in report.checks] == ["ready", "ready"]
    assert ledger_count() == 0


@pytest.mark.parametrize("needs", [{"streams": 7}, {"events": 17}, {"memory": "1GiB"}])
def test_more_than_the_chip_has_is_blocked(needs):
    report = preflight.check(**needs)
    assert report.verdict == "blocked"
    assert "Ask for less" in str(report)


def test_device_that_is_busy_for_no_known_reason_is_awaited(card):
    card("busy=forever")
    report = preflight.check(device=0)
    assert report.verdict == "wait"
    assert "last of all, reboot" in str(report)


def test_absent_device_is_blocked():
    assert preflight.check(device=5).verdict == "blocked"


def test_absent_runtime_is_unknown(tmp_path):
    result = programs.execute(*PREFLIGHT, "--device=0", "--json", ACL_GUARD_RUNTIME=tmp_path / "no")
    assert result.returncode == 3
    assert "ACL_GUARD_RUNTIME" in json.loads(result.stdout)["checks"][0]["remedy"]


def test_device_chooses_the_chip_whose_faults_count(save):
    cluster = save(device_info(isolated="Ascend910-1"))
    assert preflight.check(device=0, cluster=cluster).verdict == "ready"
    assert preflight.check(device=1, cluster=cluster).verdict == "blocked"
    assert preflight.check(streams=1, cluster=cluster).verdict == "blocked"


def test_pod_that_may_be_anyones_does_not_overrule_the_device(save):
    cluster = save(FORMS["json"]([device_info(isolated="Ascend910-1"), pod(chips="Ascend910-0")]))
    assert preflight.check(device=1, cluster=cluster).verdict == "blocked"
