"""Services and training jobs for `bench_verdicts`, each known to be healthy or to leak.

A workload is a generator that does a minute's work on the simulator and then yields. A healthy one
is bounded, and mostly settled within a day. A leaking one passes what it forgets to `Job.lose`.

Each set was written without sight of the method that judges it. Do not tune a workload to its
verdict.
"""

from benchmarks.workloads import first, second, third
from benchmarks.workloads.common import DAY, HEALTHY, LEAKING, Job

__all__ = ["DAY", "HEALTHY", "LEAKING", "Job", "first", "second", "third"]
