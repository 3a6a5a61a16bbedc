"""Run every `bench_*` module, or those named: `python -m benchmarks [NAME...]`."""

import subprocess
import sys
from pathlib import Path

every = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
failed = False
for name in sys.argv[1:] or every:
    print(f"\n== {name}", flush=True)
    # A process can load only one runtime, so each benchmark gets its own.
    failed |= subprocess.call([sys.executable, "-m", f"benchmarks.bench_{name}"]) != 0
sys.exit(failed)
