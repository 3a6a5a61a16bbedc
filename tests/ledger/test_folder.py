"""The ledger folder is private, distrusts what others may have planted, and prunes itself."""

import os
import stat
import sys
import time
from dataclasses import replace

import pytest
from ledgers import BUSY, running, save
from programs import python, tracked, write

from acl_guard.errors import InputError
from acl_guard.ledger import folder, host
from acl_guard.ledger.job import Job

NOBODY, HOUR, MIB = 65534, 3600, 1 << 20
SECRET = "hunter2-do-not-store"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path / "ledgers"))
    return tmp_path / "ledgers"


@pytest.fixture
def prune_after(monkeypatch):
    """Prune now, and again as if so many seconds had passed."""

    def prune(seconds):
        folder.prune()
        later = time.time() + seconds
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: later)
            folder.prune()

    return prune


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_the_default_folder_is_this_users_own(monkeypatch):
    monkeypatch.delenv("ACL_GUARD_DIR")
    assert str(folder.location()) == f"/dev/shm/acl_guard-{os.geteuid()}"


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
    for use in (host.read_all, Job):
        with pytest.raises(InputError, match=words):
            use()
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
    assert host.read_all() == []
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
        assert len(host.read_pid(dead.pid)) == 4
        prune_after(25 * HOUR)
        assert {path.stem for path in home.iterdir()} == {live.ledger.stem}


def test_past_the_size_limit_the_oldest_go(home):
    home.mkdir()
    paths = []
    for hours in (4, 3, 2, 1):
        paths.append(save(home, b"x", os.urandom(5 * MIB // 4)))
        folder.seconds_dead(paths[-1])
        os.utime(paths[-1], (0, time.time() - hours * HOUR))
    folder.prune()
    assert {path.stem for path in home.iterdir()} == {path.stem for path in paths[2:]}
    assert folder.seconds_dead(paths[2]) >= 2 * HOUR


def test_a_large_dead_ledger_is_packed_and_tells_the_same(tmp_path, home):
    with running(tmp_path, home) as process:
        process.run("for _ in range(60_000): acl.rt.malloc(64, 0)")
    before = host.read_pid(process.pid)
    folder.prune()
    assert sum(path.stat().st_size for path in home.iterdir()) < 2 * MIB
    assert replace(host.read_pid(process.pid), time=before.time) == before


def test_a_running_job_keeps_its_dead_ledgers(tmp_path, home, prune_after):
    job = Job()
    with running(tmp_path, home, **job.environment) as process:
        pass
    prune_after(48 * HOUR)
    assert process.ledger.exists()
    job.close()
    prune_after(48 * HOUR)
    assert list(home.iterdir()) == []


def test_a_file_that_is_about_to_be_locked_stays_writable(home):
    home.mkdir()
    path = save(home, b"", b"")
    folder.prune()
    assert mode_of(path) & stat.S_IWUSR


def test_the_users_own_files_are_never_pruned(home, prune_after):
    home.mkdir()
    own = [write(home, "mine", name) for name in ("train.job", "2026.ledger", "2026.names")]
    prune_after(48 * HOUR)
    assert all(path.read_text() == "mine" and mode_of(path) & stat.S_IWUSR for path in own)
    assert host.read_all() == []
