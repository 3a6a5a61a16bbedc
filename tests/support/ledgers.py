"""Real ledgers to read, and what must hold for any snapshot that a reader gives."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from commands import command
from programs import write

# Something in every table: sites, a tag, a tally, a finding, a shortage and stream ops.
BUSY = """
    import sys
    import acl_guard as ag

    ag.snapshot()
    import acl
    acl.init()
    acl.rt.set_device(1)
    acl.rt.create_stream()
    acl.rt.reset_device(1)
    acl.rt.set_device(0)
    with ag.label("weights"):
        blocks = [acl.rt.malloc(4096, 0)[0] for _ in range(3)]
    acl.rt.free(blocks[0])
    acl.rt.free(blocks[0])
    acl.rt.malloc(1 << 50, 0)
    (stream, _), (event, _) = acl.rt.create_stream(), acl.rt.create_event()
    acl.rt.record_event(event, stream)
    acl.rt.stream_wait_event(stream, event)
    print("ready", flush=True)
    for line in sys.stdin:
        exec(line)
        print("done", flush=True)
"""


class Process(subprocess.Popen):
    """Runs BUSY, and then each line that it is given."""

    def __init__(self, program, folder, *arguments, umask=-1, **variables):
        environment = os.environ | {"ACL_GUARD_DIR": str(folder)} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, program, *arguments]
        super().__init__(command, env=environment, umask=umask, **pipes)
        assert self.stdout.readline() == "ready\n"
        self.ledger = next(Path(folder).glob(f"*-{self.pid}-*.ledger"), None)

    def run(self, line):
        print(line, file=self.stdin, flush=True)
        assert self.stdout.readline() == "done\n"


@contextlib.contextmanager
def running(scratch, folder, *arguments, **variables):
    with Process(write(scratch, BUSY), folder, *arguments, **variables) as process:
        try:
            yield process
        finally:
            process.kill()


def files_of_a_busy_process(scratch):
    """The contents of the two files, once it has exited."""
    with running(scratch, scratch / "ledgers") as process:
        process.communicate()
    return process.ledger.read_bytes(), process.ledger.with_suffix(".names").read_bytes()


@functools.cache
def places_in_use(data):
    """Where damage is likely to matter: most of a file is zeroes."""
    return [at for at in range(0, len(data), 4) if any(data[max(0, at - 4) : at + 8])]


def save(folder, ledger, names, pid=1):
    path = Path(folder, f"solo-{pid}-{os.urandom(8).hex()}.ledger")
    path.write_bytes(ledger)
    path.with_suffix(".names").write_bytes(names)
    return path


def remove(path):
    path.unlink()
    path.with_suffix(".names").unlink(missing_ok=True)


def report_on(pid):
    """The JSON report, after checking that the text can be shown on a terminal and agrees."""
    text, document = command("report", pid), command("report", pid, "--json")
    assert text.returncode == document.returncode != 2, text.stderr
    assert all(line.isprintable() for line in text.stdout.split("\n"))
    report = json.loads(document.stdout)
    assert text.stdout.startswith(f"acl-guard: {report['verdict']}")
    return report
