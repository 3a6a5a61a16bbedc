"""Who holds what a device has run out of, and whether waiting will bring it back."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from acl_guard import errors
from acl_guard.analysis.leaks import describe as name_of
from acl_guard.ledger import host, own
from acl_guard.ledger.decode import physical_index
from acl_guard.ledger.model import Group
from acl_guard.ledger.snapshot import Snapshot, merge
from acl_guard.report.text import format_amount, format_holder, format_site
from acl_guard.runtime import calls, ledger, loader, tokens
from acl_guard.runtime.tables import Code, Resource, kinds_that_take, resource_behind

_RECLAIM_SECONDS = 90  # The vendor says up to a minute.
_MOST_SHOWN, _MOST_LEAKS_SHOWN = 3, 5
_STREAM_KINDS = kinds_that_take(Resource.STREAMS)
_HOST_KINDS = kinds_that_take(Resource.HOST_MEMORY)
REMEDIES = (
    "In this order: wait a minute after a crash, for the driver to take its resources back; "
    "stop other users of the device (`npu-smi info`, in other containers too); check that the job "
    "is within the chip's limits; and last of all, reboot."
)


def describe(resource: Resource, function: str) -> tuple[list[str], str]:
    """The top holders by call site on the thread's device, and advice if others hold the most."""
    mine = own.snapshot(ask_torch=False)
    # A device that failed to open is not the thread's, but the core has noted which it was.
    latest = [s for s in mine.shortages[-1:] if s.request.site.function == function]
    index = latest[0].request.site.device if latest else calls.current_device()
    kinds = kinds_that_take(resource)
    device = _physical(index or 0)
    groups = _groups(mine, kinds, device)
    held, lines = _held_by_others(kinds, device)
    if groups and _amount(mine, kinds, device) >= max(held.values()):
        held = {}
    return _holdings("this process", groups, kinds) + lines, advice_on(held)


def may_pass(status: int) -> bool:
    """Whether a refusal may end by itself."""
    is_shortage = resource_behind(status) is not None and not ledger.fault_fired()
    return status == Code.DEVICE_BUSY or is_shortage


def after_waiting(message: str, status: int, index: int, seconds: float) -> str:
    """An error's message, once a device has stayed busy or short for `seconds`."""
    first, *evidence, _ = message.splitlines()
    if status == Code.DEVICE_BUSY:
        evidence += [f"  {line}" for line in held_by_others(None, index)[1]]
    return "\n".join([first + (f", for {seconds:g} s" if seconds else ""), *evidence, REMEDIES])


def reason_to_wait(status: int, index: int) -> str:
    """Why a refusal on a device should pass if we wait, or "" if it should not."""
    if not may_pass(status):
        return ""
    device = _physical(index)
    others = list(_others(device))
    dead = [s for s in others if s.process.state == "killed"]
    live = [s for s in others if s.process.state == "live"]
    is_for_streams = resource_behind(status) == Resource.STREAMS
    if dead and (not is_for_streams or _is_room_for(live, device)):
        return (
            f"{name_of(dead[-1].process)} died there, and the driver is taking its resources back"
        )
    return "it is busy" if status == Code.DEVICE_BUSY and not live else ""


def _is_room_for(live: list[Snapshot], device: int) -> bool:
    """Whether the living leave streams over, so that the dead must be holding those."""
    limit, mine = loader.device_limits().streams, own.snapshot(ask_torch=False)
    used = sum(_amount(snapshot, _STREAM_KINDS, device) for snapshot in (mine, *live))
    return limit is None or used < limit or used == default_streams()


def default_streams() -> int:
    """The streams that opening a device takes: its own, and those of its default context."""
    return 3 if "310P" in loader.device_limits().chip else 2


def held_by_others(resource: Resource | None, index: int) -> tuple[dict[str, int], list[str]]:
    """How much of what ran out is with the `live` and with the `killed`, and who they are."""
    return _held_by_others(kinds_that_take(resource) if resource else (), _physical(index))


def advice_on(held: dict[str, int]) -> str:
    """What to do about the other processes that hold this much, if there are any."""
    if held.get("killed"):
        return "Wait: the driver takes back what a killed process held within a minute."
    if held.get("live"):
        return (
            "Stop the process that holds it, wait for it to end, use another device, or take less."
        )
    return ""


def _amount(snapshot: Snapshot, kinds: tuple[str, ...], device: int) -> int:
    groups = _groups(snapshot, kinds, device)
    if kinds and kinds != _STREAM_KINDS:
        return sum(group.bytes or group.count for group in groups)
    defaults = default_streams()
    return defaults + sum(g.count * (defaults - 1 if g.kind == "context" else 1) for g in groups)


