"""`acl-guard report`: leaks and growth, from pids, recordings and folders of them."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acl_guard.analysis import leaks, ranks
from acl_guard.cli import options
from acl_guard.errors import InputError
from acl_guard.ledger.model import Group, Process
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.report import growth as words
from acl_guard.report import text
from acl_guard.report.json import group_to_json, stack_to_json, to_json
from acl_guard.units import parse_duration

if TYPE_CHECKING:
    from acl_guard.cli.report_sources import Job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a pid, a recording or a folder of them"
    )
    parser.add_argument(
        "--since",
        metavar="6h|SOURCE",
        help="also show what changed in that long before the last sample, or since that recording",
    )
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    options.add_suppressions(parser)


def main(args: argparse.Namespace) -> int:
    # These need numpy, which --help should not wait for.
    from acl_guard.analysis import growth
    from acl_guard.cli import report_sources
    from acl_guard.ledger import recording

    if args.html and recording.is_recording(args.html):
        raise InputError(f"{args.html} is a recording, and --html would overwrite it.")
    if args.html and (Path(args.html).is_dir() or not Path(args.html).parent.is_dir()):
        raise InputError(f"Cannot write {args.html}. Give --html a file in a folder that exists.")
    suppressions = options.suppressions(args)
    back = _duration(args.since)
    job = report_sources.read(args.sources, back)

    verdict = leaks.judge(job.snapshots, suppressions)
    # The ledger of a process that has exited tells its whole story, with no need of samples.
    studies = [s.study for s in job.sources if s.path or s.study.latest.process.state != "exited"]
    verdict = growth.add_to(verdict, studies, suppressions)
    spreads = ranks.spreads(job.snapshots)
    growing = {ranks.common(one.group.site) for one in verdict.growth}
    odd = words.outlier_notes(spread for site, spread in spreads.items() if site not in growing)
    verdict = replace(verdict, gaps=[*job.gaps, *verdict.gaps], notes=[*verdict.notes, *odd])
    since, changes = _changes(job, args.since, back) if args.since else ("", [])

    if args.html:
        from acl_guard.report import html

        paths = {s.study.latest.process.id: s.path for s in job.sources if s.path}
        page = html.render(
            verdict,
            job.snapshots,
            spreads,
            paths,
            words.diff_lines(since, changes) if since else [],
        )
        Path(args.html).write_text(page, "utf-8")
    if args.json:
        document = to_json(verdict) | {"sites": [_spread_to_json(s) for s in spreads.values()]}
        if since:
            document["diff"] = [group_to_json(group) for _, group in changes]
        sys.stdout.write(json.dumps(document) + "\n")
    else:
        print(_text(verdict, list(spreads.values())))
        if since:
            print("", *words.diff_lines(since, changes), sep="\n")
    return verdict.exit_code


def _text(verdict: leaks.Verdict, spreads: list[ranks.Spread]) -> str:
    """The report, in which what several processes hold is merged by site."""
    peers = {(process.pid, process.rank) for spread in spreads[:1] for process in spread.amounts}
    if len(peers) < 2:
        return text.render(verdict, words.lines(verdict.growth))
    rest = replace(verdict, held=[g for g in verdict.held if (g.pid, g.rank) not in peers])
    return "\n".join(
        [text.render(rest, words.lines(verdict.growth)), "", *words.held_lines(spreads)]
    )


def _duration(since: str | None) -> float | None:
    if since is None or Path(since).exists():
        return None
    try:
        return parse_duration(since)
    except InputError:
        raise InputError(
            f"--since {since!r} is neither a duration, such as 90m or 6h, nor a file or folder."
        ) from None


def _changes(job: Job, since: str, back: float | None) -> tuple[str, list[tuple[Process, Group]]]:
    """When the diff starts, in words, and each process's change at each site."""
    from acl_guard.cli import report_sources

    if back is None:
        older = report_sources.read([since])
        pairs = [
            (now, _counterpart(now, older.snapshots, len(job.sources))) for now in job.snapshots
        ]
    else:
        pairs = [(source.study.latest, source.earlier) for source in job.sources]
    known = [
        (now, then)
        for now, then in pairs
        if then is not None and (back is None or then.time < now.time)
    ]
    if not known:
        raise InputError(
            f"--since {since} has nothing to compare with: it needs an earlier sample of the same"
            " process or rank. Save one with `acl-guard dump`, or record with `run --record`."
        )
    start = words.moment(min(then.time for _, then in known))
    if len(known) < len(pairs):
        start += f", in the {len(known):,} of {len(pairs):,} processes that have an earlier sample"
    return start, [(now.process, group) for now, then in known for group in now.diff(then)]


def _counterpart(now: Snapshot, older: list[Snapshot], processes: int) -> Snapshot | None:
    """The same process, or else the latest one of the same rank, or else the only one."""
    process = now.process
    same = [then for then in older if then.process.id == process.id]
    if not same and process.rank is not None:
        same = [then for then in older if then.process.rank == process.rank]
    if not same and len(older) == processes == 1:
        same = older
    return same[-1] if same else None


def _spread_to_json(spread: ranks.Spread) -> dict[str, Any]:
    amounts = spread.amounts
    return {
        "kind": spread.site.kind,
        "stack": stack_to_json(spread.site.stack),
        "unit": "bytes" if spread.in_bytes else "handles",
        "min": min(amounts.values()),
        "median": spread.typical,
        "max": max(amounts.values()),
        "outliers": [{"rank": p.rank, "pid": p.pid, "amount": amounts[p]} for p in spread.outliers],
    }
