import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from programs import SUPPORT
from recordings import Sample, Site, append, as_record, as_snapshot
from soak_data import MIB, START, full_state, process, record, site, state
from waiting import wait_until

from acl_guard import InputError, Snapshot
from acl_guard.ledger import recording

MOST_SAMPLES, MOST_BYTES = 4096, 40_000_000  # As docs/recording-format.md gives them.


def snapshot(*arguments):
    return as_snapshot(state(*arguments))


def sites_of(history):
    return as_record(history.sites, Site)


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def python(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    env = os.environ | {"PYTHONPATH": str(SUPPORT)}
    return subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "a b?#%.aclrec"
    as_snapshot(full_state()).dump(path)
    return path


def test_a_dump_comes_back_whole(saved):
    assert as_record(Snapshot.load(saved)) == full_state()
    assert recording.is_recording(saved)
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_of_version_1_opens():
    path = Path(__file__).with_name("recordings") / "v1.aclrec"
    assert as_record(Snapshot.load(path)) == full_state()
    history = recording.history(path)
    assert history.time.tolist() == [START - 60, START + 0.25]
    assert history.bytes[sites_of(history).index(site(10))].tolist() == [MIB, 2**40]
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
    assert as_record(Snapshot.load(saved)).groups == full_state().groups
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
        as_snapshot(full_state()).dump(saved.parent)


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
    assert mine.counts[sites_of(mine).index(site(2))].tolist() == [0, 1, 2, 3]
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
    assert sites_of(recording.history(recorder.paths[0])) == (site(2),)


def test_a_full_disk_costs_only_the_samples_that_do_not_fit(tmp_path):
    code = """
import resource, sys
from recordings import as_snapshot
from soak_data import MIB, START, site, state
from acl_guard.ledger.recording import Recorder
recorder = Recorder(sys.argv[1])
states = [state({site(k): MIB for k in range(1 + 500 * n)}, START + n) for n in range(4)]
for snapshot, limit in zip(list(map(as_snapshot, states)), [-1, 30_000, 30_000, -1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    recorder.sample([snapshot])
print(recorder.lost)
"""
    assert python(code, tmp_path).communicate()[0] == "2\n"
    history = recording.history(*recording.find(tmp_path))
    assert history.counts.sum(axis=0).tolist() == [1, 1501]
    assert set(sites_of(history)) == {site(k) for k in range(1501)}


def test_it_reads_whole_while_written_and_after_kill_9(tmp_path):
    code = """
import sys
from recordings import as_snapshot
from soak_data import MIB, START, site, state
from acl_guard.ledger.recording import Recorder
recorder = Recorder(sys.argv[1])
for n, _ in enumerate(sys.stdin, 1):
    taken = state({site(k): n * MIB for k in range(n, n + 50)}, START + n)
    recorder.sample([as_snapshot(taken)])
    print(n, flush=True)
"""

    def ask_for(samples):
        print("\n" * samples, end="", file=child.stdin, flush=True)

    def read_whole():
        history = recording.history(path)
        assert history.counts[:, -1].sum() == len(history.latest) == 50 * len(history)
        return len(history)

    with python(code, tmp_path) as child:
        try:
            ask_for(1)
            child.stdout.readline()
            (path,) = recording.find(tmp_path)
            for total in range(3, 43, 2):  # A few at a time, or the writer would starve the reader.
                ask_for(2)
                wait_until(lambda total=total: read_whole() == total)
            ask_for(1000)
            wait_until(lambda: read_whole() > total)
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
    assert as_record(Snapshot.load(saved)) == full_state()


def thinned(folder, batches):
    """A recording of these batches of states. A Recorder adds the last of each, and so thins."""
    recorder = recording.Recorder(folder)
    for *earlier, last in batches:
        if not recorder.paths:
            recorder.sample([as_snapshot(earlier.pop(0))])
        append(*recorder.paths, map(Sample, earlier), finished=False)
        recorder.sample([as_snapshot(last)])
    assert recorder.lost == 0, recorder.error
    return recorder.paths[0]


def test_a_month_is_thinned_evenly_and_keeps_its_newest_samples(tmp_path):
    minutes = 30 * 24 * 60
    days = np.arange(minutes).reshape(30, -1).tolist()
    batches = ([state({site(1): n + 1}, START + 60 * n) for n in day] for day in days)
    history = recording.history(thinned(tmp_path, batches))
    kept = (history.time - START) / 60
    assert MOST_SAMPLES / 2 < len(history) <= MOST_SAMPLES
    assert history.bytes[0].tolist() == (kept + 1).tolist()
    assert kept[0] == 0
    assert kept[-1000:].tolist() == list(range(minutes - 1000, minutes))
    assert np.diff(kept).max() < 64


def test_large_samples_are_thinned_by_size(tmp_path):
    # A field that readers skip makes large samples cheaply. Together they take twice the limit.
    device = {"index": 0, "physical": 0, "novelty": "x" * (MOST_BYTES // 270)}
    rounds = np.arange(600).reshape(60, -1).tolist()
    path = thinned(
        tmp_path,
        ([state({site(1): MIB}, START + 60 * n, devices=(device,)) for n in one] for one in rounds),
    )
    assert path.stat().st_size < 1.25 * MOST_BYTES
    times = recording.history(path).time - START
    assert (times[0], times[-1]) == (0, 599 * 60)
    assert np.diff(times).max() < times[-1] / 10


def test_time_never_runs_backwards(tmp_path):
    record(tmp_path / "r", {site(1): [1, 2, 3]})
    record(tmp_path / "r", {site(1): [4, 5]}, start=START - 3600)
    assert np.diff(recording.history(tmp_path / "r").time).tolist() == [60, 60, 0, 60]
