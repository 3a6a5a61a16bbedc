"""`acl-guard run`: track an unmodified program and its children."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from acl_guard.analysis.leaks import Verdict, describe, judge
from acl_guard.cli import options
from acl_guard.cli.program import Program
from acl_guard.cli.run_growth import GrowthWatch
from acl_guard.errors import InputError
from acl_guard.ledger.job import Job
from acl_guard.report import text
from acl_guard.report.json import to_json
from acl_guard.runtime import core, loader

_COLLECT_SECONDS = 0.02
_DECODE_SECONDS = 2.0

Chores = dict[Callable[[], object], float]
"""What to do while the program runs, and every how many seconds."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add, seconds = parser.add_argument, options.positive_seconds
    add("--sim", action="store_true", help="use the simulated runtime in place of CANN")
    add("--record", metavar="DIR", help="write a recording of each process to this folder")
    add("--every", metavar="S", type=seconds, help="seconds between samples (default: 60)")
    add("--stall", metavar="S", type=seconds, help="explain a hang once it has lasted this long")
    add("--native", action="store_true", help="keep whole native stacks, not just the caller")
    add("--json", metavar="FILE", help="also write the report as JSON")
    options.add_suppressions(parser)
    add("command", metavar="-- CMD", nargs=argparse.REMAINDER, help="the program and its arguments")


def main(args: argparse.Namespace) -> int:
    """Run the program, report on stderr, and return its status or else the verdict's."""
    command = args.command[args.command[:1] == ["--"] :]
    if not command:
        raise InputError("No command was given. Write it after --, as in: run -- python train.py")
    if args.every and not args.record:
        raise InputError("--every sets how often --record samples. Add --record DIR.")
    suppressions = options.suppressions(args)
    if args.json:
        Path(args.json).write_text("")  # Fail now, and not after a week.

    with (
        contextlib.closing(Program(command)) as program,
        contextlib.closing(Job(command[0])) as job,
    ):
        chores: Chores = {job.collect: _COLLECT_SECONDS, job.ended: _DECODE_SECONDS}
        growth = GrowthWatch(job, args.record)
        chores |= growth.chores(args.every or 60)
        if args.stall:
            chores[_stall_watcher(job, args.stall)] = min(args.stall / 4, 5)
        program.start(_environment(args, job))
        with _meanwhile(chores):
            status = program.wait()
            job.outwait()

        snapshots = job.snapshots()
        verdict = judge(snapshots, suppressions)
        running = [process for process in verdict.processes if process.state == "live"]
        verdict.gaps.extend(f"{describe(process)} is still running." for process in running)
        verdict.gaps.extend(job.gaps({process.pid for process in running}))
        if status:
            verdict.gaps.append(
                f"The command itself failed, with status {status}, so its work may be unfinished."
            )
        verdict = growth.add_to(verdict, snapshots, suppressions, status)
        _report(verdict, args.json)
    return status or verdict.exit_code


def _environment(args: argparse.Namespace, job: Job) -> dict[str, str]:
    environment = _given_environment() | job.environment

    def prepend(variable: str, entry: object) -> None:
        environment[variable] = ":".join(filter(None, [str(entry), environment.get(variable)]))

    preload = str(core.LIBRARY)
    if " " in preload:  # LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
        prepend("LD_LIBRARY_PATH", core.BINARIES)
        preload = core.LIBRARY.name
    # Last, so that what the user preloads keeps its place.
    environment["LD_PRELOAD"] = ":".join(filter(None, [environment.get("LD_PRELOAD"), preload]))
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0")
    if args.native:
        environment["ACL_GUARD_NATIVE"] = "1"

    chosen = environment.get("ACL_GUARD_RUNTIME", "")
    if args.sim and not loader.is_simulator(chosen):
        chosen = "sim"
    if chosen == "sim":  # By path, as the program's environment may have a simulator of its own.
        chosen = environment["ACL_GUARD_RUNTIME"] = loader.simulator_path()
    if "/" in chosen:
        if not Path(chosen).is_file():
            raise InputError(f"ACL_GUARD_RUNTIME names {chosen}, which is not a library's file.")
        prepend("LD_LIBRARY_PATH", Path(chosen).absolute().parent)
    if loader.is_simulator(chosen):
        settings = environment.get("ACL_GUARD_SIM", "")
        # The check loads a simulator here, whose report at exit would replace the program's.
        os.environ["ACL_GUARD_SIM"] = re.sub(r"(^|,)\s*report\s*=[^,]*", "", settings).lstrip(",")
        loader.check_simulator_settings(chosen)
        prepend("PYTHONPATH", loader.PYACL_FOLDER)
        if "card=" not in settings and "," not in str(job.card):  # The job's processes share one.
            environment["ACL_GUARD_SIM"] = ",".join(filter(None, [settings, f"card={job.card}"]))
    return environment


def _given_environment() -> dict[str, str]:
    """The environment without the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        given = re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", Path("/proc/self/environ").read_bytes())
        environment.pop("LC_CTYPE", None)
        environment |= {"LC_CTYPE": os.fsdecode(given[1])} if given else {}
    return environment


@contextlib.contextmanager
def _meanwhile(chores: Chores) -> Iterator[None]:
    """Each chore has a thread, so that a slow one holds up neither the others nor a signal."""
    is_over = threading.Event()

    def repeat(chore: Callable[[], object], period: float) -> None:
        due = time.monotonic() + min(period, 1)
        try:
            while not is_over.wait(min(due - time.monotonic(), threading.TIMEOUT_MAX)):
                due = max(due + period, time.monotonic())
                chore()
        except Exception as error:  # noqa: BLE001 (The program matters more than our watch on it.)
            _say(f"acl-guard: stopped watching the program, which runs on: {error!r}")

    with contextlib.ExitStack() as threads:
        for chore in chores.items():
            thread = threading.Thread(target=repeat, args=chore)
            with contextlib.suppress(RuntimeError):  # The final report needs no thread.
                thread.start()
                threads.callback(thread.join)
        threads.callback(is_over.set)
        yield


def _stall_watcher(job: Job, seconds: float) -> Callable[[], None]:
    from acl_guard.doctor.stalls import StallWatcher

    watcher = StallWatcher(seconds)

    def look() -> None:
        if report := watcher.look(job.snapshots()):
            _say(report)

    return look


def _report(verdict: Verdict, json_path: str | None) -> None:
    growth_lines = []
    if verdict.growth:
        from acl_guard.report import growth

        growth_lines = growth.lines(verdict.growth)
    _say(text.render(verdict, growth_lines))
    if json_path:
        try:
            Path(json_path).write_text(json.dumps(to_json(verdict), indent=2) + "\n")
        except OSError as error:
            _say(f"acl-guard: cannot write {json_path}: {error.strerror}")


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal must not change the exit code.
        if sys.stderr:  # Without one, `print` would write into the program's output.
            print(message, file=sys.stderr, flush=True)
