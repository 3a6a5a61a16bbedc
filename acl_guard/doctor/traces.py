"""Reads operator-compile traces and backtraces, whose meaning spans many lines."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from acl_guard.doctor.model import Evidence
from acl_guard.doctor.signatures import Signature


class Conclusion(NamedTuple):
    """What a reader makes of a trace. A pid of None means the file's own process."""

    signature: Signature
    evidence: tuple[Evidence, ...]
    time: float = 0
    pid: int | None = None


_THREAD = re.compile(r"Thread ?Id:(\d+)\|")
_OPERATOR = re.compile(r"Op Id:(\d+)\|Op Type:([^|]+)\|(.*)")
_WAITING = re.compile(r"Total task coun?t:(\d+).{0,64}Waiting task coun?t:(\d+)")
_COUNT = re.compile(r"[:|]([a-z ]{1,40}) times:(\d{1,9})")
_STALLED_STATES = ("get mutex lock", "get gil lock", "init disk cache")
_KEPT_OPERATORS = 4096
_COMPILE = Signature(
    "compile",
    cause="compile-stall",
    role="symptom",
    certainty="likely",
    advice="Check that the compile cache (ASCEND_CACHE_PATH, kernel_meta) is on a local disk that"
    " is writable and has room, and that the host has free CPU. Prebuilt kernels need no compile.",
)
_COMPILED = Signature("compiled", role="recovery", overrides=("watchdog",))


class CompileReader:
    """Finds the compiles that began and did not get on."""

    TERMS = frozenset({
        "compile process ", "finish subgraph compile", "tefusion has been ", "cache statistics:",
        "compile statistics:",
    })  # fmt: skip

    def __init__(self) -> None:
        self._subgraphs: dict[str, tuple[str, Evidence]] = {}
        self._operators: dict[tuple[str, str], tuple[str, Evidence]] = {}
        self._finished = False
        self._counts: dict[str, int] = {}

    def read(self, line: Evidence, time: float) -> None:
        """Take in one line that has one of `TERMS`."""
        thread = match[1] if (match := _THREAD.search(line.text)) else ""
        if match := _OPERATOR.search(line.text):
            number, kind, state = match[1], match[2], match[3].strip()
            # A state that was cut off says nothing new.
            if not state or not any(stalled.startswith(state) for stalled in _STALLED_STATES):
                self._operators.pop((thread, number), None)
            if state in _STALLED_STATES and len(self._operators) < _KEPT_OPERATORS:
                summary = f"Compiling {kind} (Op Id {number}) never got past `{state}`"
                self._operators[thread, number] = f"{summary}, on thread {thread}.", line
        elif match := _WAITING.search(line.text):
            summary = f"A compile on thread {thread} had not finished"
            self._subgraphs[thread] = f"{summary}: {match[2]} of {match[1]} tasks waiting.", line
        elif "Finish subgraph" in line.text:
            self._subgraphs.pop(thread, None)
            self._finished = True
        elif "finalized" in line.text:
            self._subgraphs.clear()
            self._finished = True
        else:
            self._counts |= {name: int(count) for name, count in _COUNT.findall(line.text)}

    def conclusions(self) -> Iterator[Conclusion]:
        """The stalls, or word that every compile finished."""
        for summary, line in list(self._operators.values())[:1]:
            overrides = ("compile", "watchdog")
            stall = replace(_COMPILE, name="operator", summary=summary, overrides=overrides)
            yield Conclusion(stall, (line,))
        for summary, line in list(self._subgraphs.values())[:1]:
            yield Conclusion(replace(_COMPILE, summary=summary, overrides=("watchdog",)), (line,))
        if self._finished and not self._subgraphs:
            yield Conclusion(_COMPILED, ())
        if missed := self._counts.get("cache not existed"):
            summary = (
                f"The compile cache was cold: {missed} lookups missed, and"
                f" {self._counts.get('compile task submit', 0)} operators were compiled online."
                " That explains a slow start, but not a hang."
            )
            yield Conclusion(Signature("cold-cache", summary, role="support"), ())


