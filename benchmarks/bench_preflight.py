"""How soon a job restarts after a crash, and how preflight's cost grows with a rank table."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from acl_guard import preflight
from tests.support.rank_tables import SCHEMAS, rank_table

CHIPS = 8
LARGE, SMALL = 65536, 6552
TARGET_SECONDS = 2.0
TARGET_GROWTH = 15.0
RECLAIM = 3
TARGET_LAG = 1.0
PREFLIGHT = [sys.executable, "-m", "acl_guard", "preflight"]
HOLDER = """
import acl_guard as ag
held = [ag.Device(0), *(ag.Stream() for _ in range(6))]
input("holding\\n")
"""
GUARDED = """
import acl_guard as ag
with ag.Device(0), ag.Stream():
    print("started", flush=True)
"""
NEWCOMERS = {
    "a guarded program": [sys.executable, "-c", GUARDED],
    "preflight --wait": [*PREFLIGHT, "--streams", "1", "--wait", "30"],
}


def restart_lag(command):
    """Seconds from the reclaim of a killed process's streams to the success of `command`."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "ACL_GUARD_RUNTIME": "sim",
            "ACL_GUARD_SIM": f"card={folder}/card,streams=8,reclaim={RECLAIM}",
            "ACL_GUARD_DIR": f"{folder}/ledgers",
        }
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", HOLDER], env=environment, **pipes) as holder:
            assert holder.stdout.readline() == b"holding\n"
            holder.kill()
            killed = time.monotonic()
        with subprocess.Popen(command, env=environment, **pipes) as newcomer:
            assert newcomer.stdout.readline().startswith((b"started", b"ready"))
            return time.monotonic() - killed - RECLAIM


def cpu_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def command_seconds(path):
    command = [*PREFLIGHT, "--rank-table", path]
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
    floor = parsing / cpu_seconds(lambda: json.loads(small.read_bytes()))
    return seconds, seconds / command_seconds(small), growth, floor, checking / parsing


def main():
    missed = False
    print(f"Restart after kill -9. Target: within {TARGET_LAG} s of the reclaim")
    for name, command in NEWCOMERS.items():
        lag = restart_lag(command)
        print(f"{name:18}{lag:6.2f} s")
        missed |= lag > TARGET_LAG
    print(f"\n{LARGE:,} ranks. Targets: under {TARGET_SECONDS} s, and about 10x {SMALL:,} ranks")
    print(f"{'':18}{'growth of':>17}")
    print(f"{'schema':8}{'command':>10}{'command':>9}{'check':>8}{'json':>8}{'check/json':>12}")
    with tempfile.TemporaryDirectory() as folder:
        for schema in SCHEMAS:
            seconds, growth, own, floor, overhead = measure(schema, Path(folder))
            print(
                f"{schema:8}{seconds:8.2f} s{growth:8.1f}x{own:7.1f}x{floor:7.1f}x{overhead:11.1f}x"
            )
            missed |= seconds > TARGET_SECONDS or max(growth, own) > TARGET_GROWTH
    return missed


if __name__ == "__main__":
    sys.exit(main())
