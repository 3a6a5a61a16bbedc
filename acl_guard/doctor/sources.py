"""Reads whatever the user names (pids, recordings, logs, folders, stdin) into one diagnosis."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from acl_guard.doctor import files, logs
from acl_guard.doctor.model import Diagnosis, Finding
from acl_guard.doctor.reader import LogReader
from acl_guard.doctor.signatures import Signatures
from acl_guard.errors import InputError

if TYPE_CHECKING:
    from acl_guard.ledger.snapshot import Snapshot

Progress = Callable[[int, int], None]
"""Takes the bytes read so far, and the total, which is 0 when it is not known."""

_SQLITE = b"SQLite format 3\0"
_SHORTAGES = ("-exhausted", "device-out-of-memory", "device-busy")
_VAGUE = ("other", "blocked-in-runtime", "none")


@dataclass
class _Sources:
    pids: list[int] = field(default_factory=list)
    recordings: list[Path] = field(default_factory=list)
    logs: dict[Path, bool] = field(default_factory=dict)
    """Whether each was named, rather than found in a folder."""
    stdin: bool = False


def diagnose(
    names: Sequence[str],
    signature_files: Sequence[Path] = (),
    progress: Progress = lambda done, total: None,
) -> Diagnosis:
    """Why the job behind these sources hangs or died. `-` is standard input."""
    signatures = Signatures(signature_files)
    sources = _sort_out(names)
    found = []
    if sources.logs or sources.stdin:
        found.append(_from_logs(sources, LogReader(signatures), progress))
    if sources.pids or sources.recordings:
        found.append(_from_ledgers(sources))
    diagnosis = _combine(found)
    if sources.recordings:
        from acl_guard.doctor.pressure import with_io_pressure

        first, *further = (
            with_io_pressure(finding, sources.recordings)
            for finding in (diagnosis.first, *diagnosis.further)
        )
        return Diagnosis(first, tuple(further), diagnosis.notes)
    return diagnosis


def _sort_out(names: Sequence[str]) -> _Sources:
    sources = _Sources()
    for name in dict.fromkeys(names):
        path = Path(name)
        if name == "-":
            if sys.stdin is None:
                raise InputError("Standard input is closed. Pipe a log in, or name a file.")
            sources.stdin = True
        elif name.isascii() and name.isdecimal() and len(name) < 10 and not path.exists():
            sources.pids.append(int(name))
        elif not name or not path.exists():
            raise InputError(
                f"{name!r} does not exist. Name a pid, a file, a folder or - for stdin."
            )
        elif path.is_dir():
            found = [*files.find_logs(path), *path.rglob("[!.]*.aclrec")]
            if not found:
                raise InputError(
                    f"{name} holds no recording, and no .log, .txt, .out or .err file."
                )
            for each in found:
                _add_file(sources, each, named=False)
        else:
            _add_file(sources, path, named=True)
    return sources


def _add_file(sources: _Sources, path: Path, *, named: bool) -> None:
    start = b""
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            start = file.read(len(_SQLITE))
    if path.suffix == ".aclrec" or (start == _SQLITE and (named or _is_recording(path))):
        if path not in sources.recordings:
            sources.recordings.append(path)
    else:
        sources.logs[path] = named


def _is_recording(path: Path) -> bool:
    from acl_guard.ledger import recording

    return recording.is_recording(path)


def _from_logs(sources: _Sources, reader: LogReader, progress: Progress) -> Diagnosis:
    paths = sorted(sources.logs, key=files.reading_order)
    damage: list[str] = []
    total = 0 if sources.stdin else sum(path.stat().st_size for path in paths)
    done = 0

    def read(file: io.BufferedReader, name: str) -> Iterator[bytes]:
        nonlocal done
        before = done
        for chunk in files.chunks(file, name, damage.append):
            done = before + file.tell() if file.seekable() else done + len(chunk)
            progress(done, total)
            yield chunk

    for path in paths:
        with path.open("rb") as file:
            try:
                reader.read(str(path), read(file, str(path)))
            except files.NotTextError:
                if sources.logs[path]:
                    raise
    if sources.stdin:
        reader.read("<stdin>", read(cast(io.BufferedReader, sys.stdin.buffer), "<stdin>"))
    diagnosis = logs.diagnose(reader)
    if damage and diagnosis.cause == "none":
        diagnosis = replace(diagnosis, first=replace(diagnosis.first, certainty="unknown"))
    return replace(diagnosis, notes=(*diagnosis.notes, *damage, *files.rotation_notes(paths)))


def _from_ledgers(sources: _Sources) -> Diagnosis:
    from acl_guard.doctor import live
    from acl_guard.ledger import recording

    recorded = [recording.load(path) for path in sources.recordings]

    def look() -> list[Snapshot]:
        current = [snapshot for pid in sources.pids for snapshot in _read_job(pid)]
        latest = sorted([*recorded, *current], key=lambda snapshot: snapshot.time)
        return list({snapshot.process.id: snapshot for snapshot in latest}.values())

    snapshots = look()
    if sources.pids and any(snapshot.process.state == "live" for snapshot in snapshots):
        # A hang that has only just begun looks like progress, until a second look.
        newest = max((call.started for s in snapshots for call in s.calls), default=0)
        if (wait := newest + live.STALLED_AFTER - time.time()) > 0:
            time.sleep(min(wait, live.STALLED_AFTER) + 0.05)
            snapshots = look()
    return live.diagnose(snapshots)


def _read_job(pid: int) -> list[Snapshot]:
    """The process's own ledger, or those of its descendants if it is a launcher."""
    from acl_guard.ledger import host

    try:
        return [host.read_pid(pid)]
    except InputError:
        running = (s for s in host.read_all() if s.process.state == "live")
        if workers := [s for s in running if pid in _ancestors(s.process.pid)]:
            return workers
        raise


def _ancestors(pid: int) -> Iterator[int]:
    while pid > 1:
        try:
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except OSError:
            return
        yield pid


def _combine(found: list[Diagnosis]) -> Diagnosis:
    """Logs and ledgers tell of the same job. The more definite of the two leads."""
    if len(found) == 1:
        return found[0]

    def vagueness(finding: Finding) -> tuple[bool, ...]:
        unknown = finding.certainty == "unknown"
        return finding.cause == "none", finding.cause in _VAGUE, finding.cause == "none" and unknown

    first, second = sorted((diagnosis.first for diagnosis in found), key=vagueness)
    further = [finding for diagnosis in found for finding in diagnosis.further]
    if second.cause == "restart-too-soon" and first.cause.endswith(_SHORTAGES):
        first, second = second, first
    is_restart = first.cause == "restart-too-soon" and second.cause.endswith(_SHORTAGES)
    if second.cause == first.cause or is_restart:
        first = replace(first, evidence=first.evidence + second.evidence)
    elif second.cause != "none":
        further.insert(0, second)
    return Diagnosis(first, tuple(further), tuple(n for d in found for n in d.notes))