_FRAME = re.compile(
    r"(?<![\w#])#(\d{1,4}) +(0x[0-9a-f]{6,}\b|<signal handler|[\w:~<>]+ \(.*\) (?:at|from) )"
)
_CANN = re.compile(r"/Ascend/|lib(?:ascend|runtime|acl|hccl|ge_)|cce(?:::|7)runtime|\baclrt[A-Z]")
_SYMBOL = re.compile(r" in +[A-Za-z_]|\([A-Za-z_][^()]*\)\s*$|\w \(.*\) (?:at|from) ")
_MAIN = re.compile(r"__libc_start|Py_\w*Main|\bmain \(")
_CLEANUP = re.compile(r"acl(?:rt|mdl)?(?:Destroy|Reset|Free|Finalize|Unload)")
_CRASH = re.compile(r"crash reason: ?(\d{1,2})\b")
_ASKED_FOR = (signal.SIGINT, signal.SIGTERM, 35)
_KEPT_FRAMES = 256
_SEE_MORE = "Run the job under `acl-guard run --stall 60` to see the line and what it waits on."
_VERDICTS = {
    verdict.name: verdict
    for verdict in (
        Signature(
            "handler",
            "A signal handler is releasing ACL resources.",
            "Remove ACL cleanup from signal handlers: the driver reclaims everything itself.",
            "cleanup-in-signal-handler",
        ),
        Signature(
            "fork",
            "A forked child is stuck on a lock that another thread held at the fork. The hang is"
            " in the application, and no frame is CANN's.",
            "Start workers with the spawn or forkserver method.",
            "fork-after-init",
        ),
        Signature(
            "submit",
            "A thread is stuck submitting a task to the device (SendTask).",
            "Collect the logs with the vendor's asys, and ask the vendor's support.",
            "blocked-in-runtime",
            "symptom",
        ),
        Signature(
            "synchronize",
            "A thread is waiting for the device to finish its work (Synchronize).",
            "Give the doctor the stream dump (schedule_tracer_ts_*.txt under ~/ascend/atrace)."
            f" {_SEE_MORE}",
            "blocked-in-runtime",
            "symptom",
        ),
        Signature(
            "call",
            "A thread is inside an ACL call.",
            _SEE_MORE,
            "blocked-in-runtime",
            "hint",
            "likely",
        ),
        Signature(
            "unnamed",
            "The frames have no symbols, or none that show what the process is waiting for.",
            _SEE_MORE,
            role="hint",
            certainty="unknown",
        ),
        Signature(
            "script",
            "No thread of the program is in an ACL call, so the hang is in the script.",
            "See where the script is, with `py-spy dump --pid PID` or faulthandler.",
            role="hint",
            certainty="likely",
        ),
    )
}


class BacktraceReader:
    """Judges the backtraces of gdb and of stackcore files, thread by thread."""

    TERMS = frozenset({"crash reason:", *(f"#{digit}" for digit in range(10))})

    def __init__(self) -> None:
        self._frames: list[Evidence] = []
        self._depth = -1
        self._main: tuple[str, tuple[Evidence, ...]] | None = None
        self._verdicts: dict[str, tuple[Evidence, ...]] = {}
        self._crash: tuple[int, Evidence] | None = None

    def read(self, line: Evidence, time: float) -> None:
        """Take in one line that has one of `TERMS`."""
        if match := _FRAME.search(line.text):
            if int(match[1]) <= self._depth:
                self._end_thread()
            self._depth = int(match[1])
            if len(self._frames) < _KEPT_FRAMES:
                self._frames.append(line)
        elif (match := _CRASH.search(line.text)) and int(match[1]) not in _ASKED_FOR:
            self._crash = int(match[1]), line

    def conclusions(self) -> Iterator[Conclusion]:
        """The most telling verdict on any thread."""
        self._end_thread()
        if self._crash and "handler" not in self._verdicts:
            number, line = self._crash
            names = {known.value: f" ({known.name})" for known in signal.Signals}
            summary = f"The host process crashed with signal {number}{names.get(number, '')}."
            advice = (
                "Look in its console output and plog for an error just before, or open a core dump."
            )
            crash = Signature("crash", summary, advice, role="hint")
            yield Conclusion(crash, (line,))
            return
        self._verdicts.update([self._main] if self._main else [])
        for name in [name for name in _VERDICTS if name in self._verdicts][:1]:
            yield Conclusion(_VERDICTS[name], self._verdicts[name])

    def _end_thread(self) -> None:
        frames, self._frames = self._frames, []
        if not frames:
            return
        name, evidence = _judge(frames)
        if name not in ("unnamed", "script"):
            self._verdicts.setdefault(name, tuple(evidence[:2]))
        # Idle background threads prove nothing. gdb lists the main one last, and stackcore first.
        elif self._main is None or any(_MAIN.search(frame.text) for frame in frames):
            self._main = name, tuple(evidence[:2])


def _judge(frames: list[Evidence]) -> tuple[str, list[Evidence]]:
    def having(word: str, among: list[Evidence]) -> list[Evidence]:
        return [frame for frame in among if word in frame.text]

    in_cann = [frame for frame in frames if _CANN.search(frame.text)]
    for handler in having("<signal handler called>", frames):
        for frame in frames[: frames.index(handler)]:
            if _CLEANUP.search(frame.text):
                return "handler", [frame, handler]
    if not in_cann and having("AfterFork", frames) and having("acquire_lock", frames):
        return "fork", [having("acquire_lock", frames)[0], having("AfterFork", frames)[0]]
    for name, word in (("submit", "SendTask"), ("synchronize", "Synchronize"), ("call", "aclrt")):
        if (found := having(word, in_cann)) and not having("ProcessReport", in_cann):
            return name, found
    if in_cann or not any(_SYMBOL.search(frame.text) for frame in frames):
        return "unnamed", in_cann or frames
    return "script", frames
