import contextlib
import io
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from programs import ACL_GUARD, write

LAST = signal.SIGRTMAX
"""`run` passes signals on in order, so by the time this arrives, a duplicate would have."""
WAITER = """
    import os, signal, sys
    from acl import rt

    wanted = signal.valid_signals() - {signal.SIGCONT}
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    rt.set_device(0)
    exec(os.environ.get("FIRST", ""))
    print("ready", flush=True)
    while (number := signal.sigwaitinfo(wanted).si_signo) != signal.SIGRTMAX:
        print(number, flush=True)
"""


def run(folder, source, *options):
    return [*ACL_GUARD, "run", "--sim", *options, "--", sys.executable, write(folder, source)]


@contextlib.contextmanager
def started(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        assert process.stdout.readline() == "ready\n"
        try:
            yield process
        finally:
            process.kill()


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def to_each(pids, number):
    for pid in pids:
        os.kill(pid, number)


def as_pkill(pid, number):
    pids = family(pid)
    to_each([p for p in pids if b"program.py" in Path(f"/proc/{p}/cmdline").read_bytes()], number)


SENDERS = {
    "run": os.kill,
    "the group": os.killpg,
    "every process": lambda pid, number: to_each(family(pid), number),
    "every process, run last": lambda pid, number: to_each(family(pid)[::-1], number),
    "a pattern": as_pkill,
}


def assert_that_was_all(process):
    process.send_signal(LAST)
    assert (process.stdout.read(), process.wait()) == ("", 0)
    assert process.stderr.read().startswith("acl-guard: clean")


@pytest.mark.parametrize("first", ["", "os.setsid()"], ids=["in the group", "having left it"])
@pytest.mark.parametrize("target", SENDERS)
def test_a_signal_arrives_once(tmp_path, monkeypatch, target, first):
    monkeypatch.setenv("FIRST", first)
    command = run(tmp_path, WAITER)
    with started(command, start_new_session=True) as process:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGABRT, signal.SIGRTMIN):
            SENDERS[target](process.pid, number)
            assert process.stdout.readline() == f"{number:d}\n"
        assert_that_was_all(process)


def test_real_time_signals_are_counted_however_they_are_mixed(tmp_path):
    with started(run(tmp_path, WAITER, "--record", tmp_path), start_new_session=True) as process:
        for send in [*SENDERS.values()] * 3:
            send(process.pid, signal.SIGRTMIN)
        assert [process.stdout.readline() for _ in range(15)] == [f"{signal.SIGRTMIN:d}\n"] * 15
        assert_that_was_all(process)


def test_the_two_signals_of_timeout_are_one(tmp_path):
    with started(run(tmp_path, WAITER), start_new_session=True) as process:
        os.kill(process.pid, signal.SIGTERM)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == f"{signal.SIGTERM:d}\n"
        assert_that_was_all(process)


def test_killing_run_kills_the_program(tmp_path):
    with started(run(tmp_path, WAITER)) as process:
        process.kill()
        assert process.communicate() == ("", "")


@pytest.mark.parametrize(
    ("key", "expected"), [(b"\x03", signal.SIGINT), (b"\x1a", signal.SIGTSTP), (b"", signal.SIGHUP)]
)
def test_a_key_and_a_hang_up_of_the_terminal_arrive_once(tmp_path, key, expected):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *run(tmp_path, WAITER)]
    with io.FileIO(keyboard, "w") as keys, started(command, stdin=terminal) as process:
        os.close(terminal)
        keys.write(key) if key else keys.close()
        assert process.stdout.readline() == f"{expected:d}\n"
        assert_that_was_all(process)


