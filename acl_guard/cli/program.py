"""Runs the program of `acl-guard run`, and sees that each signal reaches it once.

`run` stays the parent, as only a parent can report on a crash before anyone hears of it. So it has
to pass on what was sent to it alone, and nothing that the program got as well. A signal does not
say which it is. A witness does: a process that gets whatever is sent to the group, or to all.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from acl_guard.errors import InputError
from acl_guard.runtime import core

_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_ABOUT_OURSELVES = {signal.SIGCHLD, signal.SIGXCPU}  # When the kernel sends them.
_SWEEP_SECONDS = 0.25  # For a sender that signals one process after another to reach the rest.
_BUSY_SWEEP_SECONDS = 2.0  # The same while the sender is still running, or waiting for a CPU.


class _Receipt(NamedTuple):
    number: int
    time: float
    sender: int = 0

    def may_have_twin(self, now: float) -> bool:
        """Whether the sender may yet send the same to the job's other processes."""
        age = now - self.time
        return age < _SWEEP_SECONDS or (age < _BUSY_SWEEP_SECONDS and _is_busy(self.sender))


class Program:
    """Holds back every signal until it is closed. Make it before any thread."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        # If it were ignored here, the status would be lost.
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._witnesses: list[_Witness] = []
        self._owed: list[_Receipt] = []
        """Signals that so far came only here."""
        self._paid: list[_Receipt] = []
        """Signals that so far came only to the witness."""

    def close(self) -> None:
        """Take signals again. Those that came too late for the program are dropped."""
        for witness in self._witnesses:
            witness.close()
        while signal.sigtimedwait(_SIGNALS, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def start(self, environment: dict[str, str]) -> None:
        """Start it in this process group, with the signal settings that this process was given."""
        with contextlib.suppress(OSError):  # Or `pkill python` would signal both, and no witness.
            Path("/proc/self/comm").write_text("acl-guard")
        try:
            for in_group in (False, True):
                self._witnesses.append(_Witness(self._command, in_group=in_group))
            self._process = subprocess.Popen(
                self._command, env=environment, close_fds=False, preexec_fn=self._before_exec
            )
        except (OSError, ValueError) as error:
            name = getattr(error, "filename", None) or self._command[0]
            why = getattr(error, "strerror", error)
            raise InputError(f"Cannot start {name!r}: {why}.") from None

    def wait(self) -> int:
        """Pass signals on until the program ends. Returns its status, as a shell does."""
        while (status := self._process.poll()) is None:
            self._stop_with_program()
            self._receive(_SWEEP_SECONDS / (10 if self._owed else 1))
            # Decided before the witness is asked, so that its answer covers the whole wait.
            now = time.monotonic()
            due = [receipt for receipt in self._owed if not receipt.may_have_twin(now)]
            stale = [receipt for receipt in self._paid if not receipt.may_have_twin(now)]
            witnessed = self._witnessed()
            self._receive(0)  # A signal to the group comes to the witness first.
            self._paid = [receipt for receipt in self._paid if receipt not in stale]
            for receipt in witnessed:
                self._settle(receipt)
            while self._owed and self._owed[0] in due:
                self._pass_on(self._owed.pop(0))
        self._finish_passing_on()
        return 128 - status if status < 0 else status

    def _pass_on(self, receipt: _Receipt) -> None:
        """What the program sends here is meant for its parent, in whose place this process is."""
        target = os.getppid() if receipt.sender == self._process.pid else self._process.pid
        # It may be another user's. A parent outside this PID namespace has the number 0.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            if target:
                os.kill(target, receipt.number)

    def _finish_passing_on(self) -> None:
        """The program may have signalled its parent just before it ended."""
        self._receive(0)
        if any(receipt.sender == self._process.pid for receipt in self._owed):
            for receipt in self._witnesses[-1].ask(0):
                self._settle(receipt)
        for receipt in self._owed:
            if receipt.sender == self._process.pid:
                self._pass_on(receipt)

    def _before_exec(self) -> None:
        for witness in self._witnesses:  # What they have seen so far, this process has not.
            witness.ask(os.getpid())
        if self._on_child == signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _receive(self, seconds: float) -> None:
        for receipt in _meant_for_program(seconds):
            number = receipt.number
            if receipt.sender == self._witnesses[0].pid:  # It has only woken this process.
                continue
            if number in _STOPS or number == signal.SIGCONT:  # Each undoes the other.
                undone = _STOPS if number == signal.SIGCONT else {signal.SIGCONT}
                self._owed = [entry for entry in self._owed if entry.number not in undone]
            if not _take(self._paid, receipt):
                self._owed.append(receipt)

    def _witnessed(self) -> list[_Receipt]:
        """The signals that the program has had from others. It may have left the group."""
        pid = self._process.pid
        outside, inside = (witness.ask(pid) for witness in self._witnesses)
        return inside if os.getpgid(pid) == os.getpgrp() else outside

    def _settle(self, receipt: _Receipt) -> None:
        if not _take(self._owed, receipt):
            self._paid.append(receipt)
        # `timeout` signals its child and then the group, and counts on the two to merge.
        while receipt.number < signal.SIGRTMIN and _take(self._owed, receipt):
            pass

    def _stop_with_program(self) -> None:
        """A shell takes the terminal back when its own child stops, and that is this process."""
        pid = self._process.pid
        self._receive(0)
        # What is owed goes first: it would be held up here, and may be a SIGCONT.
        if self._owed or not (number := _take_stop(pid)):
            return
        self._witnesses[0].wake_with(pid)
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})


class _Witness:
    """A process of `csrc/witness.c`. It shows the program's arguments, for `pkill -f` to match."""

    def __init__(self, command: list[str], *, in_group: bool) -> None:
        path = core.BINARIES / "signal-witness"
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._line.settimeout(_SWEEP_SECONDS)
        with theirs:
            as_input = (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)
            group: dict[str, Any] = {} if in_group else {"setpgroup": 0}
            self.pid = os.posix_spawn(
                path, [path.name, *command], {}, file_actions=[as_input], **group
            )

    def ask(self, program: int) -> list[_Receipt]:
        """The signals that it has received since it was last asked."""
        try:
            self._line.send(struct.pack("i", program), socket.MSG_NOSIGNAL)
            while True:
                with contextlib.suppress(TimeoutError):
                    pairs = struct.iter_unpack("ii", self._line.recv(4096))
                    return [_Receipt(n, time.monotonic(), sender) for n, sender in pairs if n]
                if _is_stopped(self.pid):
                    os.kill(self.pid, signal.SIGCONT)
        except OSError:  # It was killed.
            return []

    def wake_with(self, program: int) -> None:
        """Until the next question, have it continue this process if the program is not stopped."""
        with contextlib.suppress(OSError):
            os.kill(self.pid, signal.SIGCONT)
            self._line.send(struct.pack("i", -program), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._line.close()


def _meant_for_program(seconds: float) -> Iterator[_Receipt]:
    """The signals that are waiting here, or the first to come within `seconds`."""
    while received := signal.sigtimedwait(_SIGNALS, seconds):
        seconds = 0
        is_news_of_ours = received.si_signo in _ABOUT_OURSELVES and received.si_code > 0
        if not is_news_of_ours and received.si_pid != os.getpid():
            yield _Receipt(received.si_signo, time.monotonic(), received.si_pid)


def _take(entries: list[_Receipt], twin: _Receipt) -> bool:
    """Remove the first entry for the same signal, if there is one."""
    found = next((entry for entry in entries if entry.number == twin.number), None)
    if found:
        entries.remove(found)
    return found is not None


def _is_busy(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D")
    return False


def _take_stop(child: int) -> int:
    """The signal that has stopped the child, once for each stop. Otherwise 0."""
    with contextlib.suppress(ChildProcessError):  # It has just ended.
        if stop := os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG):
            return stop.si_status
    return 0


def _is_stopped(child: int) -> bool:
    with contextlib.suppress(ChildProcessError):  # It has just ended.
        return os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False
