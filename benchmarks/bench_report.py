"""A report over a thousand ranks, and what sampling costs the process that is sampled."""

import argparse
import os
import resource
import select
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from acl_guard.ledger import host
from acl_guard.ledger.model import Coverage, DeviceState, Frame, Group, Process, Site
from acl_guard.ledger.recording import Recorder
from acl_guard.ledger.snapshot import Snapshot
from acl_guard.ledger.store import writer
from acl_guard.ledger.store.samples import Sample
from acl_guard.ledger.store.writer import Writer

SAMPLES, SITES, DISTINCT, MIB = 1000, 50, 10, 2**20
GUARD = [sys.executable, "-m", "acl_guard"]


def write_rank(path, seed, leaks, sample_count=SAMPLES, site_count=SITES):
    """No site is constant. A fifth each are noise, warm-ups, caches, sawtooths and jumps."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, sample_count)
    shapes = [0 * x, np.minimum(x / 0.05, 1), 1 - np.exp(-x / 0.1), x * 23 % 1, x > 0.6]
    series = [100 + 20 * shapes[n % 5] + rng.normal(size=sample_count) for n in range(site_count)]
    series[0] += leaks * 50 * np.maximum(x - 0.5, 0)
    callers = tuple(Frame(f"/opt/model/layer{n}.py", n, "forward") for n in range(15))
    sites = [
        Site("device_memory", (Frame("train.py", n, "step"), *callers), 0)
        for n in range(site_count)
    ]
    process = Process("id", "node", 1, "train.py", 1.75e9, "live", 0, chip="Ascend910B3")
    samples = []
    for n, column in enumerate((np.array(series).T * MIB).astype(int).tolist()):
        groups = tuple(
            Group(s, v // MIB, v, v // MIB, v) for s, v in zip(sites, column, strict=True)
        )
        device = DeviceState(0, 0, 1, 2**36 - sum(column), 2**36)
        seen = Coverage({"aclrtMalloc": n + 1})
        samples.append(
            Sample(
                Snapshot(process, 1.75e9 + 60 * n, groups, (), seen, n, 1, (device,)),
                2**31 + n % 7,
                0.1,
            )
        )
    Writer(path).append(samples, last=True)


def fill(folder, originals, count):
    """Copy a few recordings under many ranks. Rank 7 is the one that leaks."""
    folder.mkdir()
    for rank in range(count):
        path = folder / f"{rank}.aclrec"
        shutil.copyfile(originals[0 if rank == 7 else 1 + rank % (DISTINCT - 1)], path)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"""PRAGMA synchronous = OFF; UPDATE latest SET value = json_set(value,
                '$.id', 'id{rank}', '$.rank', {rank}, '$.pid', {rank}) WHERE field = 'process'""")


def time_report(folder):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    command = [*GUARD, "report", folder, "--html", folder.with_suffix(".html")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.count(" grows by ") == 1, done.stdout + done.stderr
    assert "in rank 7 " in done.stdout
    return time.perf_counter() - started, cpu() - used, done.stderr.count("Reading recordings")


def many_ranks(scratch, count):
    originals = [scratch / f"original{n}" for n in range(DISTINCT)]
    for n, path in enumerate(originals):
        write_rank(path, n, leaks=n == 0)
    walls = []
    for size in (count // 4, count):
        fill(scratch / f"job{size}", originals, size)
        wall, cpu, updates = time_report(scratch / f"job{size}")
        walls.append(wall)
        print(
            f"report, {size:,} ranks: {wall:.1f} s ({cpu:.1f} s of CPU), {updates} progress lines"
        )
    print(
        f"  target: about 30 s for 1,000. 4x the ranks took {walls[1] / walls[0]:.1f}x (target 4x)"
    )


def write_labelled(path, sample_count, lines=10):
    """A label for each step makes new sites at each sample. One line leaks."""
    process = Process("id", "node", 1, "train.py", 1.75e9, "live", 0)
    main = Frame("train.py", 99, "main")

    def sample(n):
        stacks = ((Frame("model.py", line, "step"), main) for line in range(lines))
        groups = [Group(Site("device_memory", s, 0, label=f"step {n}"), 1, 64) for s in stacks]
        groups.append(Group(Site("device_memory", (main,), 0), n + 1, (n + 1) * MIB))
        seen = Coverage({"aclrtMalloc": 20 * n + 1})
        return Sample(Snapshot(process, 1.75e9 + 60 * n, tuple(groups), (), seen))

    Writer(path).append(map(sample, range(sample_count)), last=True)


def large_recordings(scratch):
    """Larger than a writer leaves them, as thinning is turned off."""
    print("report on one recording, and its peak memory (target: under 1 GiB)")
    for title, write in {
        "500 busy sites in 10,000 samples": lambda path: write_rank(path, 0, True, 10_000, 500),
        "40,000 sites in 4,000 samples": lambda path: write_labelled(path, 4000),
        "400,000 sites in 40,000 samples": lambda path: write_labelled(path, 40_000),
    }.items():
        path = scratch / f"{title}.aclrec"
        if not os.fork():  # So that what it takes is not counted in the report's peak.
            writer.MAX_SAMPLES = writer.MAX_BYTES = 2**40
            write(path)
            os._exit(0)
        os.wait()
        started = time.perf_counter()
        with subprocess.Popen([*GUARD, "report", path], stdout=subprocess.PIPE) as report:
            assert report.stdout.read().count(b" grows by ") == 1
            peak = os.wait4(report.pid, 0)[2].ru_maxrss / 1024
        print(f"  {title}: {peak:.0f} MiB, {time.perf_counter() - started:.1f} s")


WRITER = """
import resource, sys, time
import acl
acl.init(); acl.rt.set_device(0)
held = [acl.rt.malloc(32, 0) for _ in range(100_000)]
print(flush=True)
for _ in sys.stdin:
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    started = time.perf_counter()
    for _ in range(50_000):
        acl.rt.free(acl.rt.malloc(32, 0)[0])
    took = time.perf_counter() - started
    print(took, resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - sleeps, flush=True)
"""


def sampled_writer(scratch):
    """A thread that waits for a lock goes to sleep, and the kernel counts that."""
    os.environ["ACL_GUARD_DIR"] = tempfile.mkdtemp(dir="/dev/shm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [*GUARD, "run", "--sim", "--", sys.executable, "-c", WRITER]
    recorder, samples, rounds = Recorder(scratch / "sampled"), 0, {False: [], True: []}
    with subprocess.Popen(command, bufsize=0, **pipes) as job:
        job.stdout.readline()
        for sampling in (False, True) * 9:
            job.stdin.write(b"\n")
            while sampling and not select.select([job.stdout], [], [], 0)[0]:
                recorder.sample(host.read_all())
                samples += 1
            rounds[sampling].append([float(word) for word in job.stdout.readline().split()])
    shutil.rmtree(os.environ.pop("ACL_GUARD_DIR"))
    alone, sampled = np.array(rounds[False]), np.array(rounds[True])
    ratio = np.median(sampled[:, 0]) / np.median(alone[:, 0])
    print(f"a writer with 100,000 handles, sampled {samples:,} times without a pause:")
    sleeps = sampled[:, 1].sum(), alone[:, 1].sum()
    print("  slept {:.0f} times, against {:.0f} alone (target: no more)".format(*sleeps))
    print(f"  took {ratio:.2f}x its time alone")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1000)
    with tempfile.TemporaryDirectory() as name:
        large_recordings(Path(name))
        many_ranks(Path(name), parser.parse_args().ranks)
        sampled_writer(Path(name))
