"""`acl-guard dump`: save a snapshot of a process from outside."""

import argparse
import sys

from acl_guard.cli import FINE
from acl_guard.ledger import host
from acl_guard.report.escape import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=int, metavar="PID", help="a process, live or recently dead")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")


def main(args: argparse.Namespace) -> int:
    snapshot = host.read_pid(args.pid)
    snapshot.dump(args.output)
    whose = f"pid {args.pid} ({snapshot.process.state}, {len(snapshot):,} open handles)"
    print(printable(f"Saved {whose} to {args.output}"), file=sys.stderr)
    return FINE
