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
from typing import Any

import numpy as np

from acl_guard.errors import InputError
from acl_guard.ledger import codec, schema
from acl_guard.ledger.history import Floats, History, Integers
from acl_guard.ledger.model import DEVICE_FIGURES, Site
from acl_guard.ledger.snapshot import Snapshot

_MAGIC = b"SQLite format 3\0"
_PATIENCE = 30.0  # Seconds to wait for the writer.
_MAX_CELLS = 2**28  # Sites times samples: 4 GiB of arrays.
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


def load(path: str | os.PathLike[str]) -> Snapshot:
    """The last sample of a recording, whole."""
    with _opened(Path(path)) as db:
        snapshot: Snapshot = codec.decode(Snapshot, _latest(db), schema.read_tables(db))
        return snapshot


def history(path: str | os.PathLike[str]) -> History:
    """Every sample of a recording, as arrays."""
    with _opened(Path(path)) as db:
        fields = _latest(db, without="stream_ops") | {"stream_ops_complete": False}
        tables = schema.read_tables(db)
        rows = db.execute(
            "SELECT time, step, rss, io_pressure, calls_in_flight, devices, totals"
            " FROM samples ORDER BY id"
        ).fetchall()
        db.execute("COMMIT")  # The writer need not wait for the arithmetic.
        time, step, rss, io_pressure, in_flight, devices, totals = zip(*rows, strict=True)
        if len(tables[Site]) * len(rows) > _MAX_CELLS:
            raise InputError(
                f"{path} has {len(tables[Site]):,} sites in {len(rows):,} samples, and the limit"
                f" is {_MAX_CELLS:,} for their product."
            )
        counts, nbytes = _totals(totals, len(tables[Site]))
        return History(
            latest=codec.decode(Snapshot, fields, tables),
            finished=bool(fields["finished"]),
            time=_forwards(np.array(time, float)),
            step=np.array(step, np.int64),
            sites=tuple(tables[Site]),
            counts=counts,
            bytes=nbytes,
            rss=np.array(rss, float),
            io_pressure=np.array(io_pressure, float),
            calls_in_flight=np.array(in_flight, np.int64),
            devices=_devices(devices),
        )


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a recording. Whatever goes wrong in the block is put down to it."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Name a recording.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: permission denied.")
    try:
        with ExitStack() as stack:
            source = _recoverable(path, stack)
            db = stack.enter_context(closing(schema.connect(source, _PATIENCE)))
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
        with closing(schema.connect(path, _PATIENCE)) as db:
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


def _latest(db: sqlite3.Connection, without: str = "") -> dict[str, Any]:
    rows = db.execute("SELECT field, value FROM latest WHERE field != ?", (without,))
    return {field: json.loads(value) for field, value in rows}


def _forwards(time: Floats) -> Floats:
    """Undo steps of the clock backwards. The last time stays as it is."""
    if not (abs(time) < 1e11).all():  # The year 5000. NaN fails too.
        raise ValueError("a sample has no possible time")
    setbacks = np.minimum(np.diff(time, append=time[-1]), 0)
    return np.asarray(time + np.cumsum(setbacks[::-1])[::-1])


def _totals(blobs: tuple[bytes, ...], sites: int) -> tuple[Integers, Integers]:
    counts, nbytes = np.zeros((2, len(blobs), sites), np.int64)
    for n, blob in enumerate(blobs):
        if n and blob == blobs[n - 1]:
            counts[n], nbytes[n] = counts[n - 1], nbytes[n - 1]
            continue
        inflater = zlib.decompressobj()
        data = inflater.decompress(blob, 8 * len(schema.TOTALS) * sites + 1)
        if not inflater.eof:
            raise ValueError("a sample's totals have the wrong length")
        columns = np.frombuffer(data, "<i8").reshape(len(schema.TOTALS), -1)
        counts[n][columns[0]], nbytes[n][columns[0]] = columns[1], columns[2]
    return counts.T, nbytes.T


def _devices(texts: tuple[str, ...]) -> dict[int, dict[str, Floats]]:
    distinct = {text: n for n, text in enumerate(dict.fromkeys(texts))}
    rows: dict[int, list[Any]] = {}
    for n, states in enumerate(schema.parse_all(list(distinct))):
        for state in states:
            if state["index"] not in rows:
                rows[state["index"]] = [[None] * len(DEVICE_FIGURES)] * len(distinct)
            rows[state["index"]][n] = [state.get(name) for name in DEVICE_FIGURES]
    order = [distinct[text] for text in texts]
    return {
        index: dict(zip(DEVICE_FIGURES, np.array(table, float)[order].T, strict=True))
        for index, table in rows.items()
    }
