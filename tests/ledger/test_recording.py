import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from soak_data import MIB, START, full_snapshot, process, record, site, snapshot

from acl_guard.errors import InputError
from acl_guard.ledger import recording, writer
from acl_guard.ledger.snapshot import Snapshot

TESTS = Path(__file__).parents[1]


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def python(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    env = os.environ | {"PYTHONPATH": str(TESTS / "support")}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "a b?#%.aclrec"
    full_snapshot().dump(path)
    return path


def test_a_dump_comes_back_whole(saved):
    assert Snapshot.load(saved) == full_snapshot()
    assert recording.is_recording(saved)
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_of_version_1_opens():
    path = TESTS / "ledger/recordings/v1.aclrec"
    assert Snapshot.load(path) == full_snapshot()
    history = recording.history(path)
    assert history.time.tolist() == [START - 60, START + 0.25]
    assert history.bytes[history.sites.index(site(10))].tolist() == [MIB, 2**40]
    assert history.rss.tolist() == [1000, 2000]
    assert history.io_pressure.tolist() == [0.5, 1.5]
    assert history.calls_in_flight.tolist() == [0, 1]
    np.testing.assert_equal(history.devices[1]["torch_reserved"], [np.nan, 60])


def test_unknown_fields_are_skipped_and_missing_ones_get_defaults(saved):
    edit(
        saved,
        """INSERT INTO latest VALUES ('novelty', '1');
        UPDATE sites SET value = json_set(value, '$.novelty', 1);
        ALTER TABLE samples ADD COLUMN novelty;
        DELETE FROM latest WHERE field = 'shortages';""",
    )
    assert Snapshot.load(saved).groups == full_snapshot().groups
    assert recording.history(saved).latest.shortages == ()


def test_a_newer_version_is_refused(saved):
    edit(saved, "PRAGMA user_version = 2")
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Snapshot.load(saved)


@pytest.mark.parametrize("keep", [80, 4096, 10_000, -4096, -1])
def test_a_truncated_file_is_refused(saved, keep):
    saved.write_bytes(saved.read_bytes()[:keep])
    with pytest.raises(InputError, match="truncated"):
        Snapshot.load(saved)


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("hello\n" * 100)
    (tmp_path / "empty").touch()
    edit(tmp_path / "other", "CREATE TABLE latest (x)")
    for name, message in [
        ("text", "not an acl_guard recording"),
        ("other", "not an acl_guard recording"),
        ("empty", "is empty"),
        ("absent", "does not exist"),
        (".", "is not a file"),
    ]:
        assert not recording.is_recording(tmp_path / name)
        with pytest.raises(InputError, match=message):
            recording.history(tmp_path / name)


def test_damage_anywhere_gives_a_result_or_a_refusal(saved):
    whole, rng, refused = saved.read_bytes(), random.Random(1), 0
    used = [n for n, byte in enumerate(whole) if byte]
    for _ in range(200):
        data = bytearray(whole)
        data[rng.choice(used)] = rng.randrange(256)
        saved.write_bytes(data)
        try:
            recording.history(saved)
        except InputError:
            refused += 1
    assert refused > 50


def test_a_dump_replaces_a_file_but_not_a_folder(saved):
    snapshot({site(1): MIB}).dump(saved)
    assert len(Snapshot.load(saved)) == 1
    with pytest.raises(InputError, match="not a regular file"):
        full_snapshot().dump(saved.parent)


def test_a_recorder_keeps_a_file_for_each_process_until_it_ends(tmp_path):
    recorder = recording.Recorder(tmp_path / "new/folder")
    me = process(0, host=socket.gethostname(), pid=os.getpid())
    for n in range(4):
        other = process(1, "live" if n < 1 else "exited", host="../elsewhere")
        recorder.sample(
            [snapshot({site(1): MIB, site(2): n * MIB}, START + n, p) for p in (me, other)]
        )
    assert sorted(recorder.paths) == recording.find(tmp_path)
    mine, others = map(recording.history, recorder.paths)
    assert (len(mine), mine.finished, len(others), others.finished) == (4, False, 2, True)
    assert mine.counts[mine.sites.index(site(2))].tolist() == [0, 1, 2, 3]
    assert (mine.rss > MIB).all()
    assert np.isnan(others.rss).all()


def test_a_recorder_goes_on_after_its_folder_was_away(tmp_path):
    recorder = recording.Recorder(tmp_path / "out")
    recorder.sample([snapshot({site(1): MIB})])
    shutil.rmtree(recorder.folder)
    recorder.sample([snapshot({site(2): MIB})])
    recorder.folder.mkdir()
    recorder.sample([snapshot({site(2): MIB})])
    assert recorder.lost == 1
    assert recording.history(recorder.paths[0]).sites == (site(2),)


def test_a_full_disk_costs_only_the_samples_that_do_not_fit(tmp_path):
    code = """
import resource, sys
from soak_data import *
from acl_guard.ledger.recording import Recorder
recorder = Recorder(sys.argv[1])
for n, limit in enumerate([-1, 30_000, 30_000, -1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    recorder.sample([snapshot({site(k): MIB for k in range(1 + 500 * n)}, START + n)])
print(recorder.lost)
"""
    assert python(code, tmp_path).communicate()[0] == "2\n"
    history = recording.history(*recording.find(tmp_path))
    assert history.counts.sum(axis=0).tolist() == [1, 1501]
    assert set(history.sites) == {site(k) for k in range(1501)}


def test_it_reads_whole_while_written_and_after_kill_9(tmp_path):
    code = """
import itertools, sys, time
from soak_data import *
from acl_guard.ledger.recording import Recorder
recorder = Recorder(sys.argv[1])
for n in itertools.count(1):
    recorder.sample([snapshot({site(k): n * MIB for k in range(n, n + 50)}, START + n)])
    print(n, flush=True)
    time.sleep(0.002)
"""
    with python(code, tmp_path) as child:
        try:
            child.stdout.readline()
            (path,) = recording.find(tmp_path)
            for _ in range(20):
                history = recording.history(path)
                assert history.counts[:, -1].sum() == len(history.latest) == 50 * len(history)
                time.sleep(0.005)
        finally:
            child.kill()
        written = 1 + len(child.stdout.readlines())
    assert len(recording.history(path)) in (written, written + 1)


@pytest.mark.parametrize("writable", [True, False])
def test_half_a_sample_is_undone(saved, writable):
    code = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.executescript('''PRAGMA cache_size = 1; BEGIN; DELETE FROM latest;
                    INSERT INTO sites VALUES (9, zeroblob(1000000));''')
os.kill(os.getpid(), 9)
"""
    python(code, saved).communicate()
    assert Path(f"{saved}-journal").exists()
    saved.chmod(0o644 if writable else 0o444)
    assert Snapshot.load(saved) == full_snapshot()


def test_a_month_is_thinned_evenly_and_keeps_its_newest_samples(tmp_path):
    path, minutes = tmp_path / "month.aclrec", 30 * 24 * 60
    for day in np.arange(minutes).reshape(30, -1):
        record(path, {site(1): day + 1}, start=START + 60 * day[0])
    history = recording.history(path)
    kept = (history.time - START) / 60
    assert writer.MAX_SAMPLES / 2 < len(history) <= writer.MAX_SAMPLES
    assert history.bytes[0].tolist() == (kept + 1).tolist()
    assert kept[0] == 0
    assert kept[-1000:].tolist() == list(range(minutes - 1000, minutes))
    assert np.diff(kept).max() < 64


def test_large_samples_are_thinned_by_size(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 400_000)
    path, rng = tmp_path / "wide.aclrec", np.random.default_rng(0)
    for n in range(60):
        series = {site(k): rng.integers(1, 2**36, 10) for k in range(100)}
        record(path, series, start=START + 600 * n)
    assert path.stat().st_size < 500_000
    times = recording.history(path).time - START
    assert (times[0], times[-1]) == (0, 599 * 60)
    assert np.diff(times).max() < times[-1] / 10


def test_time_never_runs_backwards(tmp_path):
    record(tmp_path / "r", {site(1): [1, 2, 3]})
    record(tmp_path / "r", {site(1): [4, 5]}, start=START - 3600)
    assert np.diff(recording.history(tmp_path / "r").time).tolist() == [60, 60, 0, 60]
