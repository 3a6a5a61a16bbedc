"""The ledger at a million handles: its size, and snapshots against tracemalloc's."""

import ctypes
import os
import time
import tracemalloc
from pathlib import Path

import acl_guard as ag
from acl_guard.ledger import host
from benchmarks.harness import measure, show, use_null_runtime

HANDLES, SITES = 1_000_000, 1000


def from_many_lines(call):
    lines = "    call()\n" * SITES
    scope = {"call": call}
    exec(f"def sites():\n{lines}", scope)
    for _ in range(HANDLES // SITES):
        scope["sites"]()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def time_tracemalloc():
    kept = [None] * HANDLES
    places = iter(range(HANDLES))
    tracemalloc.start(2)
    from_many_lines(lambda: kept.__setitem__(next(places), object()))
    start = time.perf_counter_ns()
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()  # Left on, it would trace its own grouping.
    groups = snapshot.statistics("traceback")
    elapsed = time.perf_counter_ns() - start
    assert len(groups) >= SITES
    return elapsed


use_null_runtime()
with ag.Device(0):
    library, pointer = ctypes.CDLL(os.environ["ACL_GUARD_RUNTIME"]), ctypes.c_void_p()
    before = resident_bytes()
    from_many_lines(lambda: library.aclrtMalloc(ctypes.byref(pointer), 64, 0))
    in_memory = (resident_bytes() - before) / HANDLES
    files = host.folder.location().glob(f"*-{os.getpid()}-*")
    on_file = sum(path.stat().st_size for path in files) / HANDLES
    verdict = "met" if max(in_memory, on_file) <= 100 else "MISSED"
    print(f"Bytes a handle: {in_memory:.0f} resident, {on_file:.0f} on file; target 100: {verdict}")

    start = time.perf_counter_ns()
    first = ag.snapshot()
    cold = time.perf_counter_ns() - start
    assert (len(first), len(first.by_site())) == (HANDLES, SITES)
    loops = {
        "snapshot().by_site()": lambda _: ag.snapshot().by_site(),
        "the same from outside": lambda _: host.read_pid(os.getpid()).by_site(),
        "snapshot().diff(older)": lambda _: ag.snapshot().diff(first),
    }
    times = measure(loops, count=1, repeats=15) | {"the first, which decodes every stack": cold}
    times["tracemalloc"] = sorted(time_tracemalloc() for _ in range(3))[1]
    show(f"{HANDLES:,} handles from {SITES} sites", times, "snapshot().by_site()")
    speedup = times["tracemalloc"] / times["snapshot().by_site()"]
    print(f"  {speedup:.0f}x faster; target 50x: {'met' if speedup >= 50 else 'MISSED'}")
    library.aclrtResetDeviceForce(0)
    host.folder.remove(host.folder.ledgers(f"*-{os.getpid()}-*")[0])
