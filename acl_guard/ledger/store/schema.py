"""The tables of a recording, as docs/recording-format.md describes them."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acl_guard.ledger.model import Frame, Site
from acl_guard.ledger.store import codec

APPLICATION_ID = int.from_bytes(b"ACLG", "big")
VERSION = 1
SUFFIX = ".aclrec"

TABLE_OF: dict[type, str] = {Frame: "frames", Site: "sites"}
TOTALS = ("site", "count", "bytes", "peak_count", "peak_bytes")
"""The columns of `samples.totals`: each is a run of little-endian 64-bit integers."""

CREATE = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE latest (field TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE frames (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sites (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE samples (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    step INTEGER NOT NULL,
    rss INTEGER,
    io_pressure REAL,
    calls_in_flight INTEGER NOT NULL,
    devices TEXT NOT NULL,
    totals BLOB NOT NULL,
    calls INTEGER,
    transfers INTEGER,
    serial INTEGER,
    cohorts BLOB
);
"""


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    """Open a file that exists. Readers ask to write too, so as to undo a half-written sample."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None)


def journal_of(path: Path) -> Path:
    """Where SQLite keeps what it needs to undo a write to `path`."""
    return path.with_name(f"{path.name}-journal")


def read_tables(db: sqlite3.Connection) -> codec.Tables:
    """The frames and sites of a recording."""
    return codec.decode_tables({cls: _records(db, name) for cls, name in TABLE_OF.items()})


def _records(db: sqlite3.Connection, table: str) -> Iterator[Any]:
    cursor = db.execute(f"SELECT value FROM {table} ORDER BY id")
    while rows := cursor.fetchmany(1024):
        yield from parse_all([row[0] for row in rows])


def parse_all(texts: list[str]) -> Any:
    """Parse many JSON texts in one call, which is several times faster than one by one."""
    return json.loads(f"[{','.join(texts)}]")


def to_text(value: Any) -> str:
    """Write JSON in ASCII, which also carries file names that are not valid UTF-8."""
    return json.dumps(value, separators=(",", ":"))
