"""`acl-guard preflight`: may this job start or resume here?"""

import argparse
import json
import sys

from acl_guard import preflight
from acl_guard.cli import CANNOT_TELL, FINE, FOUND

_EXIT_CODES = {"ready": FINE, "wait": FOUND, "blocked": FOUND, "unknown": CANNOT_TELL}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.epilog = (
        "The rank table and reset.json are also checked when their standard file or variable is "
        "present. Exit codes: 0 ready, 1 wait or blocked, 2 bad usage, 3 unknown."
    )
    add = parser.add_argument
    add(
        "--wait", metavar="S", default="0", help="repeat the checks until they pass, as in 90 or 5m"
    )
    add("--json", action="store_true", help="print JSON")

    add = parser.add_argument_group("device (really taken, and given back)").add_argument
    add("--device", metavar="N", action="append", help="its index, or several as in 0,1 or 0-7")
    add("--streams", metavar="N", type=int, default=0, help="streams needed on each")
    add("--events", metavar="N", type=int, default=0, help="hardware event IDs needed on each")
    add("--memory", metavar="B", default="0", help="memory needed on each, as in 30GiB")

    add = parser.add_argument_group(
        "resume (F is a file, a mounted folder or - for stdin)"
    ).add_argument
    add("--rank-table", metavar="F", help="hccl.json (default: $RANK_TABLE_FILE, or its mount)")
    add("--hccn-conf", metavar="F", help="this node's chip addresses (default: /etc/hccn.conf)")
    add(
        "--cluster",
        metavar="F",
        action="extend",
        nargs="+",
        default=[],
        help="ConfigMaps, pods or nodes, from kubectl get -o json, -o yaml or describe",
    )
    add("--reset-config", metavar="F", help="reset.json (default: its mount)")
    add("--node", default="", help="the node to judge (default: $NODE_NAME, or the pod's)")
    add("--job", default="", help="the job to judge, when --cluster holds several")
    add(
        "--chips",
        metavar="IDS",
        default="",
        help="physical ids of the job's chips, as in 0,1 or 0-7 (default: the visible ones)",
    )

    add = parser.add_argument_group("checkpoint storage").add_argument
    add("--checkpoint-dir", metavar="D", help="where the job saves")
    add("--checkpoint-size", metavar="B", default="0", help="a whole checkpoint, as in 200GiB")
    add("--checkpoint-time", metavar="S", default="15m", help="the longest save (default: 15m)")


def main(args: argparse.Namespace) -> int:
    """Print one line a check. While waiting, say on stderr what for."""
    announced: set[tuple[str, str, str]] = set()

    def announce(report: preflight.Report) -> None:
        for check in report.checks:
            # Messages hold ages and rates, which change every round.
            cause = (check.name, check.verdict, check.remedy)
            if check.verdict != "ready" and cause not in announced:
                announced.add(cause)
                print(f"acl-guard preflight: not yet: {check}", file=sys.stderr, flush=True)

    report = preflight.check(
        device=args.device and ",".join(args.device),
        streams=args.streams,
        events=args.events,
        memory=args.memory,
        rank_table=args.rank_table,
        hccn_conf=args.hccn_conf,
        cluster=args.cluster,
        reset_config=args.reset_config,
        node=args.node,
        job=args.job,
        chips=args.chips,
        checkpoint_dir=args.checkpoint_dir,
        checkpoint_size=args.checkpoint_size,
        checkpoint_time=args.checkpoint_time,
        wait=args.wait,
        on_wait=announce,
    )
    print(json.dumps(report.to_json(), indent=2) if args.json else report)
    return _EXIT_CODES[report.verdict]
