"""Reads the scheduler's stream dumps, and follows their waits to the blocking task."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from acl_guard.analysis.waits import Queues, Task
from acl_guard.doctor.model import Evidence
from acl_guard.doctor.processes import CASCADE_SECONDS
from acl_guard.doctor.signatures import Signature
from acl_guard.doctor.traces import Conclusion

_PAIR = re.compile(r"\b(\w{1,32}) ?= ?(\d{1,20})\b")
_LABEL = re.compile(r"sqe_type ?= ?\d+, *([A-Za-z][A-Za-z ]*)(?:,|\s*$)")
_HOST_SYNC_FLAG = 0x8000
_UNLISTED = "not in the dump"
_KEPT_DUMPS = 64
_SHOWN_PATHS = 4
_SEE_THE_LINES = "To see the program's own lines, run it under `acl-guard run --stall 60`."


class _Slot(NamedTuple):
    position: int
    label: str
    line: Evidence


@dataclass
class _Stream:
    head: int
    tail: int
    enabled: bool
    line: Evidence
    slots: dict[int, Task[_Slot]] = field(default_factory=dict)

    def pending(self) -> list[Task[_Slot]]:
        """The slots from head up to tail, round the ring."""
        if self.head == self.tail:
            return []
        unlisted = Task("work", (), _Slot(self.head, _UNLISTED, self.line))
        slots = {self.head: unlisted} | self.slots
        if self.head < self.tail:
            return [slots[at] for at in sorted(slots) if self.head <= at < self.tail]
        order = sorted(slots, key=lambda at: (at < self.head, at))
        return [slots[at] for at in order if at >= self.head or at < self.tail]


@dataclass
class _Dump:
    pid: int | None
    time: float
    timeouts: dict[int, Evidence] = field(default_factory=dict)
    streams: dict[int, _Stream] = field(default_factory=dict)


class DumpReader:
    """Collects the dumps in one file. IDs mean something only within one dump of one process."""

    TERMS = frozenset(
        {"stars_wait_sqe_is_timeout", "sq_fsm=", "sq_en=", *(f"{n}: stream_id=" for n in range(10))}
    )

    def __init__(self) -> None:
        self._dumps: list[_Dump] = []
        self._open: dict[int | None, _Dump] = {}
        self._streams: dict[int, _Stream] = {}

    def read(self, line: Evidence, time: float) -> None:
        """Take in one line that has one of `TERMS`."""
        if "stream_id" not in line.text:
            return
        values = {key: int(value) for key, value in _PAIR.findall(line.text)}
        if "stream_id" not in values:
            return
        stream = values["stream_id"] & ~_HOST_SYNC_FLAG
        if "stars_wait_sqe_is_timeout" in line.text:
            self._dump_for(values.get("sq_pid"), stream, time).timeouts.setdefault(stream, line)
        elif values.keys() >= {"head", "tail", "rtsq_id"}:
            block = _Stream(values["head"], values["tail"], values.get("sq_en") != 0, line)
            pid = values.get("pid") if "sq_en" in values else None
            self._dump_for(pid, stream, time).streams[stream] = self._streams[stream] = block
        elif values.keys() >= {"pos", "sqe_type"} and stream in self._streams:
            self._streams[stream].slots[values["pos"]] = _task(values, line)

    def conclusions(self) -> Iterator[Conclusion]:
        """One for each dump that shows a stuck stream."""
        for dump in self._dumps:
            queues = Queues({name: stream.pending() for name, stream in dump.streams.items()})
            waiting = [name for name in queues.pending if queues.head(name).kind == "wait"]
            awaited = {holder for name in waiting for holder in queues.awaited(name)}
            # Without the timeout's own line, start from a stream that nobody waits for.
            starts = dump.timeouts or sorted(waiting, key=awaited.__contains__)
            listed = [name for name in starts if name in queues.pending]
            listed = [name for name in listed if queues.head(name).origin.label != _UNLISTED]
            if listed:
                yield _explain(dump, queues, listed[0])

    def _dump_for(self, pid: int | None, stream: int, time: float) -> _Dump:
        if pid is None and self._dumps:
            pid = self._dumps[-1].pid
        dump = self._open.get(pid)
        if dump is None or stream in dump.streams or time - dump.time > CASCADE_SECONDS:
            dump = self._open[pid] = _Dump(pid, time)
            self._dumps.append(dump)
            if len(self._dumps) > _KEPT_DUMPS:
                del self._dumps[_KEPT_DUMPS // 2]
        return dump


def _task(values: dict[str, int], line: Evidence) -> Task[_Slot]:
    match = _LABEL.search(line.text)
    label = match[1].strip() if match else f"task of type {values['sqe_type']}"
    slot = _Slot(values["pos"], label, line)
    # The numbers of the types differ between chips, so go by the label.
    if "event_id" in values and label.lower() == "event wait":
        return Task("wait", (values["event_id"],), slot)
    if "event_id" in values and label.lower() == "event record":
        return Task("record", (values["event_id"],), slot)
    if "event wait".startswith(label.lower()):  # The line was cut off.
        slot = slot._replace(label=_UNLISTED)
    return Task("work", (), slot)


def _explain(dump: _Dump, queues: Queues[int, _Slot], start: int) -> Conclusion:
    trail = queues.trace(start)
    paths = trail.paths[:_SHOWN_PATHS] or (trail.approach + trail.cycle,)
    streams = dict.fromkeys(stream for path in paths for stream in path)
    evidence = [dump.timeouts[start]] if start in dump.timeouts else []
    for stream in streams:
        evidence.append(queues.head(stream).origin.line)
        evidence += (record.origin.line for record in queues.awaited(stream).values())
    steps = " ".join(_step(dump, queues, stream) for stream in streams)
    end = queues.head(paths[0][-1])
    if trail.cycle:
        ring = " -> ".join(f"stream {stream}" for stream in (*trail.cycle, trail.cycle[0]))
        cause, steps = "deadlock", f"The waits form a cycle: {ring}. {steps}"
        advice = "Queue each record before the wait that depends on it."
    elif end.kind == "wait":
        cause = "event-wait-hang"
        advice = "Check that every path records the event, and that no reset comes before the wait."
    elif "notify" in end.origin.label.lower() and "wait" in end.origin.label.lower():
        cause = "peer-rank-stuck"
        advice = "A notify wait usually leads to another rank: give the doctor every rank's logs."
    else:
        cause = "event-wait-hang" if len(streams) > 1 else "blocked-in-runtime"
        advice = "Find out why the blocking task does not finish; for a kernel, ask the vendor."
    signature = Signature(
        "stream-dump",
        summary=steps,
        advice=f"{advice} {_SEE_THE_LINES}",
        cause=cause,
        role="cause" if trail.cycle else "timeout",
        certainty="known" if trail.cycle or (dump.timeouts and len(paths) == 1) else "likely",
        overrides=("event-wait", "some-wait"),
    )
    return Conclusion(signature, tuple(dict.fromkeys(evidence)), dump.time, dump.pid)


def _step(dump: _Dump, queues: Queues[int, _Slot], stream: int) -> str:
    head = queues.head(stream)
    if head.kind != "wait":
        state = "" if dump.streams[stream].enabled else " That stream is not enabled (sq_en=0)."
        slot = head.origin
        return f"The blocker is stream {stream} pos {slot.position} ({slot.label}).{state}"
    wait = f"At pos {head.origin.position}, stream {stream} waits for event {head.signals[0]}"
    records = [
        f"stream {holder} pos {record.origin.position}"
        for holder, record in queues.awaited(stream).items()
    ]
    if records:
        return f"{wait}, whose record is still queued at {' and at '.join(records)}."
    return (
        f"{wait}, and no record of it is pending: it was never submitted, was already consumed,"
        " or is missing from the dump."
    )
