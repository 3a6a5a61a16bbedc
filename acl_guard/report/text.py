"""A verdict as plain text: the verdict first, then the evidence, largest first."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from acl_guard import frameworks
from acl_guard.analysis import ranks
from acl_guard.analysis.leaks import Verdict, describe
from acl_guard.errors import code_name
from acl_guard.ledger.model import CUT, Finding, Frame, Group, Shortage, Site, Stack
from acl_guard.report.escape import printable
from acl_guard.units import format_size

_Item = TypeVar("_Item")
_MOST_SHOWN = 10
_MOST_CALLERS, _FEW_CALLERS = 8, 2
_FRAMEWORKS = "|".join(package for one in frameworks.ALL for package in one.packages)
_PLUMBING = re.compile(
    rf"<frozen |-packages/({_FRAMEWORKS}|_?pytest|pluggy|wrapt|hypothesis)/|/bin/pytest$"
    r"|/python3\.\d+/(?!site-packages/|dist-packages/)"
)


def render(verdict: Verdict, growth_lines: Iterable[str] = ()) -> str:
    """The whole report."""
    several = len(verdict.processes) > 1
    group_lines = functools.partial(format_group, with_process=several)
    sections = {
        "Misuse": _listed(_by_sites(verdict.findings), lambda same: _format_misuse(same, several)),
        "Leaks": _listed(_by_site(verdict.leaks), lambda same: _format_leak(same, several)),
        "Growth": list(growth_lines),
        "Failed requests": _listed(_distinct(verdict.shortages), _format_shortage),
        "Not seen": _listed(verdict.gaps, lambda gap: [printable(gap)]),
        "Held, not leaked": _format_held(verdict.held, group_lines),
        "Notes": _listed(verdict.notes, lambda note: [printable(note)]),
    }
    lines = [f"acl-guard: {verdict.verdict}: {_summary(verdict)}"]
    for title, body in sections.items():
        if body:
            lines += ["", title, *(f"  {line}" if line else "" for line in body)]
    return "\n".join(lines)


def format_group(group: Group, *, with_process: bool = False) -> list[str]:
    """A group's totals, then its call site with the source line, then the callers."""
    site = group.site
    facts = [
        f"from {site.function}" if site.function else "",
        f"on device {site.device}" if site.device is not None else "",
        f"in {describe(group)}" if with_process else "",
        f"[{site.label}]" if site.label else "",
    ]
    remarks = [
        f"reclaimed: {site.note}" if site.reclaimed else site.note,
        "indirect: the stack only shows what made an allocator grow" if site.indirect else "",
    ]
    heading = " ".join([format_amount(group.kind, group.count, group.bytes), *filter(None, facts)])
    heading += "".join(f" ({remark})" for remark in remarks if remark)
    return [printable(heading), *_format_stack("at", group.stack, _MOST_CALLERS)]


def format_amount(kind: str, count: int, nbytes: int) -> str:
    """Such as "3 streams" or "4.0 KiB of device memory in 1 block"."""
    noun = kind.replace("_", " ")
    if nbytes:
        return f"{format_size(nbytes)} of {noun} in {plural(count, 'block')}"
    return plural(count, f"{noun} handle" if noun.endswith(("y", "owned")) else noun)


def format_frame(frame: Frame) -> str:
    """Such as "train.py:41 in prefetch()"."""
    if frame == CUT:
        return "(more frames, which were not kept)"
    if frame.function.startswith("+"):
        return printable(f"{Path(frame.file).name}{frame.function}")
    place = f"{_short_path(frame.file)}:{frame.line}" if frame.line else Path(frame.file).name
    brackets = "" if frame.function.endswith((">", ")")) else "()"
    return printable(f"{place} in {frame.function}{brackets}")


def format_site(stack: Stack) -> str:
    """The line of the user's program that a stack points at."""
    return format_frame(stack[site_index(stack)]) if stack else "an unknown place"


def site_index(stack: Stack) -> int:
    """The innermost frame with a line of the user's own; else with any line; else the first."""
    with_line = [at for at, frame in enumerate(stack) if frame.line]
    own = (at for at in with_line if not _PLUMBING.search(stack[at].file))
    return next(itertools.chain(own, with_line, [0]))


def source_line(frame: Frame) -> str:
    """The text of a frame's line, if its file is here."""
    with contextlib.suppress(OSError, ValueError):
        if frame.line > 0 and Path(frame.file).is_file():
            with Path(frame.file).open(encoding="utf-8-sig", errors="replace") as file:
                return next(itertools.islice(file, frame.line - 1, None), "").strip()[:200]
    return ""


