"""Reads every sample of a recording into arrays."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from acl_guard.errors import InputError
from acl_guard.ledger.model import DEVICE_FIGURES, Site
from acl_guard.ledger.recording.series import Floats, History, Integers
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store import codec, schema
from acl_guard.ledger.store.reader import latest, opened

_MAX_CELLS = 2**28  # Sites times samples: 4 GiB of arrays.


def history(path: str | os.PathLike[str]) -> History:
    """Every sample of a recording, as arrays."""
    with opened(Path(path)) as db:
        fields = latest(db, without="stream_ops") | {"stream_ops_complete": False}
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
