"""Explains one ACL call that has not returned: what its stream waits on, and why."""

from __future__ import annotations

from collections.abc import Iterator

from acl_guard.analysis.waits import Queues
from acl_guard.doctor.model import Certainty, Evidence, Finding
from acl_guard.doctor.ordering import Ordering, Step, erasure
from acl_guard.ledger.model import Call, Stack
from acl_guard.report.text import format_frame, site_index, source_line

_WAITS_FOR_ALL = ("SynchronizeDevice", "ResetDevice", "DestroyContext", "WithDevSync", "Finalize")
_SHOWN_WAITS = 3


def at(stack: Stack, text: str) -> Evidence:
    """A fact about the program's own line in `stack`, rather than a library's."""
    if not stack:
        return Evidence(text)
    frame = stack[site_index(stack)]
    if not frame.line:
        return Evidence(f"{text}, from {format_frame(frame)}")
    code = source_line(frame)
    return Evidence(f"{text}: {code}" if code else text, frame.file, frame.line)


def stuck_for_good(call: Call, ordering: Ordering) -> Finding | None:
    """The cycle or the stranded wait that `call` is behind, if there is one."""
    for at_worst in (False, True):
        queues = ordering.queues(at_worst=at_worst).settled()
        for stream, last in _targets(call, ordering):
            if stream in queues.pending and queues.head(stream).origin.is_within(last.clock):
                return _explain(queues, stream, "likely" if at_worst else "known")
    return None


def waits_ahead(call: Call, ordering: Ordering) -> Iterator[Evidence]:
    """The latest waits that `call` may be behind, each with the record that it depends on."""
    for stream, last in _targets(call, ordering)[:_SHOWN_WAITS]:
        if last.op.event == call.event and last.op.op == "record":
            yield _quote(last)
        waits = [
            s for s in ordering.pending(stream) if s.op.op == "wait" and s.is_within(last.clock)
        ]
        for wait in waits[-_SHOWN_WAITS:]:
            yield _quote(wait)
            if wait.record:
                yield _quote(wait.record)


def _targets(call: Call, ordering: Ordering) -> list[tuple[int, Step]]:
    """The streams that `call` waits for, each with the last step that has to run."""
    if any(word in call.function for word in _WAITS_FOR_ALL):
        ends = [(stream, steps[-1]) for stream, steps in ordering.steps.items() if steps]
        own = [(stream, step) for stream, step in ends if step.op.context == call.stream]
        return own if call.stream and "SynchronizeDevice" in call.function else ends
    if call.stream:
        return [(call.stream, step) for step in ordering.pending(call.stream)[-1:]]
    record = ordering.latest_record(call.event) if call.event else None
    return [(record.op.stream, record)] if record else []


def _explain(queues: Queues[int, Step], start: int, certainty: Certainty) -> Finding:
    trail = queues.trace(start)
    path = trail.paths[0] if trail.paths else trail.approach + trail.cycle
    evidence = []
    for stream in path:
        evidence.append(_quote(queues.head(stream).origin))
        for awaited in queues.awaited(stream).values():
            evidence.append(_quote(awaited.origin, ", behind a wait of its own"))
    if trail.cycle:
        ring = " -> ".join(f"stream {stream:#x}" for stream in (*trail.cycle, trail.cycle[0]))
        summary = (
            f"The waits form a cycle, each for a record that is queued behind the next: {ring}."
        )
        advice = "Queue each record before the wait that depends on it."
        return Finding("deadlock", certainty, summary, tuple(evidence), advice)
    wait = queues.head(path[-1]).origin
    summary = f"Stream {wait.op.stream:#x} waits for event {wait.op.event:#x}, which"
    record, reset = erasure(wait)
    if reset and (record or not wait.event.is_whole):
        evidence += [_quote(step) for step in (record, reset) if step]
        if certainty == "known" or not record:
            summary += " was reset before that wait and not recorded again."
        else:
            summary += " has a reset that can run between its record and that wait, and erase it."
        advice = (
            "Reset an event only after every wait on it has passed, and record it again only after"
            " the reset has run. acl_guard.Event and Stream.wait_stream see to both."
        )
    else:
        summary += " was never recorded."
        advice = "Record the event on every path that leads to this wait."
    return Finding("event-wait-hang", certainty, summary, tuple(evidence), advice)


def _quote(step: Step, more: str = "") -> Evidence:
    verb = {"record": "records", "wait": "waits for", "reset": "resets"}[step.op.op]
    return at(step.op.stack, f"stream {step.op.stream:#x} {verb} event {step.op.event:#x}{more}")
