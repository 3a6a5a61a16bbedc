"""Puts the core's findings and gaps into words."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace

from acl_guard.ledger.model import Coverage, Finding, Stack
from acl_guard.ledger.names import Names, function_name, kind_name
from acl_guard.runtime.layout import text
from acl_guard.runtime.ledger import Action, Gap, Misuse, Op
from acl_guard.runtime.structs import Header, RawBlindCall, RawFinding
from acl_guard.runtime.tables import KIND_ROWS, KINDS, ROWS

_MISUSE: dict[int, tuple[str, str]] = {
    Misuse.DOUBLE_RELEASE: (
        "double-release",
        "{function} was given {handle} that was already released. Release each handle once.",
    ),
    Misuse.UNKNOWN_RELEASE: (
        "unknown-release",
        "{function} was given {stranger}. Pass exactly the value that was acquired, with no "
        "offset, and leave default contexts and streams to the reset.",
    ),
    Misuse.WRONG_RELEASE: (
        "wrong-release",
        "{function} was given {handle} from {acquirer}. Release that with {releaser}.",
    ),
    Misuse.USE_AFTER_RELEASE: (
        "use-after-release",
        "{function} was given {handle} after {other} had ended it. Keep it until its last use.",
    ),
    Misuse.RELEASE_AFTER_RESET: (
        "release-after-reset",
        "{function} was given {handle} that {other} had already swept away. "
        "Release handles before their context or device.",
    ),
    Misuse.NO_CONTEXT: (
        "no-context",
        "{function} was called on {thread}, which has no context: {why}. "
        "Call aclrtSetDevice or aclrtSetCurrentContext on that thread first.",
    ),
    Misuse.WRONG_CONTEXT: (
        "wrong-context",
        "{function} was given a stream of another context than {thread}'s current one. "
        "Make the stream's own context current first.",
    ),
    Misuse.WAIT_WITHOUT_RECORD: (
        "wait-without-record",
        "{function} waits on an event that has not been recorded{since}, and no record has come "
        "to end the wait. By the kind of event, that fails or hangs. Record it first.",
    ),
    Misuse.EARLY_EVENT_REUSE: (
        "early-event-reuse",
        "{function} may overtake an earlier {other} of the same event on another stream, which "
        "strands a waiter or lets it pass early. Let that finish and reset the event before reuse.",
    ),
    Misuse.CALL_AFTER_FORK: (
        "call-after-fork",
        "{function} was called in a child that was forked after its parent had started ACL, "
        "which CANN does not support. Start children with spawn, or fork before ACL is used.",
    ),
}

CODES = (
    *(code for code, _ in _MISUSE.values()),
    *("freed-while-queued", "source-changed-while-queued", "stale-handle", "copy-out-of-bounds"),
)
"""Every finding's code: the core's, then the simulator's."""

_GAPS = {
    Gap.FILE_FULL: (
        "file-full",
        "the ledger's file could not grow, so later handles are missing from it. "
        "Free some room, or set ACL_GUARD_DIR",
    ),
    Gap.LOST_RECORDS: ("lost-records", "the ledger ran out of room and lost records"),
    Gap.LATE_ATTACH: (
        "late-attach",
        "ACL was loaded before acl_guard attached, so earlier handles were not seen. "
        "Use `acl-guard run`, or open a gate or Device before importing what loads it",
    ),
    Gap.LOST_HOOKS: (
        "lost-hooks",
        "{} also exports ACL functions, and calls to them cannot be followed",
    ),
    Gap.UNKNOWN_FUNCTION: (
        "unknown-function",
        "handles may have come or gone through {}, which acl_guard does not track",
    ),
    Gap.UNSEEN_CALLS: (
        "unseen-calls",
        "{} met a handle that came or went by a call that was not seen",
    ),
    Gap.GUARDS_ONLY: (
        "guards-only",
        "ACL_GUARD_INTERPOSE=0 is set or another version is preloaded, so only guards were tracked",
    ),
    Gap.REFUSED_CALLS: (
        "refused-calls",
        "the simulator refused {}, which it does not simulate, so the program did not run as it "
        "would on an NPU",
    ),
    Gap.LOST_NAMES: (
        "lost-names",
        "the ledger had no room for more call sites, so some handles could not be judged",
    ),
    Gap.LOST_FINDINGS: (
        "lost-findings",
        "there were more different findings than the ledger keeps, suppressed ones included, so "
        "some of the most frequent sort were lost",
    ),
    Gap.MANY_DEVICES: (
        "many-devices",
        "a device with an index above 63 was used, and its resets cannot be followed. "
        "Renumber it with ASCEND_RT_VISIBLE_DEVICES",
    ),
}
_BY_CALL = (Gap.UNKNOWN_FUNCTION, Gap.REFUSED_CALLS)
CALL_GAPS = tuple(_GAPS[gap][0] for gap in _BY_CALL)
"""The codes of the gaps that belong to single calls, and so only to the gates around those."""
_NOTES = {
    Gap.NO_PYTHON_STACKS: (
        "Python {} has no stacks here: install acl_guard for that interpreter, and run with it"
    ),
    Gap.MANY_THREADS: "more than 256 threads used ACL at once, so some blocked calls may not show",
}
_CHANGED = "{} has changed or gone since it ran, so its frames are offsets and not lines"
_OP_ROLES: dict[int, str] = {Op.RECORD: "recorded", Op.WAIT: "waited", Op.RESET: "reset"}


