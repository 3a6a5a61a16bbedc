"""Times variants against each other, interleaved in one run, and prints their ratios."""

import atexit
import ctypes
import functools
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

DEPTH = 12


@functools.cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="acl_guard-bench-"))
    atexit.register(shutil.rmtree, folder)
    return folder


def build(source, output, *flags):
    """Compile one of this folder's C files."""
    path = scratch() / output
    subprocess.run(["cc", "-O2", Path(__file__).with_name(source), "-o", path, *flags], check=True)
    return path


def use_null_runtime():
    """Choose the do-nothing runtime for guards. Returns an untracked copy of it, for raw ctypes.

    The copy's functions are renamed, as in `raw.raw_aclrtMalloc`, so that no hook finds them.
    """
    library = build("null_runtime.c", "libascendcl.so", "-shared", "-fPIC")
    os.environ["ACL_GUARD_RUNTIME"] = str(library)
    names = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True).split()
    renames = [f"-D{name}=raw_{name}" for name in names if name.startswith("acl")]
    return ctypes.CDLL(build("null_runtime.c", "libraw.so", "-shared", "-fPIC", *renames))


def _descend(depth, loop, count):
    if depth > 1:
        return _descend(depth - 1, loop, count)
    start = time.perf_counter_ns()
    loop(count)
    return (time.perf_counter_ns() - start) / count


def measure(loops, count=20_000, repeats=21, depth=DEPTH):
    """The median ns for each of `loops`, a dict of functions that take a number of iterations.

    Each loop runs with `depth` Python frames on the stack, its own included.
    """
    import inspect

    extra = max(1, depth - len(inspect.stack(0)) - 1)
    times = {name: [] for name in loops}
    order, shuffler = list(loops), random.Random(0)
    for _ in range(repeats):
        shuffler.shuffle(order)
        for name in order:
            times[name].append(_descend(extra, loops[name], count))
    return {name: statistics.median(found) for name, found in times.items()}


def show(title, times, base, targets=None):
    """Print each time as a multiple of `base`'s, beside its target if it has one."""
    print(f"\n{title}")
    for name, nanoseconds in times.items():
        ratio = nanoseconds / times[base]
        target = (targets or {}).get(name)
        verdict = f"  target {target}x: {'met' if ratio <= target else 'MISSED'}" if target else ""
        print(f"  {name:<52}{nanoseconds:>14,.0f} ns {ratio:8.2f}x{verdict}", flush=True)
