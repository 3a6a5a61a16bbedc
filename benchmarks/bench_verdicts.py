"""How often `report` is right about growth, on workloads that run as programs on the simulator.

A seed takes several times as long for a week as for a day, so weeks run only if asked for.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import acl_guard as ag
from acl_guard.ledger.store.samples import Sample
from acl_guard.ledger.store.writer import Writer

VERDICTS = "growth", "incomplete", "clean"
TARGETS = {"leaking": "at least 97% growth, none clean", "healthy": "at most 1% growth"}
FEWEST_LEAKS = 5


def load_workloads():
    os.environ["ACL_GUARD_RUNTIME"] = "sim"
    ag.sim.reset_counts()  # Loading the simulator makes its pyACL importable.
    from benchmarks import workloads

    return workloads


def record(shape, days, seed, path):
    """Run one workload in this process, with a sample for each of its minutes."""
    workloads = load_workloads()
    with ag.Device(0):
        job = workloads.Job(f"{shape} {seed}", days * workloads.DAY)
        running = (workloads.HEALTHY | workloads.LEAKING)[shape](job)
        started = time.time()
        samples = [
            Sample(replace(ag.snapshot(), time=started + 60 * minute))
            for minute, _ in enumerate(running)
        ]
        assert len(job.lost) >= FEWEST_LEAKS if shape in workloads.LEAKING else not job.lost
        Writer(path).replace(samples, last=True)
        os._exit(0)  # A service is judged as it runs, and these have no code to shut down.


def judge(shape, days, seed, folder):
    path = folder / f"{shape}-{days}-{seed}.aclrec"
    program = [sys.executable, "-m", "benchmarks.bench_verdicts", "--record"]
    with tempfile.TemporaryDirectory() as ledgers:
        env = os.environ | {"ACL_GUARD_DIR": ledgers, "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([*program, shape, str(days), str(seed), path], env=env, check=True)
        command = [sys.executable, "-m", "acl_guard", "report", "--json", path]
        report = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE).stdout)
    return report["verdict"], report["gaps"]


def trial(truths, days, seeds, folder):
    print(f"{days * 1440:,} samples, seeds {', '.join(map(str, seeds))}", flush=True)
    counts = defaultdict(Counter)
    for seed in seeds:
        for shape, truth in truths.items():
            verdict, gaps = judge(shape, days, seed, folder)
            counts[truth][verdict] += 1
            if verdict != ("growth" if truth == "leaking" else "clean"):
                print(f"  miss: {shape}-{days}-{seed} is {truth}, not {verdict}", *gaps, flush=True)
    for truth, count in counts.items():
        tally = ", ".join(f"{count[name]} {name}" for name in dict.fromkeys([*VERDICTS, *count]))
        print(f"  {count.total()} {truth}: {tally} (target: {TARGETS[truth]})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="the workloads to run (default: all)")
    parser.add_argument("--day-seeds", type=int, nargs="*", default=[0], metavar="SEED")
    parser.add_argument("--week-seeds", type=int, nargs="*", default=[], metavar="SEED")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the recordings here")
    parser.add_argument("--record", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.record:
        shape, days, seed, path = args.record
        record(shape, int(days), seed, path)

    workloads = load_workloads()
    truths = dict.fromkeys(workloads.LEAKING, "leaking")
    truths |= dict.fromkeys(workloads.HEALTHY, "healthy")
    if unknown := set(args.shapes) - truths.keys():
        parser.error(f"no workload {', '.join(sorted(unknown))}. There are: {', '.join(truths)}")
    truths = {shape: truths[shape] for shape in args.shapes or truths}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for days, seeds in ((1, args.day_seeds), (7, args.week_seeds)):
            if seeds:
                trial(truths, days, seeds, folder)


if __name__ == "__main__":
    main()
