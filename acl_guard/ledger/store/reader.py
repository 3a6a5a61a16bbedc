"""Reads recordings, and refuses what is not a whole one."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from acl_guard.errors import InputError
from acl_guard.ledger.model import State
from acl_guard.ledger.store import codec, schema

_State = TypeVar("_State", bound=State)

_MAGIC = b"SQLite format 3\0"
_LOCK_TIMEOUT = 30.0  # Seconds to wait for the writer.
_DAMAGE = (sqlite3.Error, zlib.error, ValueError, TypeError, LookupError, AttributeError,
           OverflowError, RecursionError)  # fmt: skip


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a file that starts as a recording does. It may still be damaged."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(_MAGIC) and header[68:] == schema.APPLICATION_ID.to_bytes(4, "big")


def find(folder: str | os.PathLike[str]) -> list[Path]:
    """The recordings in and below a folder, with any damaged file that is named like one."""
    return sorted(
        path
        for path in Path(folder).rglob("*")
        if not path.name.startswith(".") and (path.suffix == schema.SUFFIX or is_recording(path))
    )


def load(cls: type[_State], path: str | os.PathLike[str]) -> _State:
    """The last sample of a recording, whole."""
    with opened(Path(path)) as db:
        state: _State = codec.decode(cls, latest(db), schema.read_tables(db))
        return state


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a recording. Whatever goes wrong in the block is put down to it."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Name a recording.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: permission denied.")
    try:
        with ExitStack() as stack:
            source = _recoverable(path, stack)
            db = stack.enter_context(closing(schema.connect(source, _LOCK_TIMEOUT)))
            db.execute("BEGIN")
            owner, version, page_size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "page_size")
            )
            if owner != schema.APPLICATION_ID or source.stat().st_size % page_size:
                raise ValueError("it ends within a page")
            if version > schema.VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this acl_guard reads up to"
                    f" {schema.VERSION}. Upgrade acl_guard to read it."
                )
            yield db
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(_refusal(path, error)) from error


def _recoverable(path: Path, stack: ExitStack) -> Path:
    """`path`, or a copy if a killed writer left half a sample that we may not undo in place."""
    journal = schema.journal_of(path)
    if not journal.exists() or all(os.access(p, os.W_OK) for p in (path, path.parent)):
        return path
    try:
        with closing(schema.connect(path, _LOCK_TIMEOUT)) as db:
            db.execute("PRAGMA user_version")
    except sqlite3.OperationalError:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.name
        shutil.copyfile(journal, schema.journal_of(copy))
        return shutil.copyfile(path, copy)
    return path


def _refusal(path: Path, error: Exception) -> str:
    if not is_recording(path):
        what = "is not an acl_guard recording" if path.stat().st_size else "is empty"
        return f"{path} {what}. Recordings come from `run --record`, `dump` and `Monitor`."
    if "locked" in str(error) or "disk I/O" in str(error):
        return f"{path} cannot be read where it is ({error}). Copy it to a local disk."
    return f"{path} is truncated or damaged ({error}). If it is a copy, copy it again."


def latest(db: sqlite3.Connection, without: str = "") -> dict[str, Any]:
    """The fields of the last sample, as JSON values."""
    rows = db.execute("SELECT field, value FROM latest WHERE field != ?", (without,))
    return {field: json.loads(value) for field, value in rows}
