"""Recordings: one SQLite file for each process, with its samples over time.

`load` gives the last sample and `history` all of them. `dump` writes a recording of one sample,
a `Writer` appends `Sample`s to one, and a `Recorder` keeps a folder of them up to date.
"""

from acl_guard.ledger.recording.reader import history
from acl_guard.ledger.recording.recorder import Recorder, file_name, has_ended
from acl_guard.ledger.recording.series import History
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store.reader import find, is_recording
from acl_guard.ledger.store.samples import Sample
from acl_guard.ledger.store.writer import Writer, dump

__all__ = [
    "History", "Recorder", "Sample", "Writer", "dump", "file_name", "find", "has_ended", "history",
    "is_recording", "load",
]  # fmt: skip

load = Snapshot.load
