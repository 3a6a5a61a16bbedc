"""The `acl-guard` command in this process, which is quick, and what it shows of other processes."""

import contextlib
import io
import json
import re
import subprocess
import tempfile
from pathlib import Path

import acl_guard as ag
from acl_guard.cli import main


def command(*words):
    """Run any subcommand but `run`. The result has `returncode`, `stdout` and `stderr`."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(list(map(str, words)))
    return subprocess.CompletedProcess(words, code, out.buffer.getvalue().decode(), err.getvalue())


def output_of(*words):
    """What a subcommand prints, which must accept its input."""
    done = command(*words)
    assert done.returncode != 2, done.stderr
    return done.stdout


def json_of(*words):
    return json.loads(output_of(*words, "--json"))


def refusal_of(*words):
    """What a subcommand says of its input, which it must refuse."""
    done = command(*words)
    assert done.returncode == 2, done.stdout
    return done.stderr


def snapshot_of(pid):
    """A process as `dump` sees it from outside."""
    with tempfile.TemporaryDirectory() as folder:
        output_of("dump", pid, "-o", Path(folder, "dump"))
        return ag.Snapshot.load(Path(folder, "dump"))


def ledger_count():
    """How many processes on this host can be read, live or dead."""
    metrics = output_of("metrics", "--once")
    return sum(map(float, re.findall(r"^acl_guard_processes\{.*\} (.+)", metrics, re.MULTILINE)))


def live_pids():
    metrics = output_of("metrics", "--once")
    found = re.findall(r'acl_guard_process_info\{pid="(\d+)".*state="live"', metrics)
    return list(map(int, found))
