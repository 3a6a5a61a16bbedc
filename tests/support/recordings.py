"""Writes made-up recordings from docs/recording-format.md alone, with none of the product."""

import json
import sqlite3
import struct
import tempfile
import zlib
from collections import namedtuple
from contextlib import closing
from pathlib import Path

from waiting import wait_until

import acl_guard as ag


def _record(name, required, **optional):
    return namedtuple(name, [*required.split(), *optional], defaults=optional.values())


Frame = _record("Frame", "file line function", library="")
Site = _record(
    "Site", "kind stack",
    device=None, function="", label="", held="", indirect=False, reclaimed=False, note="",
)  # fmt: skip
Group = _record("Group", "site count bytes", peak_count=0, peak_bytes=0, pid=0, rank=None)
Finding = _record("Finding", "code message sites", kind="", thread="", count=1, pid=0, rank=None)
Shortage = _record("Shortage", "time code request holders", recovered=False)
Call = _record(
    "Call", "thread_id thread_name function started in_flight stack", stream=None, event=None
)
StreamOp = _record("StreamOp", "op stream event context stack", latching=False)
DeviceState = _record(
    "DeviceState", "index physical",
    set_count=0, free_bytes=None, total_bytes=None, free_streams=None, free_events=None,
    torch_allocated=None, torch_reserved=None,
)  # fmt: skip
Process = _record(
    "Process", "id host pid program started state", rank=None, attempt=0, chip="", simulated=False
)
Coverage = _record("Coverage", "calls gaps", notes=())
State = _record(
    "State", "process time",
    groups=(), findings=(), coverage=Coverage({}, {}), step=0, init_count=0, devices=(),
    shortages=(), calls=(), stream_ops=(), stream_ops_complete=True,
)  # fmt: skip
"""The fields of the table `latest`, which are those of a Snapshot."""
Sample = _record("Sample", "state", rss=None, io_pressure=None)

_RECORD_IN = {
    "process": Process, "groups": Group, "findings": Finding, "coverage": Coverage,
    "devices": DeviceState, "shortages": Shortage, "calls": Call, "stream_ops": StreamOp,
    "request": Group, "holders": Group, "site": Site, "stack": Frame, "sites": Frame,
}  # fmt: skip

_SCHEMA = """
    PRAGMA synchronous = OFF;
    BEGIN;
    PRAGMA application_id = 0x41434C47;
    PRAGMA user_version = 1;
    CREATE TABLE IF NOT EXISTS latest (field TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS frames (id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS sites (id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS samples (
        id INTEGER PRIMARY KEY, time REAL, step, rss, io_pressure, calls_in_flight, devices, totals
    );
"""
_INSERT = """
    INSERT INTO samples (time, step, rss, io_pressure, calls_in_flight, devices, totals)
    VALUES (?, ?, ?, ?, ?, ?, ?)
"""


class _Encoder:
    """Gives JSON values, in which a frame or a site is its id in the file."""

    def __init__(self, db):
        self._db, self._ids = db, {}

    def encode(self, value):
        if isinstance(value, Frame | Site):
            if value not in self._ids:
                self._ids[value] = self._store(value)
            return self._ids[value]
        if hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {key: self.encode(item) for key, item in value.items()}
        return list(map(self.encode, value)) if isinstance(value, tuple) else value

    def text(self, value):
        return json.dumps(self.encode(value), separators=(",", ":"))

    def _store(self, record):
        table, text = (
            "frames" if isinstance(record, Frame) else "sites",
            self.text(record._asdict()),
        )
        if known := self._db.execute(f"SELECT id FROM {table} WHERE value = ?", [text]).fetchone():
            return known[0]
        return self._db.execute(
            f"INSERT INTO {table} SELECT count(*), ? FROM {table}", [text]
        ).lastrowid


def append(path, samples, finished=True):
    """Add samples to the recording at `path`, which need not exist. Nothing is thinned."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(_SCHEMA)
        encoder = _Encoder(db)
        for state, rss, io_pressure in samples:
            rows = [(encoder.encode(group.site), *group[1:5]) for group in state.groups]
            columns = [number for column in zip(*rows, strict=True) for number in column]
            totals = zlib.compress(struct.pack(f"<{len(columns)}q", *columns))
            in_flight = sum(call.in_flight for call in state.calls)
            row = state.time, state.step, rss, io_pressure, in_flight, encoder.text(state.devices)
            db.execute(_INSERT, [*row, totals])
        for field, value in (state._asdict() | {"finished": finished}).items():
            db.execute("REPLACE INTO latest VALUES (?, ?)", [field, encoder.text(value)])
        db.execute("COMMIT")
    return path


def dump(state, path):
    """Write a recording of one sample."""
    Path(path).unlink(missing_ok=True)
    return append(path, [Sample(state)])


def as_snapshot(state):
    with tempfile.TemporaryDirectory() as folder:
        return ag.Snapshot.load(dump(state, Path(folder, "dump")))


def as_record(value, record=State):
    """A Snapshot or a part of one in this module's records, to compare with what was written."""
    if isinstance(value, dict):
        return {key: as_record(item, record) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(as_record(item, record) for item in value)
    if value is None or isinstance(value, str | int | float):
        return value
    return record(*(as_record(getattr(value, f), _RECORD_IN.get(f)) for f in record._fields))


def _sample_count(path):
    """How many samples have been written to a recording, or to those in a folder."""
    count = 0
    for file in [Path(path)] if Path(path).is_file() else Path(path).glob("*.aclrec"):
        with closing(sqlite3.connect(file, timeout=3600)) as db:
            count += db.execute("SELECT max(id) FROM samples").fetchone()[0]
    return count


def wait_for_a_sample(path):
    """Wait until the next sample is written there."""
    before = _sample_count(path)
    wait_until(lambda: _sample_count(path) > before)
