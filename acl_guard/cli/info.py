"""`acl-guard info`: which runtime was found, its chip and limits, and what is tracked."""

from __future__ import annotations

import argparse

from acl_guard import __version__
from acl_guard.cli import FINE
from acl_guard.ledger import folder
from acl_guard.report.escape import printable
from acl_guard.runtime import calls, core, loader
from acl_guard.runtime.ledger import Action
from acl_guard.runtime.tables import FUNCTIONS, KINDS, LEFT_OUT, ROWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("--sim", action="store_true", help="describe the simulated runtime")
    parser.add_argument(
        "--functions", action="store_true", help="list the functions that are tracked or left out"
    )


def main(args: argparse.Namespace) -> int:
    """Describe the runtime, without opening a device."""
    runtime = loader.load("sim" if args.sim else None)
    limits = loader.device_limits()
    status, version = calls.version()
    untracked = (Action.UNWATCHED, Action.UNLISTED)
    tracked = [name for name, row in FUNCTIONS.items() if ROWS[row].action not in untracked]
    present = [name for name in tracked if core.provider(name)]
    kinds = {ROWS[FUNCTIONS[name]].kind for name in present}
    facts = {
        "acl-guard": __version__,
        "runtime": runtime.path + (" (simulated)" if runtime.simulated else ""),
        "API version": "unknown" if status else ".".join(map(str, version)),
        "chip": limits.chip or "unknown",
        "devices": calls.device_count() or "none found",
        "limits": ", ".join(
            f"{getattr(limits, name) or 'unknown'} {name}" for name in limits._fields[1:]
        ),
        "ledgers": folder.location(),
        "tracked": f"{len(present)} of {len(tracked)} functions; others once they are loaded",
        "kinds": ", ".join(name for name, number in KINDS.items() if number in kinds),
    }
    for name, value in facts.items():
        print(f"{name:<13}{printable(str(value))}")
    for name in tracked if args.functions else ():
        print(f"  {name}{'' if name in present else ' (not in this runtime)'}")
    for name, reason in LEFT_OUT.items() if args.functions else ():
        print(f"  {name} (left out: {reason})")
    return FINE
