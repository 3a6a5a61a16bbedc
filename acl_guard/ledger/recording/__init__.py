"""Recordings: one SQLite file for each process, with its samples over time.

`load` gives the last sample and `history` all of them. `dump` writes a recording of one sample,
and a `Recorder` keeps a folder of recordings up to date.
"""

from acl_guard.ledger.recording.reader import history
from acl_guard.ledger.recording.recorder import Recorder, file_name, has_ended
from acl_guard.ledger.recording.series import History
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store.reader import find, is_recording
from acl_guard.ledger.store.writer import dump

__all__ = [
    "History", "Recorder", "dump", "file_name", "find", "has_ended", "history", "is_recording",
    "load",
]  # fmt: skip

load = Snapshot.load
