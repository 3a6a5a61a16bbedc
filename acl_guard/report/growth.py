"""Growth, differences between ranks, and changes over time, in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from acl_guard import frameworks
from acl_guard.analysis import ranks
from acl_guard.analysis.leaks import Growth
from acl_guard.analysis.ranks import Spread
from acl_guard.ledger.model import Group, Process, Site, in_bytes, is_memory
from acl_guard.report.escape import printable
from acl_guard.report.text import format_amount, format_group, format_site, plural
from acl_guard.units import format_duration, format_size

_MOST_SITES = 10


def lines(growth: Sequence[Growth]) -> list[str]:
    """A paragraph for each growing site, with its ranks merged, the most urgent first."""
    merged = ranks.by_site(growth)
    text = []
    for same in merged[:_MOST_SITES]:
        text += [
            headline(same),
            *_stack(same[0].group.site),
            *(f"  {fact}" for fact in facts(same)),
        ]
    if len(merged) > _MOST_SITES:
        text.append(f"... and {len(merged) - _MOST_SITES:,} more growing sites; --json has all")
    return [printable(line) for line in text]


def headline(same: Sequence[Growth]) -> str:
    """What grows, how fast and where. The figures are those of the first, the most urgent."""
    first = same[0]
    kind, unit = first.group.kind, first.in_bytes
    step = "" if first.per_step is None else f" ({quantity(unit, first.per_step)} a step)"
    rate = f"{quantity(unit, first.per_hour)} an hour{step}"
    return f"{kind_name(kind, unit).capitalize()} grows by {rate} in {ranks.name(first.process)}"


def facts(same: Sequence[Growth]) -> Iterator[str]:
    """Since when, how long is left, and what the other ranks do."""
    first = same[0]
    group, site, unit = first.group, first.group.site, first.in_bytes
    step = "" if first.onset_step is None else f"step {first.onset_step:,}, "
    into = format_duration(max(first.onset - first.process.started, 0))
    yield f"since {moment(first.onset)} ({step}{into} into the run)"

    held = (
        format_amount(group.kind, group.count, group.bytes)
        if group.count
        else quantity(unit, group.bytes)
    )
    where = "" if site.device is None else f" on device {site.device}"
    yield f"held {held}{where} at {moment(first.as_of)}"
    if first.seconds_left is not None:
        limit = f" of {quantity(unit, first.limit)}" if first.limit else ""
        left = format_duration(first.seconds_left)
        if not first.seconds_left:
            yield f"has reached the device's limit{limit}"
        elif first.process.state == "live":
            yield f"reaches the device's limit{limit} in {left}"
        else:
            yield f"had {left} left to the device's limit{limit} when the process ended"

    others = {one.process: None for one in same if one.process != first.process}
    if others:
        rates = [one.per_hour for one in same[1:]]
        pace = dict.fromkeys(quantity(unit, rate) for rate in (min(rates), max(rates)))
        yield f"also grows in {ranks.names(others)}, by {' to '.join(pace)} an hour"
    growing = {one.process if one.process.rank is None else one.process.rank for one in same}
    if (steady := first.peers - len(growing)) > 0:
        peer = "process" if first.process.rank is None else "rank"
        yield f"does not grow in the other {plural(steady, peer) if steady > 1 else peer}"
    if len(first.parts) > 1:
        yield f"is spread over {len(first.parts):,} call stacks, of which none grows alone"
    if site.label:
        yield f"labelled {site.label!r}"
    if site.held:
        yield f"kept on purpose: {site.held}"
    if site.indirect:
        yield "an allocator acquired it, so the stack shows only what made that allocator grow"
    if framework := frameworks.BY_TENSOR_KIND.get(group.kind):
        yield f"tensors are being kept; {framework.tensor_advice}"


def outlier_notes(spreads: Iterable[Spread]) -> list[str]:
    """A sentence for each site at which a few processes hold far more than the rest."""
    odd = [(spread, outliers) for spread in spreads if (outliers := spread.outliers)]
    odd.sort(key=lambda pair: -pair[0].amounts[pair[1][0]])
    return [
        f"More {kind_name(spread.site.kind, spread.in_bytes)} from {format_site(spread.site.stack)}"
        f" is held by {ranks.names(outliers)} than by the rest:"
        f" {quantity(spread.in_bytes, spread.amounts[outliers[0]])} against a median of"
        f" {quantity(spread.in_bytes, spread.typical)}."
        for spread, outliers in odd[:3]
    ]


def held_lines(spreads: Iterable[Spread]) -> list[str]:
    """What the processes have open, with equal sites merged, largest first."""
    ordered = sorted(spreads, key=lambda s: (not s.in_bytes, -max(s.amounts.values())))
    text = ["Held at the last sample, by site"]
    for spread in ordered[:_MOST_SITES]:
        site, holders = spread.site, {p: held for p, held in spread.amounts.items() if held}
        ends = (min(holders.values(), default=0), max(holders.values(), default=0))
        amounts = " to ".join(dict.fromkeys(quantity(spread.in_bytes, end) for end in ends))
        who = "each of " * (len(holders) > 1) + ranks.numbers(list(holders or spread.amounts))
        why = f" ({site.held})" if site.held else ""
        text.append(f"  {kind_name(site.kind, spread.in_bytes)}: {amounts} in {who}{why}")
        text += (f"  {line}" for line in _stack(site))
    if len(ordered) > _MOST_SITES:
        text.append(f"  ... and {len(ordered) - _MOST_SITES:,} more sites; --json has all")
    return [printable(line) for line in text]


def diff_lines(since: str, changes: Sequence[tuple[Process, Group]]) -> list[str]:
    """The change at each site, summed over the processes, largest growth first."""
    merged = defaultdict(list)
    for process, group in changes:
        merged[ranks.common(group.site)].append((process, group))
    totals = sorted(
        (
            (sum(g.bytes for _, g in pairs), sum(g.count for _, g in pairs), site)
            for site, pairs in merged.items()
        ),
        key=lambda total: (-total[0], -total[1]),
    )
    text = [f"Changes since {since}" if totals else f"Nothing has changed since {since}."]
    for nbytes, count, site in totals[: 2 * _MOST_SITES]:
        has_size = is_memory(site.kind) or in_bytes(site.kind, nbytes)
        size = f"{'+' * (nbytes >= 0)}{format_size(nbytes)}, " if has_size else ""
        who = ranks.names(dict(merged[site]))
        text += [f"  {kind_name(site.kind, has_size)}: {size}{count:+,} handles in {who}"]
        text += (f"  {line}" for line in _stack(site))
    if len(totals) > 2 * _MOST_SITES:
        text.append(f"  ... and {len(totals) - 2 * _MOST_SITES:,} more sites; --json has all")
    return [printable(line) for line in text]


def quantity(has_size: bool, amount: float) -> str:
    """Bytes or a count, which may be a rate far below 1."""
    number = f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"
    if has_size:
        return format_size(amount) if abs(amount) >= 100 else f"{number} B"
    return number


def kind_name(kind: str, has_size: bool) -> str:
    """Such as `device memory` or `stream count`."""
    if framework := frameworks.BY_TENSOR_KIND.get(kind):
        return f"memory in {framework.title}'s tensors"
    return kind.replace("_", " ") + ("" if has_size else " count")


def moment(time: float) -> str:
    """A time on this host's clock, with its zone."""
    try:
        return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    except (OverflowError, ValueError, OSError):
        return "an impossible time"


def _stack(site: Site) -> list[str]:
    return format_group(Group(site, 0, 0))[1:] if site.stack else []
