"""The ledgers on this host as Prometheus metrics, with a bounded number of series."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from acl_guard.analysis import capacity
from acl_guard.ledger.model import Group, is_memory
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report.escape import printable
from acl_guard.report.text import format_site

MOST_PROCESSES = 128
MOST_SITES = 10
"""For each process and kind. The rest are summed under `site="other"`."""
LONGEST_LABEL = 160

_PROCESS = ("pid", "rank")
_FAMILIES = {
    "processes": ("Ledgers on this host.", ("state",)),
    "processes_omitted": ("Processes that have no series of their own.", ()),
    "device_tracked_bytes": ("Device memory that live processes have open.", ("device",)),
    "device_limit_bytes": ("The device's memory.", ("device",)),
    "device_tracked_handles": ("Handles that live processes have open.", ("device", "kind")),
    "device_limit_handles": ("How many handles the device offers.", ("device", "kind")),
    "process_info": ("Always 1.", (*_PROCESS, "program", "state")),
    "process_steps": ("Calls of acl_guard.step().", _PROCESS),
    "process_gaps": ("Ways in which calls may have been missed.", _PROCESS),
    "process_findings": ("Misuses of the runtime.", (*_PROCESS, "code")),
    "process_longest_call_seconds": ("The age of the oldest ACL call in flight.", _PROCESS),
    "open_bytes": ("Memory that is open.", (*_PROCESS, "device", "kind")),
    "open_handles": ("Handles that are open.", (*_PROCESS, "device", "kind")),
    "site_bytes": ("Open memory, by the line that acquired it.", (*_PROCESS, "kind", "site")),
    "site_handles": ("Open handles, by the line that acquired them.", (*_PROCESS, "kind", "site")),
}

_Point = tuple[str, tuple[object, ...], float]


class LedgerCollector(Collector):
    """Calls `read` for each scrape. If that raises, the scrape fails, so `up` shows it."""

    def __init__(self, read: Callable[[], Sequence[Snapshot]]) -> None:
        self._read = read

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Containers can share a pid, and Prometheus drops a series that comes twice.
        values: dict[str, dict[tuple[str, ...], float]] = defaultdict(lambda: defaultdict(float))
        for name, labels, value in _points(self._read()):
            values[name][tuple(map(_label, labels))] += value
        for name, (meaning, label_names) in _FAMILIES.items():
            family = GaugeMetricFamily(f"acl_guard_{name}", meaning, labels=label_names)
            for texts, value in values[name].items():
                family.add_metric(texts, value)
            yield family


def _points(snapshots: Sequence[Snapshot]) -> Iterator[_Point]:
    states = Counter(snapshot.process.state for snapshot in snapshots)
    for state in ("live", "exited", "killed"):
        yield "processes", (state,), states[state]
    yield from _device_points(snapshots)

    listed = [snapshot for snapshot in snapshots if snapshot.process.state != "exited"]
    listed.sort(key=lambda s: (s.process.state != "live", -sum(g.bytes for g in s.by_site())))
    yield "processes_omitted", (), max(len(listed) - MOST_PROCESSES, 0)
    for snapshot in listed[:MOST_PROCESSES]:
        process = snapshot.process
        who = (process.pid, process.rank)
        yield "process_info", (*who, process.program, process.state), 1
        for finding in snapshot.findings:
            yield "process_findings", (*who, finding.code), finding.count
        if process.state == "live":
            yield from _live_points(snapshot, who)


def _device_points(snapshots: Sequence[Snapshot]) -> Iterator[_Point]:
    for card in capacity.cards(snapshots):
        for kind in capacity.FREE_FIGURE if card.physical is not None else ():
            unit, labels = (
                ("bytes", (card.physical,))
                if is_memory(kind)
                else ("handles", (card.physical, kind))
            )
            yield f"device_tracked_{unit}", labels, card.tracked(kind)
            if limit := card.limit(kind):
                yield f"device_limit_{unit}", labels, limit


def _live_points(snapshot: Snapshot, who: tuple[object, ...]) -> Iterator[_Point]:
    ages = (snapshot.time - call.started for call in snapshot.calls if call.in_flight)
    yield "process_longest_call_seconds", who, max([0, *ages])
    yield "process_steps", who, snapshot.step
    yield "process_gaps", who, len(snapshot.coverage.gaps)

    lines: dict[str, dict[str, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for group in snapshot.by_site():
        device = capacity.device_of(snapshot, group.site.device)
        yield from _totals("open", (*who, device and device.physical, group.kind), group)
        lines[group.kind][format_site(group.stack)].append(group)
    for kind, sites in lines.items():
        largest = sorted(sites.items(), key=lambda item: -sum(map(capacity.amount, item[1])))
        for n, (site, groups) in enumerate(largest):
            for group in groups:
                yield from _totals("site", (*who, kind, site if n < MOST_SITES else "other"), group)


def _totals(prefix: str, labels: tuple[object, ...], group: Group) -> Iterator[_Point]:
    yield f"{prefix}_handles", labels, group.count
    if is_memory(group.kind):
        yield f"{prefix}_bytes", labels, group.bytes


def _label(value: object) -> str:
    """The end of a long text is kept, since that is where a file's name and line are."""
    return "" if value is None else printable(str(value))[-LONGEST_LABEL:]