def _held_by_others(kinds: tuple[str, ...], device: int) -> tuple[dict[str, int], list[str]]:
    found = [(_amount(snapshot, kinds, device), snapshot) for snapshot in _others(device)]
    held = {"live": sum(n for n, s in found if s.process.state == "live")}
    sizes = (d.total_bytes for _, s in found for d in s.devices if d.physical == device)
    limits = {"stream": loader.device_limits().streams, "device_memory": next(sizes, None)}
    if kinds and (limit := limits.get(kinds[0])):
        # What cannot fit beside the living has been taken back from the dead already.
        mine = own.snapshot(ask_torch=False)
        is_open = any(d.physical == device and d.set_count for d in mine.devices)
        left = limit - held["live"] - is_open * _amount(mine, kinds, device)
        found = [(n, s) for n, s in found if s.process.state == "live" or n <= left]
    held["killed"] = sum(n for n, s in found if s.process.state == "killed")
    lines = []
    for _, snapshot in sorted(found, key=lambda other: -other[0])[:_MOST_SHOWN]:
        process = snapshot.process
        who = name_of(process) + (", killed just now," if process.state == "killed" else "")
        lines += _holdings(who, _groups(snapshot, kinds, device), kinds)
    more = len(found) - _MOST_SHOWN
    return held, lines + [f"and {more} more processes"] * (more > 0)


def _physical(index: int) -> int:
    return physical_index(index, os.environ.get("ASCEND_RT_VISIBLE_DEVICES", ""))


def _groups(snapshot: Snapshot, kinds: tuple[str, ...], device: int) -> list[Group]:
    indexes = [state.index for state in snapshot.devices if state.physical == device]
    groups = (group for group in snapshot.by_site() if not kinds or group.kind in kinds)
    return [g for g in groups if g.site.device in indexes or g.kind in _HOST_KINDS]


def _others(device: int) -> Iterator[Snapshot]:
    """The other processes that have the device, or died with it just now."""
    settings = loader.simulator_settings()
    if settings and not settings["card"]:  # Then they are on simulated cards of their own.
        return
    with contextlib.suppress(errors.InputError):
        for snapshot in host.read_all(resolve_native=False):
            process = snapshot.process
            is_set = any(d.physical == device and d.set_count for d in snapshot.devices)
            is_rival = process.id != own.ledger_id() and process.simulated == bool(settings)
            if not (is_rival and (is_set or _groups(snapshot, (), device))):
                continue
            if process.state == "live" or (
                process.state == "killed" and host.seconds_dead(process) < _RECLAIM_SECONDS
            ):
                yield snapshot


def _holdings(who: str, groups: list[Group], kinds: tuple[str, ...]) -> list[str]:
    if not kinds:
        return [f"{who} has the device open", *(f"  {format_holder(g)}" for g in groups[:1])]
    by_kind = {kind: [group for group in groups if group.kind == kind] for kind in kinds}
    present = [kind for kind in kinds if by_kind[kind]] or kinds[:1]
    totals = (
        format_amount(
            kind, sum(g.count for g in by_kind[kind]), sum(g.bytes for g in by_kind[kind])
        )
        for kind in present
    )
    # A kind whose size is not known, such as a model, would never be among the largest.
    firsts = [group for kind in present for group in by_kind[kind][:1]]
    shown = groups[:_MOST_SHOWN] + [group for group in firsts if group not in groups[:_MOST_SHOWN]]
    return [f"{who} holds {', '.join(totals)}", *(f"  {format_holder(g)}" for g in shown)]


def where_acquired(token: int) -> str:
    """The line that acquired a guard's handle."""
    return format_site(own.site(tokens.slot(token).site).stack)


def where_called(stack: int) -> str:
    """The line that a stack in this process's ledger points at."""
    return format_site(own.stack(stack))


def list_leaks(leaks: list[tuple[int, int]]) -> str:
    """Handles, each given as its site and its size, on one line, without those that are held."""
    found = (Group(own.site(site), 1, nbytes) for site, nbytes in leaks)
    groups = merge(group for group in found if not group.site.held)
    more = len(groups) - _MOST_LEAKS_SHOWN
    shown = ", ".join(map(format_holder, groups[:_MOST_LEAKS_SHOWN]))
    return shown + f", and more from {more:,} other sites" * (more > 0)


def pool_exhausted(
    leases: list[int], queued: int, capacity: float, seconds: float
) -> errors.EventsExhaustedError:
    """The error for a pool that stayed full, naming the call sites that hold its leases."""
    groups = merge(Group(own.site(tokens.slot(token).site), 1, 0) for token in leases)
    is_full = len(leases) + queued >= capacity
    size = f"all {capacity:.0f} of the pool's" if is_full else "all the device's"
    lines = [
        f"No event came free in {seconds:g} s: {size} event IDs are in use",
        *(f"  leased: {format_holder(group)}" for group in groups[:_MOST_SHOWN]),
        *[f"  pending: {queued}, behind queued work that has not run"] * bool(queued),
        *(f"  {line}" for line in ([] if is_full else describe(Resource.EVENTS, "")[0])),
        "Close each lease once its waits are queued. "
        "If queued work is not running, `acl-guard doctor PID` says why.",
    ]
    return errors.EventsExhaustedError(
        "\n".join(lines), int(Code.OUT_OF_EVENTS), "aclrtRecordEvent"
    )
