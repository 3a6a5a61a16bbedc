import resource
import shutil
import subprocess
import sys

import pytest

from acl_guard import InputError, preflight


def test_good_storage_is_ready_and_left_as_it_was(tmp_path):
    report = preflight.check(checkpoint_dir=tmp_path, checkpoint_size="4MiB")
    assert report.verdict == "ready"
    assert "a checkpoint of 4.0 MiB takes about" in str(report)
    assert list(tmp_path.iterdir()) == []


def test_no_room_blocks(tmp_path):
    size = 2 * shutil.disk_usage(tmp_path).total
    report = preflight.check(checkpoint_dir=tmp_path, checkpoint_size=size)
    assert report.verdict == "blocked"
    assert "needs room" in str(report)


def test_slow_storage_blocks(tmp_path):
    report = preflight.check(checkpoint_dir=tmp_path, checkpoint_size="4MiB", checkpoint_time=1e-6)
    assert report.verdict == "blocked"
    assert "too slow" in str(report)


def test_missing_folder_blocks_and_is_not_made(tmp_path, save):
    for path in (tmp_path / "unmounted", save("a file")):
        report = preflight.check(checkpoint_dir=path, checkpoint_size=1)
        assert report.verdict == "blocked"
        assert "not writable" in str(report)
    assert not (tmp_path / "unmounted").exists()


def test_write_that_fails_midway_blocks_and_leaves_nothing(tmp_path):
    options = ["--checkpoint-dir", tmp_path, "--checkpoint-size", "8MiB"]
    result = subprocess.run(
        [sys.executable, "-m", "acl_guard", "preflight", *options],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "not writable" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_size_without_a_folder_is_an_error():
    with pytest.raises(InputError, match="--checkpoint-dir"):
        preflight.check(checkpoint_size="1GiB")
