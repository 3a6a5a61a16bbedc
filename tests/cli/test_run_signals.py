import contextlib
import io
import os
import pty
import signal
import subprocess
import sys

import pytest
from programs import ACL_GUARD, write

WAITER = """
    import signal, sys
    from acl import rt

    wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    rt.set_device(0)
    print("ready", flush=True)
    first = signal.sigtimedwait(wanted, 20)
    sys.exit(99 if signal.sigtimedwait(wanted, 0.3) else first.si_signo)
"""


def run(folder, source, *options):
    return [*ACL_GUARD, "run", "--sim", *options, "--", sys.executable, write(folder, source)]


@contextlib.contextmanager
def started(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_is_passed_on_once(tmp_path, sent):
    with started(run(tmp_path, WAITER, "--record", tmp_path / "record")) as process:
        process.send_signal(sent)
        assert process.wait() == sent
        assert process.stderr.read().startswith("acl-guard: clean")


@pytest.mark.parametrize("expected", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_and_a_hang_up_of_the_terminal_arrive_once(tmp_path, expected):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *run(tmp_path, WAITER)]
    with io.FileIO(keyboard, "w") as keys, started(command, stdin=terminal) as process:
        os.close(terminal)
        if expected == signal.SIGINT:
            keys.write(b"\x03")
        else:
            keys.close()
        assert process.wait() == expected


def test_a_program_that_a_signal_ends_has_its_handles_held(tmp_path):
    source = """
        import time
        from acl import rt
        rt.set_device(0)
        rt.malloc(4096, 0)
        print("ready", flush=True)
        time.sleep(20)
    """
    with started(run(tmp_path, source)) as process:
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        report = process.stderr.read()
    assert report.startswith("acl-guard: incomplete")
    assert "Held, not leaked\n  4.0 KiB of device memory" in report
