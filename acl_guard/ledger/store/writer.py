"""Writes one process's recording, a transaction at a time, and keeps it small."""

from __future__ import annotations

import dataclasses
import os
import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from acl_guard.errors import InputError
from acl_guard.ledger.model import State
from acl_guard.ledger.store import codec, schema
from acl_guard.ledger.store.samples import (
    NEVER_THINNED,
    Row,
    Sample,
    thinned_out,
    to_row,
    with_host_figures,
)

MAX_SAMPLES = 4096
MAX_BYTES = 40_000_000
_LOCK_TIMEOUT = 2.0  # Seconds to wait for a reader before the sample is given up.


class TakenError(InputError):
    """The file is another process's recording."""


class Writer:
    """Appends to the recording at `path`. No file stays open between calls."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._encoder: codec.Encoder | None = None

    def append(self, samples: Iterable[Sample], *, last: bool = False) -> None:
        """Add all of `samples`, or raise OSError and add none. `last` says that no more follow."""
        if not self.path.exists() or not self.path.stat().st_size:
            self.replace(samples, last=last)
        else:
            self._write(self.path, list(samples), last)

    def replace(self, samples: Iterable[Sample], *, last: bool = False) -> None:
        """Start a new recording. It takes the place of the old file only once it is whole."""
        target = self.path.resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"{self.path} is not a regular file. Name a file to write.")
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            draft.touch(mode=0o600)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        try:
            self._write(draft, list(samples), last, new=True)
            schema.journal_of(target).unlink(missing_ok=True)  # It would be applied to our file.
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            schema.journal_of(draft).unlink(missing_ok=True)

    def _write(self, path: Path, samples: list[Sample], last: bool, new: bool = False) -> None:
        # After a failure the encoder knows of records that the file lacks, so it is dropped.
        encoder, self._encoder = self._encoder, None
        snapshot = samples[-1].snapshot
        try:
            with closing(schema.connect(path, _LOCK_TIMEOUT)) as db:
                db.executescript(f"BEGIN IMMEDIATE; {schema.CREATE if new else ''}")
                owner = db.execute("SELECT value FROM latest WHERE field = 'process'").fetchone()
                if owner and schema.parse_all(owner)[0]["id"] != snapshot.process.id:
                    raise TakenError(f"{path} is the recording of another process.")
                if encoder is None or encoder.sizes != _table_sizes(db):
                    encoder = codec.Encoder(schema.read_tables(db))
                rows = (to_row(sample, encoder.number) for sample in samples)
                db.executemany(f"INSERT INTO samples VALUES (NULL{', ?' * len(Row._fields)})", rows)
                _set_latest(db, encoder, snapshot, last)
                _thin(db)
                db.execute("COMMIT")
        except sqlite3.Error as error:
            raise OSError(f"cannot write {self.path}: {error}") from error
        self._encoder = encoder


def dump(snapshot: State, path: str | os.PathLike[str]) -> None:
    """Save a recording of one sample. If that fails, a file already at `path` stays as it was."""
    Writer(path).replace([with_host_figures(snapshot)], last=True)


def _table_sizes(db: sqlite3.Connection) -> dict[type, int]:
    return {
        cls: db.execute(f"SELECT coalesce(max(id) + 1, 0) FROM {name}").fetchone()[0]
        for cls, name in schema.TABLE_OF.items()
    }


def _set_latest(
    db: sqlite3.Connection, encoder: codec.Encoder, snapshot: State, last: bool
) -> None:
    fields = {field.name: getattr(snapshot, field.name) for field in dataclasses.fields(snapshot)}
    for name, value in (fields | {"finished": last}).items():
        db.execute(
            "REPLACE INTO latest VALUES (?, ?)", (name, schema.to_text(encoder.encode(value)))
        )
    for cls, number, record in encoder.fresh:
        table = schema.TABLE_OF[cls]
        db.execute(f"INSERT INTO {table} VALUES (?, ?)", (number, schema.to_text(record)))
    encoder.fresh.clear()


def _thin(db: sqlite3.Connection) -> None:
    while True:
        (count,) = db.execute("SELECT count(*) FROM samples").fetchone()
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        if count <= NEVER_THINNED or (count <= MAX_SAMPLES and (pages - free) * size <= MAX_BYTES):
            return
        ids = [row[0] for row in db.execute("SELECT id FROM samples ORDER BY id")]
        dropped = thinned_out(ids, MAX_SAMPLES)
        db.executemany("DELETE FROM samples WHERE id = ?", [(number,) for number in dropped])
