"""Turns a ledger's history of records, waits and resets into queues for the wait graph.

The host never sees how far a stream has got. It knows what was queued, and what a synchronise or
query has since proved done. A vector clock on each step says which steps must run before it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from acl_guard.analysis.waits import Queues, Task
from acl_guard.ledger.model import StreamOp
from acl_guard.ledger.snapshot import Snapshot

Clock = dict[int, int]
"""For each stream, how many of its steps are sure to have run."""


@dataclass(eq=False)
class Step:
    """A record, wait or reset that was queued."""

    op: StreamOp
    clock: Clock
    event: _Event
    record: Step | None = None
    """For a wait, the latest record of the event that was queued before it."""

    def is_within(self, clock: Clock) -> bool:
        """Whether it must have run by the time of `clock`."""
        return clock.get(self.op.stream, 0) >= self.clock[self.op.stream]


@dataclass(eq=False)
class _Event:
    is_whole: bool
    """Its history reaches back to its creation."""
    records: list[Step] = field(default_factory=list)
    resets: list[Step] = field(default_factory=list)
    waits: list[Step] = field(default_factory=list)
    raisers: list[Step] = field(default_factory=list)
    """The records since the latest reset."""


class Ordering:
    """What one process has queued on its streams."""

    def __init__(self, snapshot: Snapshot) -> None:
        complete = snapshot.stream_ops_complete
        self.steps: dict[int, list[Step]] = defaultdict(list)
        self._done: Clock = {}
        misuses = (f for f in snapshot.findings if f.code == "wait-without-record")
        self._unrecorded = {finding.sites.get("misused") for finding in misuses}
        self._events: dict[int, _Event] = defaultdict(lambda: _Event(is_whole=complete))
        for op in snapshot.stream_ops:
            if op.op in ("record", "wait", "reset"):
                self._queue(op)
            elif op.op == "created":
                self._events[op.event] = _Event(is_whole=True)
            else:
                for step in self._proved_by(op):
                    _advance(self._done, step.clock)

    def pending(self, stream: int) -> list[Step]:
        """The steps of `stream` that are not known to have run."""
        return self.steps.get(stream, [])[self._done.get(stream, 0) :]

    def latest_record(self, event: int) -> Step | None:
        """The record that a synchronise on `event` waits for."""
        return next(reversed(self._events[event].records), None)

    def queues(self, *, at_worst: bool) -> Queues[int, Step]:
        """The pending steps. Where the history allows either, a wait passes unless `at_worst`."""
        return Queues(
            {
                stream: [self._task(step, at_worst) for step in self.pending(stream)]
                for stream in self.steps
            }
        )

    def _task(self, step: Step, at_worst: bool) -> Task[Step]:
        if step.op.op == "record":
            return Task("record", (step,), step)
        sources = self._sources(step, at_worst) if step.op.op == "wait" else None
        if sources is None or any(source.is_within(self._done) for source in sources):
            return Task("work", (), step)
        return Task("wait", tuple(sources), step)

    def _sources(self, wait: Step, at_worst: bool) -> list[Step] | None:
        """The records of which any one lets `wait` pass, or None if it needs none that we know."""
        if not wait.op.latching:
            return [wait.record] if wait.record else None
        event = wait.event
        past = _latest_by_stream(r for r in event.resets if r.is_within(wait.clock))
        is_reported = at_worst and wait.op.stack in self._unrecorded
        if not (event.is_whole or past or (at_worst and wait.record) or is_reported):
            return None  # Its record may be older than the history.
        records = [r for r in event.records if not any(r.is_within(reset.clock) for reset in past)]
        if at_worst:
            rivals = _rivals(wait)
            records = [r for r in records if all(reset.is_within(r.clock) for reset in rivals)]
        return _latest_by_stream(reversed(records))

    def _queue(self, op: StreamOp) -> None:
        queue, event = self.steps[op.stream], self._events[op.event]
        clock = dict(self._done)
        if queue:
            _advance(clock, queue[-1].clock)
        step = Step(op, clock, event)
        if op.op == "record":
            event.records.append(step)
            event.raisers.append(step)
        elif op.op == "reset":
            event.resets.append(step)
            event.raisers.clear()
        else:
            event.waits.append(step)
            step.record = self.latest_record(op.event)
            # A latching wait passes on any record's signal, so only a sole one is sure to have run.
            if step.record and (not op.latching or len(event.raisers) == 1):
                _advance(clock, step.record.clock)
        clock[op.stream] = len(queue) + 1
        queue.append(step)

    def _proved_by(self, op: StreamOp) -> list[Step]:
        if op.op == "stream_done":
            return self.steps[op.stream][-1:]
        if op.op == "event_done":
            return [record] if (record := self.latest_record(op.event)) else []
        if op.op == "waits_done":
            return _latest_by_stream(self._events[op.event].waits)
        return [q[-1] for q in self.steps.values() if q and q[-1].op.context == op.context]


def erasure(wait: Step) -> tuple[Step | None, Step | None]:
    """The record that a stranded wait was meant to see, and the reset that can have erased it."""
    record = wait.record or next(iter(wait.event.records), None)
    rivals = [r for r in _rivals(wait) if record is None or not r.is_within(record.clock)]
    return record, next(reversed(rivals or _rivals(wait)), None)


def _advance(clock: Clock, other: Clock) -> None:
    for stream, count in other.items():
        if count > clock.get(stream, 0):
            clock[stream] = count


def _latest_by_stream(steps: Iterable[Step]) -> list[Step]:
    return list({step.op.stream: step for step in steps}.values())


def _rivals(wait: Step) -> list[Step]:
    """The last reset on each stream that nothing keeps behind `wait`."""
    return _latest_by_stream(r for r in wait.event.resets if not wait.is_within(r.clock))
