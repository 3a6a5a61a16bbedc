"""Checks devices by having a child process take what the job needs, and give it back.

A process that has used ACL must not fork, and a sick driver can hang or crash its caller.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from acl_guard.errors import InputError
from acl_guard.preflight.results import Check

NAME = "device"

_SECONDS_A_DEVICE = 60


class Needs(NamedTuple):
    """What the job takes on each of its devices."""

    streams: int
    events: int
    memory: int


def check_devices(indices: Sequence[int], needs: Needs, retry_seconds: float) -> list[Check]:
    """One check a device. For `retry_seconds` the child retries any that says `wait`."""
    request = json.dumps([indices, needs, retry_seconds])
    limit = retry_seconds + _SECONDS_A_DEVICE * len(indices)
    remedy = "Check the driver with `npu-smi info`"
    try:
        child = subprocess.run(
            [sys.executable, "-m", "acl_guard.preflight.probe", request],
            env=os.environ | {"PYTHONSAFEPATH": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        return [Check(NAME, "unknown", f"the runtime did not answer in {limit:.0f} s", remedy)]
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        message = f"the process that tried the device ended with status {child.returncode}"
        return [Check(NAME, "unknown", ": ".join(filter(None, [message, last_words])), remedy)]
    answer = json.loads(child.stdout.splitlines()[-1])
    _remove_ledger(answer["ledger"])
    return [Check(NAME, *fields) for fields in answer["checks"]]


def _remove_ledger(ledger_id: str) -> None:
    """Or `top` and `doctor` would show each trial as a job that ran short."""
    from acl_guard.ledger import folder

    with contextlib.suppress(InputError):  # The folder was refused, so it has no ledger.
        for path in folder.ledgers(ledger_id) if ledger_id else ():
            folder.remove(path)
