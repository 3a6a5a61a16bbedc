"""The ledger folder is private, distrusts what others may have planted, and prunes itself."""

import os
import stat
import sys
import time
from dataclasses import replace

import pytest
from commands import ledger_count, output_of, refusal_of, snapshot_of
from ledgers import BUSY, running, save
from programs import ACL_GUARD, execute, python, tracked, write
from soak_jobs import open_job
from waiting import wait_until

NOBODY, HOUR, MIB = 65534, 3600, 1 << 20
SECRET = "hunter2-do-not-store"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))
    return tmp_path / "ledgers"


def prune():
    """Every `run` prunes as it starts."""
    done = execute(*ACL_GUARD, "run", "--", "true")
    assert "No ACL call was seen" in done.stderr


def backdate(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then))
    os.utime(path, (then, then), follow_symlinks=False)


@pytest.fixture
def prune_after(home):
    """Prune now, which dates the dead, and again with every file so many seconds old."""

    def prune_after(seconds):
        prune()
        for path in home.iterdir():
            backdate(path, seconds)
        prune()

    return prune_after


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_the_default_folder_is_this_users_own(monkeypatch):
    monkeypatch.delenv("ACL_GUARD_DIR")
    assert f"ledgers      /dev/shm/acl_guard-{os.geteuid()}" in output_of("info").splitlines()


def test_ledgers_and_dumps_are_private_under_any_umask(tmp_path, home):
    with running(tmp_path, home, umask=0) as process:
        process.run(f"ag.snapshot().dump({str(tmp_path / 'dump.aclrec')!r})")
    assert mode_of(home) == 0o700
    assert [mode_of(path) for path in (*home.iterdir(), tmp_path / "dump.aclrec")] == [0o600] * 3


def test_no_argument_or_variable_is_stored(tmp_path, home):
    keep_ledger = "import glob, os, shutil; shutil.copytree(os.environ['ACL_GUARD_DIR'], 'copy')"
    program = write(
        tmp_path, BUSY.replace("for line in sys.stdin", f"for line in [{keep_ledger!r}]")
    )
    script = f"env -i {sys.executable} -c '' --token={SECRET}; {sys.executable} {program} {SECRET}"
    options = ["--sim", "--record", "recordings"]
    done = tracked(tmp_path, "sh", "-c", script, options=options, HF_TOKEN=SECRET)
    assert done.report["verdict"] == "misuse"
    stored = [*tmp_path.glob("copy/*"), *tmp_path.glob("recordings/*"), tmp_path / "report.json"]
    assert {path.suffix for path in stored} >= {".ledger", ".names", ".job", ".aclrec", ".json"}
    assert not [path for path in stored if SECRET.encode() in path.read_bytes()]
    assert [mode_of(path) for path in tmp_path.glob("recordings/*")] == [0o600]


def plant_link(home, target):
    home.symlink_to(target)
    return target


def give_away(home, _target):
    home.mkdir(0o777)
    os.chown(home, NOBODY, NOBODY)
    return home


@pytest.mark.parametrize(
    ("plant", "ending", "words"),
    [
        (plant_link, "", "is a symbolic link"),
        (plant_link, "/", "is a symbolic link"),
        pytest.param(give_away, "", f"belongs to user {NOBODY}", marks=needs_root),
    ],
)
def test_a_planted_folder_is_neither_written_nor_read(tmp_path, home, plant, ending, words):
    (tmp_path / "target").mkdir()
    place = plant(home, tmp_path / "target")
    assert words in refusal_of("top", "--once")
    run = execute(*ACL_GUARD, "run", "--", "true")
    assert (run.returncode, words in run.stderr) == (2, True)
    source = "import acl_guard as ag\ndevice, leak = ag.Device(0), ag.DeviceBuffer(64)"
    done = python(tmp_path, source, ACL_GUARD_DIR=f"{home}{ending}")
    assert (done.returncode, list(place.iterdir())) == (0, [])
    assert words in done.stderr


@pytest.mark.parametrize("planted", ["link", "pipe", pytest.param("others", marks=needs_root)])
def test_a_planted_file_is_neither_read_nor_pruned(tmp_path, home, prune_after, planted):
    with running(tmp_path, home) as process:
        pass
    kept = process.ledger.rename(tmp_path / "elsewhere")
    if planted == "link":
        process.ledger.symlink_to(kept)
    elif planted == "pipe":
        os.mkfifo(process.ledger)
    else:
        os.link(kept, process.ledger)
        os.chown(kept, NOBODY, NOBODY)
    assert ledger_count() == 0
    prune_after(48 * HOUR)
    assert (process.ledger.exists(), mode_of(kept)) == (True, 0o600)


def test_a_ledger_that_is_swapped_for_a_link_does_not_grow_the_target(tmp_path, home):
    target = write(tmp_path, "precious", "target")
    with running(tmp_path, home) as process:
        process.ledger.unlink()
        process.ledger.symlink_to(target)
        process.run("for _ in range(5000): acl.rt.malloc(64, 0)")
        process.run("assert len(ag.snapshot()) == 5004")
    assert target.read_text() == "precious"


def test_dead_ledgers_go_after_a_day_and_live_ones_never(tmp_path, home, prune_after):
    with running(tmp_path, home) as dead:
        pass
    with running(tmp_path, home) as live:
        prune_after(23 * HOUR)
        assert len(snapshot_of(dead.pid)) == 4
        prune_after(25 * HOUR)
        assert {path.stem for path in home.iterdir()} == {live.ledger.stem}


def test_past_the_size_limit_the_oldest_go(home):
    home.mkdir()
    paths = [save(home, b"x", b"") for _ in range(4)]
    prune()  # It dates them, while they are small.
    for path, hours in zip(paths, (4, 3, 2, 1), strict=True):
        path.with_suffix(".names").write_bytes(os.urandom(5 * MIB // 4))
        backdate(path, hours * HOUR)
    died = paths[2].stat().st_mtime
    prune()
    assert {path.stem for path in home.iterdir()} == {path.stem for path in paths[2:]}
    prune()  # Packing has not made it look new.
    assert paths[2].stat().st_mtime < died + HOUR / 60


def test_a_large_dead_ledger_is_packed_and_tells_the_same(tmp_path, home):
    with running(tmp_path, home) as process:
        process.run("for _ in range(60_000): acl.rt.malloc(64, 0)")
    before = snapshot_of(process.pid)
    prune()
    assert sum(path.stat().st_size for path in home.iterdir()) < 2 * MIB
    assert replace(snapshot_of(process.pid), time=before.time) == before


def test_a_running_job_keeps_its_dead_ledgers(tmp_path, home, prune_after):
    with open_job() as job:
        with running(tmp_path, home, **job) as process:
            pass
        wait_until(lambda: not process.ledger.with_suffix(".names").exists())  # `run` packs it.
        prune_after(48 * HOUR)
        assert process.ledger.exists()
    prune_after(48 * HOUR)
    assert list(home.iterdir()) == []


def test_a_file_that_is_about_to_be_locked_stays_writable(home):
    home.mkdir()
    path = save(home, b"", b"")
    prune()
    assert mode_of(path) & stat.S_IWUSR


def test_the_users_own_files_are_never_pruned(home, prune_after):
    home.mkdir()
    own = [write(home, "mine", name) for name in ("train.job", "2026.ledger", "2026.names")]
    prune_after(48 * HOUR)
    assert all(path.read_text() == "mine" and mode_of(path) & stat.S_IWUSR for path in own)
    assert ledger_count() == 0
