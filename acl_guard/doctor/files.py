"""Finds the logs in a folder, and reads them in chunks."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from acl_guard.errors import InputError

_CHUNK = 1 << 18
_GZIP = b"\x1f\x8b"
_LOG_NAME = re.compile(r"[^.]+|.*\.(?:log|txt|out|err|stdout|stderr|[oe]\d+)(?:[.-][\d.-]+)?", re.I)
_NOT_TEXT = re.compile(
    rb"(?P<an_archive>PK\x03\x04|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a"
    rb"|.{257}ustar[\0 ])"
    rb"|(?P<a_picture>\x89PNG|\xff\xd8\xff)|(?P<a_binary_file>\x7fELF|SQLite format 3|%PDF-)",
    re.DOTALL,
)
_ROTATED = re.compile(r"plog-\d+_")
_KEPT_BY_ROTATION = 10


class NotTextError(InputError):
    """The file is of a kind that holds no lines."""


def find_logs(folder: Path) -> list[Path]:
    """The files in and below `folder` that are named like logs or console output."""

    def fail(error: OSError) -> None:
        raise error  # A folder that cannot be read may hold the first failure.

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        names = [name for name in names if _LOG_NAME.fullmatch(name.removesuffix(".gz"))]
        found += [path for name in names if (path := Path(parent, name)).is_file()]
    return found


def reading_order(path: Path) -> tuple[bool, Path]:
    """Run logs go first, because they say which errors belong to an earlier start."""
    return "run" not in path.parts[-3:-1], path


def rotation_notes(paths: Sequence[Path]) -> list[str]:
    """Say so if CANN has probably deleted the oldest error logs of a process."""
    named = ((path, _ROTATED.match(path.name)) for path in paths if "run" not in path.parts[-3:-1])
    counts = Counter(path.parent / f"{match[0]}*" for path, match in named if match)
    return [
        f"{pattern} has {count} files, so rotation may have removed the first error."
        for pattern, count in counts.items()
        if count >= _KEPT_BY_ROTATION
    ][:1]


def chunks(file: io.BufferedReader, name: str, note: Callable[[str], None]) -> Iterator[bytes]:
    """The bytes of a plain or gzipped file. Damage ends it early, with a note."""
    read = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read1
    try:
        first = read(_CHUNK)
        if kind := _NOT_TEXT.match(first):
            raise NotTextError(
                f"{name} is {str(kind.lastgroup).replace('_', ' ')}. Give the doctor logs as plain"
                " text or .gz, or the folder that they were unpacked to."
            )
        yield first
        yield from iter(lambda: read(_CHUNK), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        note(f"{name} is damaged or cut short ({error}), and was read only that far.")
