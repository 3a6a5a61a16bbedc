"""A restart fails just after kill -9, and works later: the driver takes its time to clean up.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=streams=8,reclaim=2,card=/tmp/npu-card
python examples/faults/restart.py
"""

import subprocess
import sys
import time

JOB = """
import acl, os, signal, sys

acl.init()
codes = [acl.rt.set_device(0), *(acl.rt.create_stream()[1] for _ in range(4))]
if any(codes):
    sys.exit(f"cannot start: error {next(filter(None, codes))}")
print("started", flush=True)
if sys.argv[1] == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
"""

subprocess.run([sys.executable, "-c", JOB, "crash"])
restart = subprocess.run([sys.executable, "-c", JOB, "finish"])
for _ in range(90):  # On hardware it can take a minute.
    time.sleep(1)
    if subprocess.run([sys.executable, "-c", JOB, "finish"]).returncode == 0:
        break
sys.exit(restart.returncode)
