"""Adds the growth of a job's processes to its verdict."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from acl_guard.analysis import capacity, ranks
from acl_guard.analysis.growth.process import FILL_A_DEVICE, Study
from acl_guard.analysis.leaks import Growth, Verdict
from acl_guard.analysis.suppressions import Suppression
from acl_guard.ledger.model import Group, Process
from acl_guard.ledger.snapshot import largest_first
from acl_guard.ledger.store.samples import FEWEST_SAMPLES
from acl_guard.units import format_duration, format_size

Doubt = Literal["rise", "device", "samples"]
"""A site whose rise could not be judged; a device that fills unseen; too few samples."""


def add_to(
    verdict: Verdict,
    studies: Iterable[Study],
    suppressions: Sequence[Suppression] = (),
    only_notes: Collection[Doubt] = (),
) -> Verdict:
    """Add the growth of a job's processes to its verdict. Each doubt is a gap, or else a note."""
    studies = [one for one in studies if one.latest.has_activity]
    judged = [one for one in studies if one.judged]
    ranked = {one.latest.process.rank for one in judged} - {None}
    found = [replace(g, peers=len(ranked) or len(judged)) for one in judged for g in one.growth]
    kept = [g for g in found if not any(rule.matches(g.group) for rule in suppressions)]
    growth = [g for g in kept if g.sure]
    # What a process still had when it exited has been counted as a leak already.
    excused = _open_count(found) - _open_count(kept)
    growth.sort(key=lambda g: (g.seconds_left is None, g.seconds_left, -g.per_hour))

    known = {ranks.common(g.group.site) for g in growth}
    unsure = [g for g in kept if ranks.common(g.group.site) not in known and _is_open(g)]
    filling, notes = _unexplained(judged)
    doubts: dict[Doubt, list[str]] = {
        "rise": [*map(_undecided, ranks.by_site(unsure)), *_without_work(judged, suppressions)],
        "device": filling,
        "samples": _too_few(studies),
    }
    gaps = _hangs(judged)
    for doubt, sentences in doubts.items():
        (notes if doubt in only_notes else gaps).extend(sentences)
    return replace(
        verdict,
        growth=growth,
        suppressed=verdict.suppressed + excused,
        gaps=[*verdict.gaps, *gaps],
        notes=[*verdict.notes, *notes],
    )


def _is_open(growth: Growth) -> bool:
    """Whether it is still in doubt. An exit shows all but what is kept on purpose to be a leak."""
    return growth.process.state != "exited" or bool(growth.group.site.held)


def _too_few(studies: Sequence[Study]) -> list[str]:
    short = [one for one in studies if not one.judged]
    if len(short) < len(studies):  # A helper that came and went in a long job cannot grow.
        short = [one for one in short if one.latest.process.state != "exited"]
    if not short:
        return []
    return [
        f"Too few samples to judge growth in {ranks.names(one.latest.process for one in short)}:"
        f" {max(one.samples for one in short)}, and it takes {FEWEST_SAMPLES}. Record for longer,"
        " or more often, with `acl-guard run --record DIR --every S` or `Monitor`."
    ]


def _hangs(studies: Sequence[Study]) -> list[str]:
    stuck = [(one.latest, one.stuck) for one in studies if one.stuck]
    return [
        f"{ranks.name(latest.process)} has been in {call.function} for"
        f" {format_duration(latest.time - call.started)}, so it may hang, and what it has yet to"
        f" do was not seen. `acl-guard doctor {latest.process.pid}` says what it waits for."
        for latest, call in stuck
    ]


def _undecided(same: Sequence[Growth]) -> str:
    return (
        f"{_use_at(same[0].group)} is rising in {ranks.names(g.process for g in same)}, but too"
        " briefly or too erratically to call it growth. Record for longer."
    )


def _without_work(studies: Sequence[Study], suppressions: Sequence[Suppression]) -> list[str]:
    """One gap for all the sites that rose with no recurring work to judge them by."""
    groups = []
    processes: dict[Process, None] = {}
    for one in studies:
        for group in one.unjudged:
            # What a process still had when it exited is a leak already, unless it is kept.
            is_leak = one.latest.process.state == "exited" and not group.site.held
            if not (is_leak or any(rule.matches(group) for rule in suppressions)):
                groups.append(group)
                processes[one.latest.process] = None
    if not groups:
        return []
    others = len({ranks.common(group.site) for group in groups}) - 1
    return [
        f"{_use_at(largest_first(groups)[0])}{f' and {others:,} more sites' * bool(others)} rose in"
        f" {ranks.names(processes)}, with no recurring work to judge it by. That may be a model"
        " that loaded, or a leak. Watch the job while it works, or call `acl_guard.step()`."
    ]


def _use_at(group: Group) -> str:
    lines = [f"{frame.file}:{frame.line}" for frame in group.stack if frame.line]
    own = next((line for line in lines if "-packages/" not in line), None)
    place = f" at {own or lines[0]}" if lines else ""
    return f"{group.kind.replace('_', ' ').capitalize()} use{place}"


def _open_count(growth: Iterable[Growth]) -> int:
    return sum(g.group.count for g in growth if g.sure and g.process.state != "exited")


def _unexplained(studies: Sequence[Study]) -> tuple[list[str], list[str]]:
    """The gaps and the notes about memory that grows outside every site."""

    def card(one: Study, index: int) -> tuple[str, int | None]:
        device = capacity.device_of(one.latest, index)
        return one.latest.process.host, device.physical if device else None

    def pace(rates: dict[Process, float]) -> str:
        return f"{'up to ' * (len(rates) > 1)}{format_size(max(rates.values()))} an hour"

    # What a neighbour on the device holds is judged in that neighbour's own recording.
    explained = {
        card(one, g.group.site.device)
        for one in studies
        for g in one.growth
        if g.group.kind in FILL_A_DEVICE and g.group.site.device is not None
    }
    gaps, notes = [], []
    if filling := {
        one.latest.process: rate
        for one in studies
        for index, rate in one.untracked
        if card(one, index) not in explained
    }:
        gaps.append(
            f"Free device memory falls by {pace(filling)} under {ranks.names(filling)}, though no"
            " recorded site grows. Another process takes it, or code that goes round the ACL"
            " calls. `acl-guard top` and `npu-smi info` show who is on the device."
        )
    if swelling := {one.latest.process: one.resident for one in studies if one.resident}:
        notes.append(
            f"Resident memory on the host grows by {pace(swelling)} in {ranks.names(swelling)},"
            " though no ACL handle accounts for it."
        )
    return gaps, notes
