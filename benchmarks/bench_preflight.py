"""How long `acl-guard preflight` takes on large rank tables, and how that grows."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from acl_guard import preflight
from tests.rank_tables import SCHEMAS, rank_table

CHIPS = 8
LARGE, SMALL = 65536, 6552
TARGET_SECONDS = 2.0
TARGET_GROWTH = 15.0


def cpu_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def command_seconds(path):
    command = [sys.executable, "-m", "acl_guard", "preflight", "--rank-table", path]
    runs = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=3)
    return min(runs)


def measure(schema, folder):
    large, small = folder / "large.json", folder / "small.json"
    large.write_text(json.dumps(rank_table(schema, LARGE // CHIPS, CHIPS)))
    small.write_text(json.dumps(rank_table(schema, SMALL // CHIPS, CHIPS)))
    seconds = command_seconds(large)
    checking = cpu_seconds(lambda: preflight.check(rank_table=large))
    growth = checking / cpu_seconds(lambda: preflight.check(rank_table=small))
    parsing = cpu_seconds(lambda: json.loads(large.read_bytes()))
    return seconds, seconds / command_seconds(small), growth, checking / parsing


def main():
    print(
        f"{LARGE:,} ranks. Targets: under {TARGET_SECONDS} s, and about 10x the cost of {SMALL:,}"
    )
    print(f"{'schema':8}{'command':>10}{'growth':>9}{'in Python':>11}{'vs json.loads':>15}")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for schema in SCHEMAS:
            seconds, growth, own_growth, overhead = measure(schema, Path(folder))
            print(f"{schema:8}{seconds:8.2f} s{growth:8.1f}x{own_growth:10.1f}x{overhead:14.1f}x")
            missed |= seconds > TARGET_SECONDS or max(growth, own_growth) > TARGET_GROWTH
    return missed


if __name__ == "__main__":
    sys.exit(main())
