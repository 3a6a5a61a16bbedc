"""Reads every sample of a recording into arrays."""

from __future__ import annotations

import contextlib
import functools
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acl_guard.errors import InputError
from acl_guard.ledger.model import COHORTS, DEVICE_FIGURES, Site
from acl_guard.ledger.recording import table
from acl_guard.ledger.recording.series import Floats, History, Integers
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store import codec, schema
from acl_guard.ledger.store.reader import latest, opened
from acl_guard.ledger.store.samples import Row


def history(path: str | os.PathLike[str]) -> History:
    """Every sample of a recording, as arrays."""
    with opened(Path(path)) as db:
        fields = latest(db, without="stream_ops") | {"stream_ops_complete": False}
        tables = schema.read_tables(db)
        present = {column[1] for column in db.execute("PRAGMA table_info(samples)")}
        names = ("NULL" if n in Row._field_defaults.keys() - present else n for n in Row._fields)
        rows = db.execute(f"SELECT {', '.join(names)} FROM samples ORDER BY id").fetchall()
        db.execute("COMMIT")  # The writer need not wait for the arithmetic.
        last = codec.decode(Snapshot, fields, tables)
        try:
            return from_rows(rows, tables[Site], last, finished=bool(fields["finished"]))
        except MemoryError:
            raise InputError(
                f"{path} is too large to read: its sites change more than {table.MOST_CHANGES:,}"
                " times, or this host is short of memory. Record with a longer --every."
            ) from None


def from_rows(
    rows: Sequence[Row], sites: Sequence[Site], last: Snapshot, *, finished: bool
) -> History:
    """The history that stored samples tell. Their site numbers are places in `sites`."""
    time, step, rss, io_pressure, in_flight, devices, totals, calls, transfers, serial, cohorts = (
        zip(*rows, strict=True)
    )
    held = (_columns(blob, len(schema.TOTALS), len(sites))[:3] for blob in totals)
    counts, nbytes = table.tables(held, 2, len(sites))
    return History(
        latest=last,
        finished=finished,
        time=_forwards(np.array(time, float)),
        step=np.array(step, np.int64),
        calls=np.array(calls, float),
        transfers=np.array(transfers, float),
        sites=tuple(sites),
        open=(counts, nbytes),
        serial=np.array(serial, float),
        cohorts=functools.partial(_cohorts, totals, cohorts, len(sites)),
        rss=np.array(rss, float),
        io_pressure=np.array(io_pressure, float),
        calls_in_flight=np.array(in_flight, np.int64),
        devices=_devices(devices),
    )


def _forwards(time: Floats) -> Floats:
    """Undo steps of the clock backwards. The last time stays as it is."""
    if not (abs(time) < 1e11).all():  # The year 5000. NaN fails too.
        raise ValueError("a sample has no possible time")
    setbacks = np.minimum(np.diff(time, append=time[-1]), 0)
    return np.asarray(time + np.cumsum(setbacks[::-1])[::-1])


def _cohorts(
    totals: Sequence[bytes], cohorts: Sequence[bytes | None], sites: int, sample: int
) -> dict[int, Integers]:
    numbers = _columns(totals[sample], len(schema.TOTALS), sites)[0].tolist()
    with contextlib.suppress(zlib.error, ValueError, TypeError):  # The totals still stand.
        columns = _columns(cohorts[sample] or b"", 2 * COHORTS, sites)
        return dict(zip(numbers, columns.T.reshape(-1, 2, COHORTS), strict=True))
    return {}


def _columns(blob: bytes, count: int, sites: int) -> Integers:
    inflater = zlib.decompressobj()
    data = inflater.decompress(blob, 8 * count * sites + 1)
    if not inflater.eof:
        raise ValueError("a sample's totals have the wrong length")
    return np.frombuffer(data, "<i8").reshape(count, -1)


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
