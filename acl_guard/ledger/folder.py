"""The folder where this user's ledgers live, and the files in it."""

from __future__ import annotations

import contextlib
import fcntl
import io
import mmap
import os
import re
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from acl_guard.errors import InputError
from acl_guard.ledger.remains import PACKED, Remains

_KEEP_SECONDS = 24 * 3600
_KEEP_BYTES = 3 << 20  # A container's /dev/shm has 64 MB, and they are the program's.
_CROWD = 8
_FLOCK = struct.Struct("hhqqi4x")
# ACL_GUARD_DIR may also hold the user's own `train.job`, which is not ours to prune.
_OUR_NAME = re.compile(r"[0-9a-f]{16}\.job|.{1,16}-[0-9]+-[0-9a-f]{16}\.ledger")

_unpacked: set[str] = set()


def location() -> Path:
    """Where ledgers live, whether or not that exists."""
    return Path(os.environ.get("ACL_GUARD_DIR") or f"/dev/shm/acl_guard-{os.geteuid()}").absolute()


def trusted(*, create: bool = False) -> Path:
    """The folder, after checking that no other user can have planted it."""
    folder = location()
    try:
        if create and not folder.is_symlink():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not create:
            return folder
        problem = f"cannot be used: {error.strerror}"
    else:
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
            return folder
        problem = "is not a folder"
        if stat.S_ISLNK(status.st_mode):
            problem = "is a symbolic link"
        elif stat.S_ISDIR(status.st_mode):
            problem = f"belongs to user {status.st_uid}"
    raise InputError(
        f"The ledger folder {folder} {problem}. Set ACL_GUARD_DIR to a folder of your own."
    )


def ledgers(pattern: str = "*") -> list[Path]:
    """The ledger files whose names, JOB-PID-UNIQUE, match `pattern`."""
    return _ours(f"{pattern}.ledger")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[int]:
    """A descriptor for reading one of the folder's files, which must be plain and this user's."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            raise InputError(f"{path} is not a plain file of this user's.")
        yield descriptor
    finally:
        os.close(descriptor)


def is_held(descriptor: int, byte: int = 0, *, against: int = fcntl.F_RDLCK) -> bool:
    """Whether the file's writer is alive. A pid cannot tell: zombies and `exec` keep theirs."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(against, 0, byte, 1, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def hold(descriptor: int) -> None:
    """Mark a file as in use, for as long as the descriptor is open. It locks the first byte."""
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 1, 0))


def is_in_use(path: Path) -> bool:
    """Whether a file is there and its writer is alive."""
    with contextlib.suppress(OSError, InputError), opened(path) as descriptor:
        return is_held(descriptor)
    return False


def remove(path: Path) -> None:
    """Delete a ledger or a job's marker, and the files that go with it."""
    for file in (_companion(path), path.with_suffix(".packing"), path):
        with contextlib.suppress(OSError):
            file.unlink()


def live_names(ledger: Path) -> bytes:
    """A view of a ledger's file of names, which reads as bytes do. Empty if that is gone."""
    with contextlib.suppress(OSError, ValueError), opened(_companion(ledger)) as descriptor:
        return cast("bytes", mmap.mmap(descriptor, 0, prot=mmap.PROT_READ))
    return b""


def remains_of(ledger: Path) -> Remains:
    """What a dead process has left, whether or not it has been packed."""
    names = b""
    with contextlib.suppress(OSError):  # First, as whoever packs it deletes these last.
        names = _content(_companion(ledger))
    content = _content(ledger)
    return Remains.unpack(content) if content.startswith(PACKED) else Remains(content, names)


def replace(ledger: Path, packed: bytes) -> None:
    """Put a dead ledger's packed form in the place of its files. Raises OSError without room."""
    died = time.time() - seconds_dead(ledger)
    draft = ledger.with_suffix(".packing")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(packed)
        os.utime(draft, (died, died))
        draft.replace(ledger)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    _companion(ledger).unlink(missing_ok=True)


def prune() -> None:
    """Keep the dead ledgers of no running job within their room, and for no more than a day."""
    try:
        jobs, every_ledger = _ours("*.job"), ledgers()
    except (OSError, InputError):
        return
    running = {path.stem for path in jobs if is_in_use(path)}
    ages = {}
    for path in [*every_ledger, *jobs]:
        if path.stem.partition("-")[0] not in running and not is_in_use(path):
            with contextlib.suppress(OSError, InputError):
                ages[path] = seconds_dead(path)
    if sum(map(_room, ages)) > _KEEP_BYTES:
        for path in ages.keys() & every_ledger:
            with contextlib.suppress(OSError, InputError):
                if _size(path) and _size(_companion(path)):
                    replace(path, remains_of(path).pack())
    kept = 0
    for path in sorted(ages, key=ages.__getitem__):
        if ages[path] > _KEEP_SECONDS or kept + (room := _room(path)) > _KEEP_BYTES:
            remove(path)
        else:
            kept += room


def prune_if_crowded() -> None:
    """Prune once a few more ledgers have appeared. Cheap enough for every fork."""
    global _unpacked
    with contextlib.suppress(OSError):
        unpacked = {path.name for path in location().iterdir() if path.suffix == ".names"}
        if len(unpacked - _unpacked) >= _CROWD:
            _unpacked = unpacked
            prune()


def room_for(size: int) -> int:
    """What a dead ledger counts for. A least size bounds their number, as readers open them all."""
    return max(size, 32 << 10)


def seconds_dead(path: Path) -> float:
    """At least how long a file has been dead. Writes to a mapping leave no reliable time.

    The first look stamps the file, and clears its write permission to say so. An empty file is
    left as it is: its writer may be just about to take the lock.
    """
    with opened(path) as descriptor:
        status = os.fstat(descriptor)
        if is_held(descriptor):
            return 0
        if status.st_size and status.st_mode & stat.S_IWUSR:
            os.utime(descriptor)
            os.fchmod(descriptor, 0o400)
        return time.time() - os.fstat(descriptor).st_mtime


def _content(path: Path) -> bytes:
    with opened(path) as descriptor, io.FileIO(descriptor, closefd=False) as file:
        return file.readall()


def _room(path: Path) -> int:
    size = _size(path) + _size(_companion(path))
    return size and room_for(size)


def _ours(pattern: str) -> list[Path]:
    return sorted(path for path in trusted().glob(pattern) if _OUR_NAME.fullmatch(path.name))


def _companion(path: Path) -> Path:
    return path.with_suffix(".card" if path.suffix == ".job" else ".names")


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.lstat().st_size
    return 0
