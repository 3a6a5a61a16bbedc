"""Who holds what on each device of this host, as tables for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from acl_guard.analysis import capacity
from acl_guard.analysis.capacity import Card, Holder
from acl_guard.ledger.model import is_memory
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report.escape import printable
from acl_guard.report.growth import quantity
from acl_guard.report.text import format_site

_KINDS = {"device_memory": "memory", "stream": "streams", "event": "events"}
_MOST_DEAD = 3


def screen(snapshots: Sequence[Snapshot], every_dead: bool) -> RenderableType:
    """A heading and a table for each device."""
    parts: list[RenderableType] = []
    for card in capacity.cards(snapshots):
        dead = [holder for holder in card.holders if holder.snapshot.process.state != "live"]
        dead.sort(key=lambda holder: -holder.snapshot.process.started)
        hidden = 0 if every_dead else max(len(dead) - _MOST_DEAD, 0)
        live = sorted(card.live, key=lambda holder: -holder.amount("device_memory"))
        parts += [_heading(card), _table(live + dead[: len(dead) - hidden])]
        if hidden:
            parts.append(Text(f"  ... and {hidden} more dead; --all lists them", "dim"))
        parts.append(Text())
    if not parts:
        return Text("No process of this user is tracked here. Start one with `acl-guard run`.")
    return Group(*parts[:-1])


def _heading(card: Card) -> Text:
    if card.physical is None:
        return Text("No device", "bold")
    chip = max(holder.snapshot.process.chip for holder in card.holders)
    heading = Text().append(printable(f"Device {card.physical} {chip}".rstrip()), "bold")
    for kind, name in _KINDS.items():
        used, limit = card.tracked(kind), card.limit(kind)
        heading.append(f"   {name} {quantity(is_memory(kind), used)}")
        if limit:
            share = used / limit
            colour = "bold red" if share >= 0.9 else "yellow" if share >= 0.75 else "green"
            heading.append(f" of {quantity(is_memory(kind), limit)} ").append(
                f"({share:.0%})", colour
            )
    return heading


def _table(holders: Sequence[Holder]) -> Table:
    figures = ("MEMORY", "STREAMS", "EVENTS", "PINNED")
    table = Table(
        *(Column(name, justify="right", no_wrap=True) for name in ("PID", "RANK")),
        Column("STATE", no_wrap=True),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
        *(Column(name, overflow="fold") for name in ("PROGRAM", "LARGEST SITE")),
        box=None,
        padding=(0, 0, 0, 2),
        header_style="dim",
    )
    for holder in holders:
        process = holder.snapshot.process
        cells = (
            str(process.pid),
            "-" if process.rank is None else str(process.rank),
            process.state + ("" if holder.snapshot.coverage.complete else " (partly seen)"),
            *(quantity(is_memory(kind), holder.amount(kind)) for kind in (*_KINDS, "host_memory")),
            printable(process.program[:60]),
            format_site(holder.groups[0].stack) if holder.groups else "",
        )
        table.add_row(*map(Text, cells), style=None if process.state == "live" else "dim")
    return table
