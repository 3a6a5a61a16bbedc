"""What `acl-guard run` adds to other people's programs, and what starting up costs."""

import ctypes
import os
import statistics
import subprocess
import sys

import memray

from benchmarks.harness import build, measure, scratch, show, use_null_runtime

ACL_GUARD = [sys.executable, "-m", "acl_guard"]
UNRELATED = """
import ctypes, os, time
ctypes.CDLL(os.environ["ACL_GUARD_RUNTIME"]).aclrtSetDevice(0)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def once():
    start = time.perf_counter_ns()
    fib(22), [str(n) for n in range(30000)]
    return time.perf_counter_ns() - start
print(min(once() for _ in range(30)))
"""


def printed(*command):
    return float(subprocess.run(command, capture_output=True, text=True).stdout)


def plain_and_tracked(*command):
    runs = [(printed(*command), printed(*ACL_GUARD, "run", "--", *command)) for _ in range(5)]
    return map(statistics.median, zip(*runs, strict=True))


def starting(*command):
    return lambda _: subprocess.run(command, capture_output=True)


def import_time(module):
    script = f"import time; t = time.perf_counter_ns(); {module}; print(time.perf_counter_ns() - t)"
    return statistics.median(printed(sys.executable, "-c", script) for _ in range(9))


use_null_runtime()
linking = [f"-L{scratch()}", "-lascendcl", f"-Wl,-rpath,{scratch()}"]
plain, tracked = plain_and_tracked(build("pairs.c", "pairs", *linking))
time_pairs = ctypes.CDLL(build("pairs.c", "libpairs.so", "-shared", "-fPIC", *linking)).time_pairs
time_pairs.restype = ctypes.c_double
host = time_pairs(0)
with memray.Tracker(scratch() / "memray"):
    under_memray = time_pairs(0)
ours, peer = "acl-guard, to aclrtMalloc and aclrtFree", "memray, to malloc and free"
show(
    "Added to a C program's pair",
    {peer: under_memray - host, ours: tracked - plain},
    peer,
    {ours: 2},
)

plain, tracked = plain_and_tracked(sys.executable, "-c", UNRELATED)
show("Python that makes no ACL call", {"by itself": plain, "under run": tracked}, "by itself")

imports = ["import numpy", "import acl_guard", "from acl_guard import Device, DeviceBuffer, Stream"]
times = {statement: import_time(statement) for statement in imports}
show("Imports", times, "import numpy", {"import acl_guard": 0.33})

os.environ["ACL_GUARD_RUNTIME"] = "sim"
commands = {"python -c pass": starting(sys.executable, "-c", "pass")}
for words in ("--help", "info", "run -- true", "top", "preflight", "doctor /dev/null", "report -h"):
    commands[f"acl-guard {words}"] = starting(*ACL_GUARD, *words.split())
show("Start-up", measure(commands, count=1, repeats=7), "python -c pass")
