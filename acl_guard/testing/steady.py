"""Checks code that may cache handles, but must not hold more and more of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from acl_guard import frameworks
from acl_guard.analysis.leaks import Verdict
from acl_guard.arguments import whole_number
from acl_guard.errors import InputError, LeakError
from acl_guard.guards import _reaper
from acl_guard.guards._events.pool import count_pools
from acl_guard.guards._events.protocols import HELD_REASON
from acl_guard.ledger import own
from acl_guard.ledger.model import Group, Site
from acl_guard.ledger.snapshot import merge
from acl_guard.report.text import format_group, plural
from acl_guard.testing import census
from acl_guard.testing.gate import Gate, collect_garbage, describe, suppress
from acl_guard.testing.sweep import check_callable, run_once
from acl_guard.units import format_size

_MOST_SHOWN = 10


def assert_steady(fn: Callable[[], object], warmup: int = 3, repeats: int = 10) -> None:
    """Call `fn` `warmup` times, then `repeats` times more, and raise `LeakError` if it grew.

    It grew if it then holds more handles or bytes of some kind than after any call of the warm-up.
    Handles in `keep` blocks count. So do misuse, and handles that were swept away unreleased.
    """
    __tracebackhide__ = True
    check_callable(fn, "assert_steady")
    warmup = whole_number(warmup, "warmup=")
    if not whole_number(repeats, "repeats="):
        raise InputError("repeats= must be at least 1, or nothing is checked.")
    gate, start = Gate(), census.mark()
    try:
        most = _totals(warm := _held(start, Counter()))
        for _ in range(warmup):
            run_once(fn)
            most |= _totals(warm := _held(start, most))
        pools_before = count_pools()
        for _ in range(repeats):
            run_once(fn)
        held = _held(start, most)
        if count_pools() > pools_before:
            collect_garbage()
            _reaper.drain()
    except BaseException:
        gate.abandon()
        raise
    verdict = gate.close()
    verdict = replace(verdict, leaks=[group for group in verdict.leaks if group.reclaimed])
    if verdict.exit_code:
        raise LeakError(describe(verdict), verdict.leaks, verdict.findings)
    excess = _totals(held) - most
    if count_pools() > pools_before:
        excess["event pool", "count"] = count_pools() - pools_before
    if excess:
        raise _growth_error(excess, warm, held, repeats)


def _held(start: census.Mark, expected: Counter[tuple[str, str]]) -> list[Group]:
    """What the process holds. Garbage is collected only if that is more than `expected`."""
    if _totals(groups := _open_groups(start)) - expected:
        collect_garbage()
        return _open_groups(start)
    return groups


def _open_groups(start: census.Mark) -> list[Group]:
    """Without the events of pools, which fill slowly and have a bound of their own."""
    _reaper.drain()
    now = own.snapshot()
    groups = [group for group in now.by_site() if group.site.held != HELD_REASON]
    verdict = suppress(Verdict(leaks=groups + census.leaks_since(start)))
    if verdict.suppressed:
        return verdict.leaks
    # Only a framework's total covers the tensors of `keep` blocks.
    return verdict.leaks + [
        Group(Site(framework.tensor_kind, (), device.index), 1, nbytes)
        for framework in frameworks.ALL
        for device in now.devices
        if (nbytes := getattr(device, framework.allocated_figure))
    ]


def _totals(groups: list[Group]) -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for group in groups:
        totals[group.kind, "count"] += group.count
        totals[group.kind, "bytes"] += group.bytes
    return totals


def _growth_error(
    excess: Counter[tuple[str, str]], warm: list[Group], held: list[Group], repeats: int
) -> LeakError:
    kinds = dict.fromkeys(kind for kind, _ in excess)
    amounts = [
        f"{kind.replace('_', ' ')} by "
        + (format_size(size) if (size := excess[kind, "bytes"]) else f"{excess[kind, 'count']:,}")
        for kind in kinds
    ]
    before = (replace(group, count=-group.count, bytes=-group.bytes) for group in warm)
    changes = merge([*held, *before])
    grown = [g for g in changes if g.kind in kinds and (g.count > 0 or g.bytes > 0)]
    lines = [f"growth: {plural(repeats, 'call')} after the warm-up grew {', '.join(amounts)}", ""]
    lines += [
        f"  {line}" for group in grown[:_MOST_SHOWN] if group.stack for line in format_group(group)
    ]
    return LeakError("\n".join(lines).rstrip(), grown)
