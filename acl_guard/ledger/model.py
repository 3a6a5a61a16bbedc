"""The plain records that a snapshot is made of. Times are seconds since the Unix epoch."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple

from acl_guard.runtime.tables import KIND_ROWS

COHORTS = 16
_IN_BYTES = {kind.name: kind.in_bytes for kind in KIND_ROWS}


class Frame(NamedTuple):
    """One frame of a stack. Native code has a `library`, and line 0 without debug information."""

    file: str
    line: int
    function: str
    library: str = ""


Stack = tuple[Frame, ...]
"""Innermost frame first, without acl_guard's own frames."""

CUT = Frame("", 0, "...")
"""Stands in a stack for the frames that were too many to keep."""


def is_memory(kind: str) -> bool:
    """Whether the table of kinds measures this one in bytes."""
    return _IN_BYTES.get(kind, False)


def in_bytes(kind: str, nbytes: float) -> bool:
    """Whether handles that have held `nbytes` are measured in bytes, and not by their number.

    Imported memory has no size here. A kind that the table lacks goes by its bytes alone.
    """
    return bool(nbytes) and _IN_BYTES.get(kind, True)


class Site(NamedTuple):
    """What the handles of one group have in common."""

    kind: str
    stack: Stack
    device: int | None = None
    function: str = ""
    """The ACL function that acquired them."""
    label: str = ""
    held: str = ""
    """Why they are kept on purpose (a `keep` reason, a pool, a framework), or empty."""
    indirect: bool = False
    """An allocator acquired them, so the stack only shows what made it grow."""
    reclaimed: bool = False
    """Never released by the program, but swept away since, so they take no room."""
    note: str = ""
    """What became of them, such as "a numpy view holds it"."""


@dataclass(frozen=True, slots=True)
class Group:
    """The handles that one process has from one site. In a diff, the totals are changes."""

    site: Site
    count: int
    bytes: int
    peak_count: int = 0
    peak_bytes: int = 0
    pid: int = 0
    rank: int | None = None
    cohorts: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """In a snapshot: how many were acquired in each of `COHORTS` equal parts of the process's
    acquisitions, and then their bytes."""

    @property
    def kind(self) -> str:
        """The kind of handle, such as `device_memory`."""
        return self.site.kind

    @property
    def stack(self) -> Stack:
        """Where the handles were acquired."""
        return self.site.stack

    @property
    def label(self) -> str:
        """The `label` that was in force."""
        return self.site.label

    @property
    def reclaimed(self) -> bool:
        """Whether a reset, a teardown or the garbage collector swept the handles away."""
        return self.site.reclaimed


@dataclass(frozen=True, slots=True)
class Finding:
    """One misuse of the runtime, and how often it happened at these sites."""

    code: str
    message: str
    sites: dict[str, Stack] = field(default_factory=dict)
    """Stacks by their role, such as `misused`, `acquired`, `released` and `reset`."""
    kind: str = ""
    thread: str = ""
    count: int = 1
    pid: int = 0
    rank: int | None = None


@dataclass(frozen=True, slots=True)
class Shortage:
    """A request that failed for want of memory, streams or IDs, and who held them then."""

    time: float
    code: int
    request: Group
    holders: tuple[Group, ...]
    recovered: bool = False
    """A later request for that kind, on that device, succeeded."""


@dataclass(frozen=True, slots=True)
class Call:
    """The latest ACL call of one thread."""

    thread_id: int
    thread_name: str
    function: str
    started: float
    in_flight: bool
    stack: Stack
    stream: int | None = None
    """The stream that it names. A default stream goes by its context's handle."""
    event: int | None = None


@dataclass(frozen=True, slots=True)
class StreamOp:
    """One step in the ordering of streams. Handles that do not apply are 0.

    `record`, `wait` and `reset` are queued on `stream`. The others are what the host learned:
    `stream_done` (all that was queued on `stream` has run, or it is gone), `event_done` (the latest
    record of `event` has run), `waits_done` (so have all waits on it), `context_done` (all of
    `context` has run), and `created` (`event` is now a new event, whatever it was before).
    """

    op: Literal[
        "record", "wait", "reset", "stream_done", "event_done", "waits_done", "context_done",
        "created",
    ]  # fmt: skip
    stream: int
    event: int
    context: int
    stack: Stack
    latching: bool = False
    """The event is one signal, set by a record and cleared by a reset, which a wait blocks on.

    Otherwise a wait is bound to the latest record before it, and passes if there is none.
    """


@dataclass(frozen=True, slots=True)
class DeviceState:
    """A device that the process has used. A figure is None when the runtime never gave it."""

    index: int
    physical: int
    """The index on the host, through `ASCEND_RT_VISIBLE_DEVICES`."""
    set_count: int = 0
    """`aclrtSetDevice` calls that no reset has matched."""
    free_bytes: int | None = None
    total_bytes: int | None = None
    free_streams: int | None = None
    free_events: int | None = None
    torch_allocated: int | None = None
    torch_reserved: int | None = None


DEVICE_FIGURES = tuple(figure.name for figure in fields(DeviceState) if figure.default is None)


@dataclass(frozen=True, slots=True)
class Process:
    """Whose ledger it is. The pid is only a label; `id` is unique."""

    id: str
    host: str
    pid: int
    program: str
    started: float
    state: Literal["live", "exited", "killed"]
    """`killed` is any end that skipped the exit handlers."""
    rank: int | None = None
    attempt: int = 0
    chip: str = ""
    """As `aclrtGetSocName` gives it."""
    simulated: bool = False
    """Its devices are the simulator's."""


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much of the process was seen."""

    calls: dict[str, int] = field(default_factory=dict)
    """For each ACL function that was called, how many of the calls succeeded."""
    gaps: dict[str, str] = field(default_factory=dict)
    """What may have been missed, as sentences by a short code."""
    notes: tuple[str, ...] = ()
    """What limits the detail, though every handle was counted."""

    @property
    def complete(self) -> bool:
        """Whether nothing is known to have been missed."""
        return not self.gaps


@dataclass(frozen=True, repr=False)
class State:
    """All that is known of one process at one moment. `Snapshot` adds what can be done with it."""

    process: Process
    time: float
    groups: tuple[Group, ...] = ()
    """One for each site, largest first, the reclaimed included."""
    findings: tuple[Finding, ...] = ()
    coverage: Coverage = field(default_factory=Coverage)
    step: int = 0
    init_count: int = 0
    devices: tuple[DeviceState, ...] = ()
    shortages: tuple[Shortage, ...] = ()
    calls: tuple[Call, ...] = ()
    stream_ops: tuple[StreamOp, ...] = ()
    """The latest steps in the ordering of streams, oldest first."""
    stream_ops_complete: bool = True
    """Whether `stream_ops` reaches back to the start of the process."""
    serial: int = 0
    """Rises with each acquisition."""
