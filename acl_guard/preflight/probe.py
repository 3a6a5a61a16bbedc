"""The child process of the device check. It answers in one line of JSON."""

import contextlib
import json
import os
import re
import sys
import time
from collections import Counter

from acl_guard import errors
from acl_guard.guards.device import Device
from acl_guard.guards.memory import DeviceBuffer
from acl_guard.guards.stream import Stream
from acl_guard.ledger import own
from acl_guard.preflight.device import Needs
from acl_guard.preflight.results import Verdict, counted
from acl_guard.report import holders
from acl_guard.runtime import calls, loader
from acl_guard.runtime.failures import ensure
from acl_guard.runtime.tables import Code, EventFlag, resource_behind
from acl_guard.units import format_size

_PAUSE = 0.2
_KINDS: dict[type, str] = {
    errors.StreamsExhaustedError: "stream",
    errors.EventsExhaustedError: "event",
    errors.OutOfMemoryError: "device_memory",
}

_Outcome = tuple[Verdict, str, str]


class _Trial:
    """One attempt on one device."""

    def __init__(self, index: int, needs: Needs) -> None:
        self._index = index
        self._wanted = dict(zip(_KINDS.values(), needs, strict=True))
        self._taken: Counter[str] = Counter()
        self._opened = False
        self._memory: int | None = None

    def run(self) -> _Outcome:
        try:
            with contextlib.ExitStack() as held:
                self._take(held)
        except errors.AclGuardError as error:
            verdict, message, remedy = self._judge(error)
            return verdict, f"device {self._index}: {message}", remedy
        amounts = [_amount(kind, number) for kind, number in self._wanted.items() if number]
        gave = f", and gave {', '.join(amounts)}" if amounts else ""
        simulated = " (simulated)" * loader.load().simulated
        return "ready", f"device {self._index}{simulated} opened{gave}", ""

    def _take(self, held: contextlib.ExitStack) -> None:
        device = held.enter_context(Device(self._index, busy_timeout=0))
        self._opened = True
        for _ in range(self._wanted["stream"]):
            held.enter_context(Stream())
            self._taken["stream"] += 1
        # Unlike `Event`, this kind takes its hardware ID when it is created.
        for _ in range(self._wanted["event"]):
            status, (event,) = calls.ask("aclrtCreateEventWithFlag", "uint64_t", EventFlag.SYNC)
            ensure(status, "create an event")
            held.callback(calls.call, "aclrtDestroyEvent", event)
            self._taken["event"] += 1
        if self._wanted["device_memory"]:
            self._memory = device.memory_info().total
            held.enter_context(DeviceBuffer(self._wanted["device_memory"]))

    def _judge(self, error: errors.AclGuardError) -> _Outcome:
        code = getattr(error, "code", None)
        if code == Code.DEVICE_BUSY or type(error) in _KINDS:
            assert isinstance(error, errors.AclError)
            return self._judge_shortage(error, _KINDS.get(type(error), ""))
        lines = map(str.strip, str(error).splitlines())
        *evidence, advice = [line for line in lines if not line.startswith("runtime:")]
        verdict: Verdict = "unknown" if code in (None, Code.NOT_SUPPORTED) else "blocked"
        return (verdict, "; ".join(evidence), advice) if evidence else (verdict, advice, "")

    def _judge_shortage(self, error: errors.AclError, kind: str) -> _Outcome:
        wanted, room = self._wanted.get(kind, 0), self._room(kind)
        if not self._opened:
            message = f"it cannot be opened: it {f'has no {kind} left' if kind else 'is busy'}"
        elif kind == "device_memory":
            message = f"{_amount(kind, wanted)} cannot be had"
        else:
            message = f"only {self._taken[kind]:,} of {_amount(kind, wanted)} can be had"
        message += f" ({error.function} returned {error.code})"
        if room is not None and wanted > room:
            return "blocked", f"{message}; a job can have {_amount(kind, room)}", "Ask for less"
        held, lines = holders.held_by_others(
            resource_behind(error.code, error.function), self._index
        )
        message += f"; {_in_one_line(lines) or 'no process with a ledger holds it'}"
        if held["live"] and (not held["killed"] if room is None else held["live"] + wanted > room):
            return "blocked", message, holders.advice_on({"live": held["live"]})
        return "wait", message, holders.advice_on(held) if held["killed"] else holders.REMEDIES

    def _room(self, kind: str) -> int | None:
        """The most that a job can have on an idle device, where that is known."""
        limits = loader.device_limits()
        streams = limits.streams and limits.streams - holders.default_streams()
        return {"stream": streams, "event": limits.events, "device_memory": self._memory}.get(kind)


def _in_one_line(holdings: list[str]) -> str:
    """Join processes, and the indented call sites under each."""
    processes = re.split(r"\n(?! )", "\n".join(holdings))
    return "; ".join(text.replace("\n ", ":", 1).replace("\n ", ",") for text in processes)


def _amount(kind: str, number: int) -> str:
    return f"{format_size(number)} of memory" if kind == "device_memory" else counted(number, kind)


def _main() -> None:
    indices, needs, seconds = json.loads(sys.argv[1])
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # CANN can log to stdout.
        deadline = time.monotonic() + seconds
        outcomes = []
        for index in indices:
            outcome = _Trial(index, Needs(*needs)).run()
            while outcome[0] == "wait" and time.monotonic() < deadline:
                time.sleep(_PAUSE)
                outcome = _Trial(index, Needs(*needs)).run()
            outcomes.append(outcome)
        print("\n" + json.dumps({"checks": outcomes, "ledger": own.ledger_id()}), file=answer)


if __name__ == "__main__":
    _main()