def plural(count: int, noun: str) -> str:
    """A count with its noun."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _summary(verdict: Verdict) -> str:
    parts = []
    if verdict.findings:
        parts.append(", ".join(dict.fromkeys(printable(f.code) for f in verdict.findings)))
    if verdict.leaks:
        nbytes = sum(group.bytes for group in verdict.leaks)
        handles = plural(sum(group.count for group in verdict.leaks), "handle")
        places = plural(len({group.stack for group in verdict.leaks}), "call site")
        parts.append(f"{handles}{f' ({format_size(nbytes)})' * bool(nbytes)} leaked at {places}")
    if verdict.growth:
        parts.append(f"{plural(len(ranks.by_site(verdict.growth)), 'call site')} growing")
    if not parts and verdict.gaps:
        parts.append("no leak was found, but one could have been missed")
    elif not parts:
        calls = plural(sum(verdict.calls.values()), "ACL call")
        parts.append(f"no leak or misuse in {calls} by {plural(len(verdict.processes), 'process')}")
    if verdict.suppressed:
        parts.append(f"{verdict.suppressed:,} suppressed")
    return "; ".join(parts)


def _listed(items: Sequence[_Item], lines_of: Callable[[_Item], list[str]]) -> list[str]:
    lines = [line for item in items[:_MOST_SHOWN] for line in lines_of(item)]
    return lines + [f"... and {len(items) - _MOST_SHOWN:,} more"] * (len(items) > _MOST_SHOWN)


def _by_site(groups: Iterable[Group]) -> list[list[Group]]:
    """The same line in several processes is one leak. In one, each device is listed."""
    merged: dict[tuple[Site, int], list[Group]] = {}
    seen: Counter[tuple[Site, int, int | None]] = Counter()
    for group in groups:
        site = group.site._replace(device=None)
        seen[site, group.pid, group.rank] += 1
        merged.setdefault((site, seen[site, group.pid, group.rank]), []).append(group)
    return list(merged.values())


def _format_leak(same: Sequence[Group], with_process: bool) -> list[str]:
    """The largest in full, and the other processes on one line."""
    lines = format_group(same[0], with_process=with_process)
    if rest := same[1:]:
        total = format_amount(same[0].kind, sum(g.count for g in rest), sum(g.bytes for g in rest))
        lines.append(f"  also in {ranks.numbers(rest)}: {total}{' in all' * (len(rest) > 1)}")
    return lines


def _format_stack(role: str, stack: Stack, most_callers: int) -> Iterator[str]:
    """The frame that acquired, then the user's own frames, then how many were left out."""
    yield f"  {role} {format_site(stack)}"
    if not stack:
        return
    at = site_index(stack)
    if source := source_line(stack[at]):
        yield f"      {printable(source.expandtabs(1))}"
    if at:
        yield f"  through {format_frame(stack[0])}"
    outer = [f for f in stack[at + 1 :] if f != CUT and not _PLUMBING.search(f.file)]
    own = [frame for frame in outer if "-packages/" not in frame.file]
    callers = [frame for frame in dict.fromkeys(own or outer) if frame != stack[at]]
    if len(callers) > most_callers:  # The outermost say which part of the program it was.
        del callers[(most_callers + 1) // 2 : len(callers) - most_callers // 2]
    yield from (f"  called from {format_frame(frame)}" for frame in callers)
    if left_out := len(stack) - len(callers) - 1 - bool(at) - stack.count(CUT):
        yield f"  ({plural(left_out, 'more frame')}; --json has all)"
    if CUT in stack:
        yield "  (the stack was too deep to keep whole)"


def _by_sites(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The same mistake in several processes is one. In one, each function is listed."""
    merged: dict[object, list[Finding]] = {}
    seen: Counter[object] = Counter()
    for finding in findings:
        mistake = (finding.code, *finding.sites.items())
        seen[mistake, finding.pid, finding.rank] += 1
        merged.setdefault((mistake, seen[mistake, finding.pid, finding.rank]), []).append(finding)
    return list(merged.values())


def _format_misuse(same: Sequence[Finding], with_process: bool) -> list[str]:
    lines = _format_finding(same[0], with_process=with_process)
    return [*lines, f"  also in {ranks.numbers(same[1:])}"] if same[1:] else lines


def _format_finding(finding: Finding, *, with_process: bool) -> list[str]:
    where = f"on {finding.thread}" + (f" of {describe(finding)}" if with_process else "")
    times = f", {finding.count:,} times" if finding.count > 1 else ""
    lines = [printable(f"{finding.code} {where}{times}: {finding.message}")]
    for role, stack in finding.sites.items():
        lines += _format_stack(
            f"{role} at", stack, _MOST_CALLERS if role == "misused" else _FEW_CALLERS
        )
    return lines


def _distinct(shortages: Sequence[Shortage]) -> list[Shortage]:
    """The latest of each request, as a program that retries fails the same way each time."""
    return list({(s.request.pid, s.request.site): s for s in shortages}.values())


def _format_shortage(shortage: Shortage) -> list[str]:
    request = shortage.request
    size = f" for {format_size(request.bytes)}" if request.bytes else ""
    code = f"{shortage.code} ({code_name(shortage.code)})"
    sequel = ", and a later request succeeded" if shortage.recovered else ""
    return [
        f"{request.site.function}{size} failed with {code}{sequel}",
        *_format_stack("at", request.stack, _FEW_CALLERS),
        *(f"  held then: {format_holder(holder)}" for holder in shortage.holders),
    ]


def format_holder(group: Group) -> str:
    """A group on one line."""
    why = printable(f" ({group.site.held})") if group.site.held else ""
    amount = format_amount(group.kind, group.count, group.bytes)
    return f"{amount} at {format_site(group.stack)}{why}"


def _format_held(held: Sequence[Group], group_lines: Callable[[Group], list[str]]) -> list[str]:
    """What is kept by design gets a line for each reason; the rest is shown like leaks."""
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for group in held:
        if group.site.held:
            counts[group.site.held, group.kind] += group.count
            sizes[group.site.held, group.kind] += group.bytes
    by_reason: dict[str, list[str]] = {}
    for (reason, kind), count in counts.items():
        by_reason.setdefault(reason, []).append(format_amount(kind, count, sizes[reason, kind]))
    kept = [f"{reason}: {', '.join(amounts)}" for reason, amounts in by_reason.items()]
    still_open = [group for group in held if not group.site.held]
    return _listed(still_open, group_lines) + _listed(kept, lambda line: [printable(line)])


def _short_path(file: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        if (here := Path.cwd()) != Path("/"):
            return str(Path(file).relative_to(here))
    return file
