"""Options that several commands share."""

from __future__ import annotations

import argparse

from acl_guard.analysis import suppressions as rules
from acl_guard.errors import InputError
from acl_guard.units import parse_duration


def add_suppressions(parser: argparse.ArgumentParser) -> None:
    """Add `--suppressions FILE`."""
    parser.add_argument(
        "--suppressions",
        metavar="FILE",
        action="append",
        default=[],
        help="a TOML file of leaks to excuse, besides those in the nearest pyproject.toml",
    )


def suppressions(args: argparse.Namespace) -> list[rules.Suppression]:
    """The project's suppressions, and those in the files named."""
    return rules.discover() + [rule for path in args.suppressions for rule in rules.load(path)]


def positive_seconds(text: str) -> float:
    """An argument's type: a duration above zero."""
    try:
        if seconds := parse_duration(text):
            return seconds
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError("it must be more than 0")
