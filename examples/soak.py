"""A small training job of four ranks, in which rank 2 starts to leak half-way.

    acl-guard run --sim --record soak --every 0.25 -- python examples/soak.py
    acl-guard report soak --html soak.html

The report works at any time: while the job runs, after it ends, and after `kill -9`.
"""

import argparse
import os
import random
import subprocess
import sys
import time

import acl  # pyACL, or with --sim its stand-in

import acl_guard as ag

MIB = 2**20
RANKS = 4
LEAKING_RANK = 2


def by_clock(seconds):
    """The share of the run that is done, before each step."""
    started = time.monotonic()
    while (progress := (time.monotonic() - started) / seconds) < 1:
        yield progress


def by_steps(steps):
    return (step / steps for step in range(steps))


def train(rank, schedule):
    ag.check(acl.init())
    device = rank % ag.check(acl.rt.get_device_count())
    ag.check(acl.rt.set_device(device))
    weights = ag.check(acl.rt.malloc(8192 * MIB, 0))
    cache = []
    for progress in schedule:
        if len(cache) < min(progress * 400, 60):  # A cache that fills early is not a leak.
            cache.append(ag.check(acl.rt.malloc(64 * MIB, 0)))
        batch = ag.check(acl.rt.malloc(random.randint(512, 2048) * MIB, 0))
        if rank == LEAKING_RANK and progress > 0.5:
            ag.check(acl.rt.malloc(32 * MIB, 0))  # The leak: nothing frees this.
        time.sleep(0.02)
        ag.check(acl.rt.free(batch))
        ag.step()
    for pointer in (weights, *cache):
        ag.check(acl.rt.free(pointer))
    ag.check(acl.rt.reset_device(device))
    ag.check(acl.finalize())


def main():
    parser = argparse.ArgumentParser(description="Run four ranks, of which one leaks.")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, default=20, help="run for this long (20)")
    length.add_argument("--steps", type=int, help="run for this many steps instead")
    args = parser.parse_args()
    if "RANK" in os.environ:
        schedule = by_clock(args.seconds) if args.steps is None else by_steps(args.steps)
        return train(int(os.environ["RANK"]), schedule)
    workers = [
        subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": str(rank)})
        for rank in range(RANKS)
    ]
    return int(any([worker.wait() for worker in workers]))  # noqa: C419 - Wait for them all.


if __name__ == "__main__":
    sys.exit(main())
