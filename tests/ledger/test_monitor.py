import json
import os
import sys

import pytest
from programs import SUPPORT
from recordings import as_record, dump
from soak_data import full_state, process
from soak_jobs import GUARD, guard, started
from waiting import wait_until

from acl_guard import InputError, Monitor
from acl_guard.ledger import recording

pytestmark = pytest.mark.usefixtures("simulator")


@pytest.fixture
def simulator(monkeypatch):
    monkeypatch.setenv("ACL_GUARD_RUNTIME", "sim")


def test_it_samples_at_once_then_in_the_background_then_on_closing(tmp_path):
    with Monitor(tmp_path / "r", every=3600) as monitor:
        assert len(recording.history(monitor.path)) == 1
    monitor.close()
    history = recording.history(tmp_path / "r")
    assert (monitor.closed, len(history), history.finished) == (True, 2, True)
    with Monitor(tmp_path / "r", every=0.01):
        wait_until(lambda: len(recording.history(tmp_path / "r")) > 5)
    assert recording.find(tmp_path) == [tmp_path / "r"]


def test_a_folder_gets_a_file_named_after_the_process(tmp_path):
    with Monitor(f"{tmp_path}/new/") as monitor:
        assert recording.find(tmp_path / "new") == [monitor.path]
    assert f"-{os.getpid()}-" in monitor.path.name


@pytest.mark.parametrize("state", ["killed", "live"])
def test_another_process_keeps_its_recording(tmp_path, state):
    other = full_state()._replace(process=process(state=state, pid=2**22 + 1))
    dump(other, tmp_path / "r")
    with Monitor(tmp_path / "r") as monitor:
        assert (monitor.path.name == "r") == (state == "killed")
    (kept,) = set(recording.find(tmp_path)) - {monitor.path}
    assert as_record(recording.load(kept)) == other


def test_bad_arguments_raise_at_once_and_harm_nothing(tmp_path):
    (tmp_path / "notes").write_text("precious")
    for path, every in [("notes", 1), ("notes/r", 1), ("r", 0), ("r", float("nan")), ("r", "1m")]:
        with pytest.raises(InputError, match=r"notes|every"):
            Monitor(tmp_path / path, every)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_it_outlasts_a_disk_that_goes_away(tmp_path, caplog):
    with Monitor(tmp_path / "disk/r", every=0.01) as monitor:
        (tmp_path / "disk").rename(tmp_path / "away")
        wait_until(lambda: monitor.lost > 2)
        (tmp_path / "disk").mkdir()
    assert len(caplog.records) == 1
    assert recording.history(monitor.path).finished


LEAKY = """
import os, sys
import acl
import acl_guard as ag
from recordings import wait_for_a_sample
ag.Monitor(sys.argv[1], every=0.02)
if not os.fork():
    sys.exit()
os.wait()
acl.init()
acl.rt.set_device(0)
while True:
    acl.rt.malloc(4096, 0)
    ag.step()
    wait_for_a_sample(sys.argv[1])
"""


def test_a_monitored_program_is_reported_after_kill_9(tmp_path):
    path = tmp_path / "r"
    command = [*GUARD, "run", "--sim", "--", sys.executable, "-c", LEAKY, path]
    with started(command, ACL_GUARD_DIR=str(tmp_path / "ledgers"), PYTHONPATH=str(SUPPORT)):
        wait_until(lambda: path.exists() and len(set(recording.history(path).step)) > 40)
    assert recording.find(tmp_path) == [path]
    (found,) = json.loads(guard("report", path, "--json").stdout)["growth"]
    assert found["stack"][0]["line"] == 13
    assert found["rate_per_step"] == pytest.approx(4096, rel=0.3)
