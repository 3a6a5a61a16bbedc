"""Turns a ledger's history of records, waits and resets into queues for the wait graph.

The host never sees how far a stream has got. It knows what was queued, and what a synchronise or
query has since proved done. A vector clock on each step says which steps must run before it.
"""

from __future__ import annotations

from collections import defaultdict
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
    index: int
    """Its place among the steps of its event."""
    record: Step | None = None
    """The latest record of the event up to this step."""
    reset: Step | None = None
    """A reset queued since that record."""

    def is_within(self, clock: Clock) -> bool:
        """Whether it must have run by the time of `clock`."""
        return clock.get(self.op.stream, 0) >= self.clock[self.op.stream]


@dataclass(eq=False)
class _Event:
    steps: list[Step] = field(default_factory=list)
    is_whole: bool = False
    """Its history reaches back to its creation."""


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
        steps = self._events[event].steps
        return steps[-1].record if steps else None

    def queues(self, *, at_worst: bool) -> Queues[int, Step]:
        """The pending steps. Where the history allows either, a wait passes unless `at_worst`."""
        return Queues(
            {
                stream: [self._task(step, at_worst) for step in self.pending(stream)]
                for stream in self.steps
            }
        )

    def culprit_reset(self, wait: Step) -> Step | None:
        """The reset that cleared, or may have cleared, the signal before `wait` could see it."""
        if wait.reset or not wait.record or not wait.op.latching:
            return wait.reset
        return _racing_reset(wait, wait.record)

    def _task(self, step: Step, at_worst: bool) -> Task[Step]:
        if step.op.op == "record":
            return Task("record", (step,), step)
        if step.op.op == "reset" or not (step.op.latching or step.record):
            return Task("work", (), step)
        is_suspect = at_worst and step.op.stack in self._unrecorded
        if not (step.record or step.reset or step.event.is_whole or is_suspect):
            return Task("work", (), step)  # Its record may be older than the history.
        reset = self.culprit_reset(step)
        if step.record and not (reset and (at_worst or _surely_clears(reset, step))):
            sources = [step.record]
        else:
            after = max(step.index, reset.index if reset else 0)
            later = (s for s in step.event.steps[after:] if s.op.op == "record")
            sources = list({s.op.stream: s for s in reversed(list(later))}.values())
        if any(source.is_within(self._done) for source in sources):
            return Task("work", (), step)
        return Task("wait", tuple(sources), step)

    def _queue(self, op: StreamOp) -> None:
        queue, event = self.steps[op.stream], self._events[op.event]
        clock = dict(self._done)
        if queue:
            _advance(clock, queue[-1].clock)
        step = Step(op, clock, event, len(event.steps))
        if op.op == "record":
            step.record = step
        elif event.steps:
            step.record, step.reset = event.steps[-1].record, event.steps[-1].reset
        if op.op == "reset" and op.latching:
            step.reset = step
        if op.op == "wait" and step.record and not step.reset:
            _advance(clock, step.record.clock)
        clock[op.stream] = len(queue) + 1
        queue.append(step)
        event.steps.append(step)

    def _proved_by(self, op: StreamOp) -> list[Step]:
        if op.op == "stream_done":
            return self.steps[op.stream][-1:]
        if op.op == "event_done":
            return [record] if (record := self.latest_record(op.event)) else []
        if op.op == "waits_done":
            steps = self._events[op.event].steps
            return [s for s in steps if s.op.op == "wait" and not s.is_within(self._done)]
        return [q[-1] for q in self.steps.values() if q and q[-1].op.context == op.context]


def _advance(clock: Clock, other: Clock) -> None:
    for stream, count in other.items():
        if count > clock.get(stream, 0):
            clock[stream] = count


def _surely_clears(reset: Step, wait: Step) -> bool:
    record = wait.record
    return record is not None and record.is_within(reset.clock) and reset.is_within(wait.clock)


def _racing_reset(wait: Step, record: Step) -> Step | None:
    """The nearest reset on either side that nothing keeps from running between the two."""
    steps = wait.event.steps
    before = steps[record.index - 1].reset if record.index else None
    after = next((s for s in steps[wait.index :] if s.op.op == "reset"), None)
    if after and not wait.is_within(after.clock):
        return after
    return before if before and not before.is_within(record.clock) else None