def read_coverage(header: Header, names: Names) -> Coverage:
    """What a ledger saw, and what it may have missed."""
    details = {gap: names.text(header.gap_details[gap]) for gap in Gap if header.gaps >> gap & 1}
    for gap in details.keys() & _BY_CALL:
        details[gap] = _listed(details[gap], *_called(header.blind_calls, gap, names))
        details[gap] += " and perhaps others" if all(c.serial for c in header.blind_calls) else ""
    notes = [note.format(details.pop(gap)) for gap, note in _NOTES.items() if gap in details]
    return Coverage(
        calls={function_name(at): count for at, count in enumerate(header.successes) if count},
        gaps={_GAPS[gap][0]: _GAPS[gap][1].format(detail) for gap, detail in details.items()},
        notes=(*notes, *map(_CHANGED.format, names.changed_libraries)),
    )


def read_blind_calls(calls: Sequence[RawBlindCall], names: Names) -> list[str]:
    """The gaps that just these calls leave."""
    called = {gap: _called(calls, gap, names) for gap in _BY_CALL}
    return [_GAPS[gap][1].format(_listed(*found)) for gap, found in called.items() if found]


def _called(calls: Iterable[RawBlindCall], gap: Gap, names: Names) -> list[str]:
    return [names.text(call.name) for call in calls if call.serial and call.gap == gap]


def _listed(*functions: str) -> str:
    return ", ".join(sorted(set(functions)))


def finding_entries(header: Header) -> Iterable[RawFinding]:
    """The entries that have ever been used."""
    return itertools.islice(header.findings, header.finding_count)


def read_findings(
    header: Header, entries: Iterable[RawFinding], names: Names
) -> tuple[Finding, ...]:
    """The findings in use among `entries`, in the order of the table."""
    merged: dict[object, Finding] = {}
    for entry in entries:
        if entry.count:
            finding = _read_finding(header, entry, names)
            same = (finding.code, entry.key.function, *finding.sites.items())
            first = merged.setdefault(same, finding)
            if first is not finding:
                merged[same] = replace(first, count=first.count + finding.count)
    return tuple(merged.values())


def rank_of(header: Header) -> int | None:
    """The rank that the launcher gave the process."""
    rank = text(header.rank)
    return int(rank) if rank.isdecimal() else None


def _read_finding(header: Header, entry: RawFinding, names: Names) -> Finding:
    key = entry.key
    acquired = names.site(key.site)
    other = function_name(key.other_function)
    thread = _thread_name(header, entry.thread)
    kind = acquired.kind or kind_name(ROWS[_known(key.function)].kind)
    if key.misuse in _MISUSE:
        code, template = _MISUSE[key.misuse]
        message = template.format(
            function=function_name(key.function),
            handle=f"{'an' if kind.startswith(tuple('aeiou')) else 'a'} {kind} handle",
            stranger=f"an address inside a block from {acquired.function}"
            if key.site
            else "a handle that was never acquired, or whose release has been forgotten",
            other=other,
            thread=thread,
            acquirer=acquired.function,
            releaser=_releaser(kind),
            since=" since its reset" if other else "",
            why=_why_no_context(key.other_function, _thread_name(header, entry.other_thread)),
        )
    else:
        code, message = names.text(key.code), names.text(entry.message)
    sites: dict[str, Stack] = {
        "misused": names.stack(key.stack),
        "acquired": acquired.stack,
        _role(key.other_function, acquired.kind): names.stack(key.other_stack),
    }
    sites = {role: stack for role, stack in sites.items() if stack}
    return Finding(code, message, sites, kind, thread, entry.count, header.pid, rank_of(header))


def _known(function: int) -> int:
    return function if function < len(ROWS) else 0


def _role(function: int, kind: str = "") -> str:
    """What the earlier call of a finding did. The simulator's have none: a copy was queued."""
    row = ROWS[_known(function)]
    if row.action == Action.ORDER:
        return _OP_ROLES.get(row.op, "used")
    if row.action in (Action.SET_DEVICE, Action.ACQUIRE):
        return "device set"
    if row.action == Action.RESET_DEVICE or (row.kind == KINDS["context"] and kind != "context"):
        return "reset"
    return "released" if function else "queued"


def _why_no_context(function: int, setter: str) -> str:
    if not function:
        return "no thread has set a device"
    if _role(function) == "reset":
        return f"{function_name(function)} ended it"
    return f"the device was set on {setter}, and a context is per thread"


def _releaser(kind: str) -> str:
    return KIND_ROWS[KINDS.get(kind, 0)].release or "its own call"


def _thread_name(header: Header, thread_id: int) -> str:
    if thread_id == header.pid:
        return "the main thread"
    names = [thread.name for thread in threading.enumerate() if thread.native_id == thread_id]
    # The kernel's name for a thread is the start of the program's, unless it was given another.
    native = (text(thread.name) for thread in header.threads if thread.id == thread_id)
    names += [name for name in native if not text(header.program).startswith(name)]
    return f"thread {thread_id} ({names[0]})" if names else f"thread {thread_id}"
