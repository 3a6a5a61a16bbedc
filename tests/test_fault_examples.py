"""Each classic fault happens, and its fix works, when run as its docstring says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from programs import execute

FOLDER = Path(__file__).parent.parent / "examples" / "faults"
# The fault's error and output, and the fix's output.
OUTCOMES = {
    "memory_growth": ("aclrtMalloc returned 207001", "", "served 1000 requests\n"),
    "event_ids": ("step 1023: aclrtRecordEvent returned 207007", "", "ran 5000 steps\n"),
    "streams": ("aclrtCreateStream returned 207008", "", "ran 2000 batches\n"),
    "restart": ("cannot start: error 207008", "started\n" * 2, "started\n" * 2),
    "stranded_waiter": ("never finishes: error 507046", "", "both streams finished\n"),
}
USE_THE_CARD = "import acl_guard as ag\nwith ag.Device(0), ag.Stream(): pass"


def on_simulator(settings):
    return {"ACL_GUARD_RUNTIME": "sim", "ACL_GUARD_SIM": settings}


def settings_of(name):
    return re.search(r"ACL_GUARD_SIM=(\S+)", (FOLDER / f"{name}.py").read_text())[1]


def run(name, folder):
    settings = settings_of(name).replace("=/tmp/", f"={folder}/")
    command = [sys.executable, FOLDER / f"{name}.py"]
    done = execute(*command, **on_simulator(settings))
    if done.stderr or "reclaim" not in settings:
        return done
    # The restart took longer than `reclaim`. So hold the streams until it has complained.
    environment = os.environ | on_simulator(f"{settings},reclaim=3600")
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:
        complaint = job.stderr.readline()
        execute(sys.executable, "-c", USE_THE_CARD, **on_simulator(f"{settings},reclaim=0"))
        errors, output = complaint + job.stderr.read(), job.stdout.read()
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def test_every_example_is_run():
    names = {f"{name}{end}.py" for name in OUTCOMES for end in ("", "_fixed")}
    assert {path.name for path in FOLDER.glob("*.py")} == names


@pytest.mark.parametrize("name", OUTCOMES)
def test_the_fault_happens(tmp_path, name):
    error, output, _ = OUTCOMES[name]
    done = run(name, tmp_path)
    assert (done.returncode, done.stdout) == (1, output)
    assert error in done.stderr


@pytest.mark.parametrize("name", OUTCOMES)
def test_the_fix_works_on_the_same_device(tmp_path, name):
    assert settings_of(f"{name}_fixed") == settings_of(name)
    done = run(f"{name}_fixed", tmp_path)
    assert (done.returncode, done.stdout) == (0, OUTCOMES[name][2])
    assert ("died there" in done.stderr) if name == "restart" else not done.stderr
