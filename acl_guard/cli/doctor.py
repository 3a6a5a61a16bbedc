"""`acl-guard doctor`: why a job hangs or died."""

import argparse
import json
import sys
import time
from pathlib import Path

from acl_guard.cli import CANNOT_TELL, FINE, FOUND
from acl_guard.doctor import as_json, render, sources
from acl_guard.units import format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a pid, a recording, a log or trace (plain or .gz), a folder of them, or - for stdin",
    )
    parser.add_argument("--json", action="store_true", help="print the diagnosis as JSON")
    parser.add_argument(
        "--signatures",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a TOML file of your own signatures, tried before the built-in ones",
    )


def main(args: argparse.Namespace) -> int:
    """Print the diagnosis, and say in the exit code whether anything was found."""
    progress = _Progress()
    try:
        diagnosis = sources.diagnose(args.sources, args.signatures, progress.show)
    finally:
        progress.clear()
    report = json.dumps(as_json(diagnosis), indent=2) if args.json else render(diagnosis)
    # Quoted lines can hold any character, and the locale may be ASCII.
    print(report)
    if diagnosis.cause != "none":
        return FOUND
    return CANNOT_TELL if diagnosis.first.certainty == "unknown" else FINE


class _Progress:
    """After the first second: one line kept up to date on a terminal, and a few lines elsewhere."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 1
        self._shown = False

    def show(self, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.2 if self._on_terminal else 5)
        self._shown = True
        share = f" of {format_size(total)} ({done / total:.0%})" if total >= done > 0 else ""
        text = f"Read {format_size(done)}{share}"
        sys.stderr.write(f"\r\x1b[K{text}" if self._on_terminal else f"{text}\n")
        sys.stderr.flush()

    def clear(self) -> None:
        if self._shown and self._on_terminal:
            sys.stderr.write("\r\x1b[K")