@pytest.mark.parametrize("rest", ["", "| cat"], ids=["alone", "in a pipeline"])
def test_job_control_in_a_shell(tmp_path, rest):
    source = """
        import signal, sys
        signal.signal(signal.SIGINT, lambda *_: sys.exit("interrupted"))
        print("ready", flush=True)
        for line in sys.stdin:
            print(line.upper(), flush=True)
    """
    keyboard, terminal = pty.openpty()
    shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-ib"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(shell, **streams), io.FileIO(keyboard, "r+") as screen:
        os.close(terminal)

        def type_until(keys, expected):
            screen.write(keys.encode())
            shown = b""
            while expected.encode() not in shown:
                shown += screen.read(1)
            return shown.decode()

        type_until(f"{shlex.join(map(str, run(tmp_path, source)))} {rest}\n", "ready")
        type_until("one\n", "ONE")
        type_until("\x1a", "Stopped")
        type_until("bg\n", "Stopped")  # Again, as it reads the terminal.
        type_until("fg\ntwo\n", "TWO")
        assert type_until("\x03", "status 1").count("interrupted") == 1


def test_a_program_that_a_signal_ends_has_its_handles_held(tmp_path):
    source = """
        import signal
        from acl import rt
        rt.set_device(0)
        rt.malloc(4096, 0)
        print("ready", flush=True)
        signal.pause()
    """
    with started(run(tmp_path, source)) as process:
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        report = process.stderr.read()
    assert report.startswith("acl-guard: incomplete")
    assert "Held, not leaked\n  4.0 KiB of device memory" in report


@pytest.mark.parametrize("ending", ["", "signal.sigwait({signal.SIGRTMAX})"], ids=["ends", "stays"])
@pytest.mark.parametrize(
    ("send", "expected"),
    [("os.kill(os.getppid(), signal.SIGRTMIN)", "1 0"), ("os.killpg(0, signal.SIGRTMIN)", "1 1")],
    ids=["to its parent", "to the group"],
)
def test_a_signal_from_the_program_reaches_the_parent_of_run_once(tmp_path, send, expected, ending):
    program = f"""
        import os, signal, sys
        {send}
        os.kill(os.getppid(), signal.SIGRTMIN + 1)
        {ending}
        sys.exit(10 + (signal.SIGRTMIN in signal.sigpending()))
    """
    parent = """
        import signal, subprocess, sys
        first, second = signal.SIGRTMIN, signal.SIGRTMIN + 1
        signal.pthread_sigmask(signal.SIG_BLOCK, {first, second, signal.SIGRTMAX})
        job = subprocess.Popen(sys.argv[1:])
        signal.sigwait({second})
        job.send_signal(signal.SIGRTMAX)
        programs = job.wait() - 10
        print(len(list(iter(lambda: signal.sigtimedwait({first}, 0), None))), programs)
    """
    command = [sys.executable, write(tmp_path, parent, "parent.py"), *run(tmp_path, program)]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert done.stdout.strip() == expected, done.stderr


@pytest.mark.parametrize("stop", [signal.SIGTSTP, signal.SIGSTOP], ids=["SIGTSTP", "SIGSTOP"])
@pytest.mark.parametrize("continued", ["the group", "run", "the program"])
def test_run_stops_and_continues_with_a_program_that_stops_itself(tmp_path, stop, continued):
    source = f"""
        import os
        from acl import rt
        rt.set_device(0)
        print("ready", os.getpid(), sep="\\n", flush=True)
        for _ in range(2):
            os.kill(os.getpid(), {stop:d})
            print("continued", flush=True)
            input()
    """
    command = run(tmp_path, source)
    with started(command, preexec_fn=os.setpgrp, stdin=subprocess.PIPE) as process:
        program = int(process.stdout.readline())
        target = {"the group": -process.pid, "run": process.pid, "the program": program}[continued]
        for _ in range(2):
            assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == stop
            os.kill(target, signal.SIGCONT)
            assert process.stdout.readline() == "continued\n"
            os.waitid(os.P_PID, process.pid, os.WCONTINUED)
            print(file=process.stdin, flush=True)
        assert process.wait() == 0
