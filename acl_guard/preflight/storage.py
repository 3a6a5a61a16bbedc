"""Checks that a folder can take a whole checkpoint in time."""

import os
import queue
import re
import shutil
import tempfile
import threading
import time
from pathlib import Path

from acl_guard.preflight.results import Check, Observation, weigh
from acl_guard.units import format_duration, format_size

NAME = "checkpoint"

_TRIAL_BYTES = 128 << 20
_TRIAL_SECONDS = 2.0
_TIMEOUT = 30.0
_RATE_LIFETIME = 30.0
_NODE_LOCAL = {"btrfs", "ext2", "ext3", "ext4", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}


class Storage:
    """A checkpoint folder. It remembers its speed a while, so that waiting does not hammer it."""

    def __init__(self, folder: Path, size: int, seconds: float) -> None:
        self._folder = folder
        self._size = size
        self._seconds = seconds
        self._rate = 0.0
        self._rate_expires = 0.0

    def check(self) -> Check:
        """Check on another thread, since a call into a dead NFS mount never returns."""
        outcome: queue.SimpleQueue[Check] = queue.SimpleQueue()
        threading.Thread(target=lambda: outcome.put(self._check_now()), daemon=True).start()
        try:
            return outcome.get(timeout=_TIMEOUT)
        except queue.Empty:
            message = f"{self._folder} did not answer in {format_duration(_TIMEOUT)}"
            return Check(NAME, "unknown", message, "Check the mount and its server")

    def _check_now(self) -> Check:
        try:
            free = shutil.disk_usage(self._folder).free
            if free < self._size:
                message = (
                    f"{self._folder} has {format_size(free)} free, "
                    f"and a checkpoint needs room for {format_size(self._size)}"
                )
                return Check(NAME, "blocked", message, "Delete old checkpoints, or add space")
            if time.monotonic() >= self._rate_expires:
                self._rate = _measure(self._folder, min(_TRIAL_BYTES, self._size, free // 2))
                self._rate_expires = time.monotonic() + _RATE_LIFETIME
            return self._judge(free)
        except OSError as error:
            message = f"{self._folder} is not writable: {error.strerror}"
            return Check(NAME, "blocked", message, "Mount or create it, and let this user write")

    def _judge(self, free: int) -> Check:
        summary = f"{self._folder} is writable and has {format_size(free)} free"
        facts = []
        if self._size:
            needed = self._size / self._rate
            speed = (
                f"a checkpoint of {format_size(self._size)} takes about {format_duration(needed)} "
                f"at {format_size(self._rate)}/s"
            )
            summary += f"; {speed}"
            if needed > self._seconds:
                limit = format_duration(self._seconds)
                text = f"{self._folder} is too slow: {speed}, and the limit is {limit}"
                facts.append(Observation("blocked", text, "Use faster storage, or save less"))
        else:
            facts.append(Observation("ready", "give --checkpoint-size to check room and speed"))
        if free < 2 * self._size:
            text = "there is no room for a second checkpoint, so the old one must go first"
            facts.append(Observation("ready", text))
        if (kind := _file_system(self._folder)) in _NODE_LOCAL:
            text = f"it is on {kind}, so a job that moves to another node may not find it"
            facts.append(Observation("ready", text))
        return weigh(NAME, facts, summary)


def _measure(folder: Path, most: int) -> float:
    """Bytes a second, at the best of some ever larger writes, which hides the cost of a sync."""
    block = os.urandom(max(1, min(most, 1 << 20)))  # Zeros would flatter storage that compresses.
    deadline = time.monotonic() + _TRIAL_SECONDS
    best, blocks, written = 0.0, 1, 0
    # The file has no name, so not even `kill -9` leaves it behind.
    with tempfile.TemporaryFile(dir=folder, prefix=".acl-guard-") as file:
        while True:
            started = time.monotonic()
            file.writelines([block] * blocks)
            file.flush()
            os.fsync(file.fileno())
            now = time.monotonic()
            best = max(best, blocks * len(block) / (now - started))
            written += blocks * len(block)
            blocks *= 2
            if written + blocks * len(block) > most or now + 2 * (now - started) > deadline:
                return best


def _file_system(folder: Path) -> str:
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    except OSError:
        return ""
    match = re.search(rf"^\d+ \d+ {number} .* - (\S+)", mounts, re.MULTILINE)
    return match[1] if match else ""
