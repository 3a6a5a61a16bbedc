"""The `acl-guard` command.

Each subcommand is a module with `add_arguments(parser)` and `main(args) -> int`. Only the one
that is asked for is imported, which keeps start-up short.
"""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Sequence

from acl_guard.errors import AclGuardError
from acl_guard.report.escape import printable

FINE, FOUND, BAD_INPUT, CANNOT_TELL = range(4)

_COMMANDS = {
    "run": "track an unmodified program and its children, and report when it ends",
    "top": "show who holds what on each device",
    "dump": "save a snapshot of a running process",
    "report": "report leaks and growth from a pid, a recording or a folder of them",
    "doctor": "explain why a job hangs or died",
    "preflight": "check whether a job may start or resume here",
    "metrics": "export every ledger on this host to Prometheus",
    "info": "show which runtime was found, its chip and limits, and what is tracked",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="acl-guard",
        description="Find leaks, misuse and hangs in programs that use Ascend NPUs.",
        epilog="Exit codes: 0 fine, 1 something found, 2 bad usage or input, 3 cannot tell.",
    )
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    args = parser.parse_args(words)
    try:
        return int(module.main(args))
    except BrokenPipeError:
        sys.stdout = None  # Python would try to flush it again at exit, and complain.
        return 128 + signal.SIGPIPE
    except (AclGuardError, OSError) as error:
        lines = f"acl-guard {args.subcommand}: {error}".split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
