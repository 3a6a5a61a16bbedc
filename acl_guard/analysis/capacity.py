"""How much of each kind of handle a device has, and how much of that is in use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from acl_guard.ledger.model import DeviceState, Group, is_memory
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.runtime.chips import limits_of

FREE_FIGURE = {"device_memory": "free_bytes", "stream": "free_streams", "event": "free_events"}
"""The kinds that run out, and the field of `DeviceState` that says how much is left."""


def amount(group: Group) -> int:
    """A group's bytes if it is memory, and otherwise its count."""
    return group.bytes if is_memory(group.kind) else group.count


def device_of(snapshot: Snapshot, index: int | None) -> DeviceState | None:
    """The device that the process knows by `index`."""
    known = (device for device in snapshot.devices if device.index == index)
    return None if index is None else next(known, DeviceState(index, index))


def limit_of(snapshot: Snapshot, kind: str, index: int | None) -> int | None:
    """What the device offers to all its processes together, where that is known."""
    limits, device = limits_of(snapshot.process.chip), device_of(snapshot, index)
    memory = device.total_bytes if device else None
    known = {"stream": limits.streams, "event": limits.events, "notify": limits.notifies}
    return (known | {"device_memory": memory}).get(kind) or None


@dataclass
class Holder:
    """What one process has open on one device."""

    snapshot: Snapshot
    index: int | None
    groups: list[Group] = field(default_factory=list)

    def amount(self, kind: str) -> int:
        """How much of one kind it has."""
        return sum(amount(group) for group in self.groups if group.kind == kind)


@dataclass
class Card:
    """One device of this host, by its physical number. None stands for no device."""

    physical: int | None
    holders: list[Holder] = field(default_factory=list)

    @property
    def live(self) -> list[Holder]:
        """The holders that still run. The driver has taken back what the others had."""
        return [holder for holder in self.holders if holder.snapshot.process.state == "live"]

    def tracked(self, kind: str) -> int:
        """How much of one kind the ledgers of live processes account for."""
        return sum(holder.amount(kind) for holder in self.live)

    def limit(self, kind: str) -> int | None:
        """How much of one kind there is, if any process knows."""
        limits = (limit_of(holder.snapshot, kind, holder.index) for holder in self.holders)
        return max(filter(None, limits), default=None)


def cards(snapshots: Iterable[Snapshot]) -> list[Card]:
    """Sort the processes of one host by the physical devices that they have used."""
    found: dict[int | None, Card] = {}
    for snapshot in snapshots:
        holders = {d.index: Holder(snapshot, d.index) for d in snapshot.devices}
        by_index: dict[int | None, Holder] = dict(holders.items())
        for group in snapshot.by_site():
            index = group.site.device
            by_index.setdefault(index, Holder(snapshot, index)).groups.append(group)
        for index, holder in (by_index or {None: Holder(snapshot, None)}).items():
            device = device_of(snapshot, index)
            physical = device.physical if device else None
            found.setdefault(physical, Card(physical)).holders.append(holder)
    return sorted(found.values(), key=lambda card: (card.physical is None, card.physical))
