"""Reading other processes' ledgers: running, stopped, killed and exited."""

import os
import signal
import sys

import pytest
from commands import ledger_count, live_pids, refusal_of, snapshot_of
from ledgers import running, save
from programs import python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))
    return tmp_path / "ledgers"


@pytest.fixture
def process(tmp_path, folder):
    with running(tmp_path, folder, RANK="3") as started:
        yield started


def state_of(process):
    return snapshot_of(process.pid).process.state


def test_a_running_process_is_read_as_it_changes(process):
    before = snapshot_of(process.pid)
    assert (before.process.state, before.process.rank, len(before)) == ("live", 3, 4)
    weights = before.by_site()[0]
    assert (weights.site.label, weights.count, weights.bytes) == ("weights", 2, 8192)
    assert [finding.code for finding in before.findings] == ["double-release"]
    assert [shortage.request.bytes for shortage in before.shortages] == [1 << 50]
    assert [step.op for step in before.stream_ops][-2:] == ["record", "wait"]

    process.run("for _ in range(5000): acl.rt.malloc(64, 0)")  # Both files have to grow.
    (grown,) = snapshot_of(process.pid).diff(before)
    assert (grown.count, grown.site.stack[0].file) == (5000, "<string>")
    assert (live_pids(), ledger_count()) == ([process.pid], 1)


def test_a_process_is_live_until_it_dies_whatever_it_does(process):
    process.run("import os; os.closerange(3, 1024); ag.snapshot()")
    process.send_signal(signal.SIGSTOP)
    assert state_of(process) == "live"
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # A zombie still has its pid.
    assert state_of(process) == "killed"
    assert len(snapshot_of(process.pid)) == 4


def test_a_forked_child_does_not_keep_its_parent_live(process):
    process.run("import os; os.fork() or (os.read(0, 1), os._exit(0))")
    process.kill()
    process.wait()
    assert state_of(process) == "killed"


def test_exec_ends_a_ledger_though_the_pid_lives(process):
    again = [sys.executable, "-uc", "print('done'); input()"]
    process.run(f"import os; os.execv(sys.executable, {again})")
    assert state_of(process) == "killed"


def test_a_normal_exit_is_told_from_a_kill(process):
    process.communicate()
    assert state_of(process) == "exited"


def test_a_process_with_nothing_to_tell_leaves_no_file(tmp_path, folder):
    done = python(tmp_path, "import acl_guard as ag\nwith ag.Device(0), ag.Stream(): pass")
    assert (done.returncode, list(folder.iterdir())) == (0, [])


def test_of_two_ledgers_with_one_pid_the_live_one_is_read(process, folder):
    files = process.ledger, process.ledger.with_suffix(".names")
    save(folder, *(file.read_bytes() for file in files), pid=process.pid)
    assert snapshot_of(process.pid).process.id == process.ledger.stem


def test_a_pid_without_a_ledger_is_explained(folder):
    assert f"Process 1 has no ledger in {folder}" in refusal_of("report", 1)
    assert ledger_count() == 0


def test_another_layout_is_refused_and_hides_no_other_ledger(process, folder):
    content = bytearray(process.ledger.read_bytes())
    content[4] += 1
    save(folder, content, b"", pid=1)
    assert "not a ledger that this version" in refusal_of("report", 1)
    assert ledger_count() == 1


def test_deleted_names_are_a_gap(process):
    process.ledger.with_suffix(".names").unlink()
    snapshot = snapshot_of(process.pid)
    assert (len(snapshot), list(snapshot.coverage.gaps)) == (4, ["damaged"])


def test_only_the_latest_stream_ops_are_kept(process):
    assert snapshot_of(process.pid).stream_ops_complete
    process.run("for _ in range(3000): acl.rt.record_event(event, stream)")
    snapshot = snapshot_of(process.pid)
    assert not snapshot.stream_ops_complete
    assert 2000 < len(snapshot.stream_ops) <= 2048
