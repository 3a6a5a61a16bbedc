"""Guards see that a dead process has the streams, and wait for the driver to take them back.

export ACL_GUARD_RUNTIME=sim ACL_GUARD_SIM=streams=8,reclaim=2,card=/tmp/npu-card
python examples/faults/restart_fixed.py
"""

import subprocess
import sys

JOB = """
import acl_guard as ag, os, signal, sys

with ag.Device(0), ag.Stream(), ag.Stream(), ag.Stream(), ag.Stream():
    print("started", flush=True)
    if sys.argv[1] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
"""

subprocess.run([sys.executable, "-c", JOB, "crash"])
subprocess.run([sys.executable, "-c", JOB, "finish"], check=True)
