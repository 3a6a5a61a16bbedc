"""`acl-guard top`: who holds what on each device of this host."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time

from acl_guard.cli import FINE, options
from acl_guard.ledger import host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--every",
        type=options.positive_seconds,
        default=2,
        metavar="S",
        help="seconds between updates (2)",
    )
    parser.add_argument("--once", action="store_true", help="print once, even on a terminal")
    parser.add_argument(
        "--all", action="store_true", help="list every dead process, not the last 3"
    )


def main(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.live import Live

    from acl_guard.report.top import screen

    terminal = sys.stdout.isatty()
    console = Console(width=None if terminal else 200)
    if args.once or not terminal:
        with console.capture() as captured:
            console.print(screen(host.read_all(), args.all))
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
        return FINE
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.update(screen(host.read_all(), args.all), refresh=True)
            time.sleep(min(args.every, 86400))
    return FINE
