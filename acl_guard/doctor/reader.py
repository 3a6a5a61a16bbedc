"""Reads logs, traces and console output, and files each line under the process that wrote it."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePath

from acl_guard.doctor import console, facts
from acl_guard.doctor.dumps import DumpReader
from acl_guard.doctor.model import Evidence
from acl_guard.doctor.processes import CASCADE_SECONDS, UNDATED, Hit, ProcessLog
from acl_guard.doctor.scan import Scanner
from acl_guard.doctor.signatures import Signature, Signatures
from acl_guard.doctor.traces import BacktraceReader, CompileReader

_HEADER = re.compile(rf"\[([A-Z]+|\d+)\] ?\w+\((-?\d{{1,10}}),(.{{0,64}}?)\): ?{console.TIME}")
_ERROR_LEVELS = {"ERROR", "CRITICAL", "FATAL", "3"}
_DEVICE_PROGRAMS = ("aicpu", "hccp", "tsdaemon", "queue_sched")
_DEVICE = re.compile(r"\b(?:device_?id|dev_?id)[=(:\[](\d{1,2})\b", re.IGNORECASE)
_SCHEDULER_PID = re.compile(r"\b(?:sq_)?pid=(\d{1,10})(?:,|\s*$)")
_NAMED_LOG = re.compile(r"(plog|device)-(\d+)_\d+")
_NAMED_TRACE = re.compile(r"[a-z]+(?:_\d+)?_event_(\d+)_\d+")
_TRACE_TIME = re.compile(r"(?:trace_\d+|_event)_\d+_(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)\d*/")
_NAMED_DEVICE = re.compile(r"device-(\d{1,2})|(?:schedule_tracer_)?ts_(\d{1,2})[._].*")
_LAYOUT = re.compile(
    r"plog|debug|run|security|device-[\w-]+|host-\d+|a?trace(?:_\d+){0,3}|\w+_event_\d+_\d+"
    r"|s?logs?|process_log|rank_?\d+|ascend|dfx|host|cann"
)
_MOST_DEVICES = 64
_LONGEST_QUOTE = 600
_BLOCK_LINES = 20
_AFTER_THE_BLOCK = 1.5


class LogReader:
    """Gathers the processes of any number of files."""

    def __init__(self, signatures: Signatures) -> None:
        self.signatures = signatures
        self.recognised = False
        """Whether any line looked like CANN's."""
        self.sequence = itertools.count()
        self.by_pid: dict[tuple[str, int], ProcessLog] = {}
        self.unidentified: list[ProcessLog] = []
        traces = DumpReader.TERMS | CompileReader.TERMS | BacktraceReader.TERMS
        alone = dict.fromkeys([*facts.READERS, *traces, *console.TERMS], ())
        self._scanner = Scanner({**alone, **signatures.anchors()})

    @property
    def processes(self) -> list[ProcessLog]:
        """Every process that was seen."""
        every = [*self.by_pid.values(), *self.unidentified]
        return [process for process in every if process.is_dated or process.facts or process.hits]

    def read(self, name: str, chunks: Iterable[bytes]) -> None:
        """Read one file. Its path tells the host, and often the process and the device."""
        file = _File(self, name)
        for number, text, terms in self._scanner.lines(chunks):
            file.read(number, text, terms)
        file.finish()


@dataclass
class _Voice:
    """The lines that carry one launcher prefix. A console interleaves many."""

    process: ProcessLog
    identified: bool
    """A launcher's pid may be that of the worker's parent, so only CANN's own counts."""
    time: float = 0
    in_error: bool = True
    block_ends: int = 1
    """The last line that may belong to its latest error. A single pasted line is one too."""
    exceptions: list[tuple[Signature, int, str, float]] = field(default_factory=list)
    """Python's line comes before the block that says whose error it is, and when."""


class _File:
    def __init__(self, logs: LogReader, name: str) -> None:
        self._logs = logs
        self._name = name
        self._host, self._pid, self._device = _place(PurePath(name).parts)
        self._voices: dict[console.Prefix, _Voice] = {}
        self._traces = (DumpReader(), CompileReader(), BacktraceReader())
        self._structured = frozenset(facts.READERS).union(*(t.TERMS for t in self._traces))
        self._own = self._new_voice(console.Prefix())
        self._time = 0.0
        if self._pid is not None:
            self._switch(self._own, self._pid)

    def read(self, number: int, text: str, terms: frozenset[str]) -> None:
        if header := _HEADER.search(text):
            voice = self._by_header(header, number)
            is_error = is_loud = voice.in_error
            is_exception = False
            if not terms:
                _note_device(voice.process, text)
        elif terms:
            shape = console.shape_of(text)
            voice = self._by_prefix(text, shape, number)
            is_loud, is_exception = shape.tone == "loud", shape.is_exception
            is_error = (
                number <= voice.block_ends if shape.tone == "neutral" else shape.tone != "calm"
            )
            # In a plog, a line with no header continues the record before it.
            is_error &= voice.in_error or self._pid is None
        else:
            return
        matches = self._logs.signatures.matching(terms, is_error)
        if is_error and is_loud:
            voice.block_ends = number + _BLOCK_LINES
            matches = matches or (self._logs.signatures["error"],)
        for signature in matches:
            self._logs.recognised = True
            if signature.role == "recovery":
                voice.process.recover(signature.overrides, voice.time or math.inf)
            elif is_exception:
                voice.exceptions.append((signature, number, text, self._time))
            elif voice.process.wants(signature.name, voice.time):
                self._add(voice.process, signature, self._quote(number, text), voice.time)
        if not terms.isdisjoint(self._structured):
            self._read_structure(voice, number, text, terms)

    def finish(self) -> None:
        for voice in self._voices.values():
            self._flush(voice)
        for signature, lines, time, pid in (c for t in self._traces for c in t.conclusions()):
            self._logs.recognised = True
            process = self._own.process if pid is None else self._process(pid)
            evidence = tuple(self._quote(line.line, line.text) for line in lines)
            process.add(Hit(time, next(self._logs.sequence), signature, evidence))
            # Many traces have no time but their folders', and those of old runs are never cleared.
            for stamp in _TRACE_TIME.findall(self._name) if evidence else ():
                if minute := _minute("{}-{}-{} {}:{}".format(*stamp)):
                    process.seen_at(minute + int(stamp[5]))

    def _read_structure(self, voice: _Voice, number: int, text: str, terms: frozenset[str]) -> None:
        line = Evidence(text.strip(), self._name, number)
        for term in sorted(facts.READERS.keys() & terms):
            self._logs.recognised = True
            facts.READERS[term](voice.process, line, voice.time)
        for trace in self._traces:
            if not terms.isdisjoint(trace.TERMS):
                self._logs.recognised |= isinstance(trace, CompileReader)
                trace.read(line, voice.time)

    def _by_header(self, header: re.Match[str], number: int) -> _Voice:
        level, pid, program, minute, second, micro = header.groups()
        self._logs.recognised = True
        before = header.string[: header.start()]
        voice = self._voice_of(before, console.shape_of(before) if before else None, number)
        if pid == "-1" or program.startswith(_DEVICE_PROGRAMS):
            # That pid is one on the device. The scheduler's lines may give the host's.
            named = _SCHEDULER_PID.search(header.string, header.end()) if pid == "-1" else None
            pid = named[1] if named else None
        if pid is not None and (self._pid is None or self._device is None):
            self._switch(voice, int(pid))
        self._date(voice, _seconds(minute, second, micro))
        voice.in_error = level in _ERROR_LEVELS
        return voice

    def _by_prefix(self, text: str, shape: console.Shape, number: int) -> _Voice:
        voice = self._voice_of(text, shape, number)
        named = shape.pid_at is not None and console.BLOCK_PID.match(text, shape.pid_at)
        if named:
            self._switch(voice, int(named[1]))
            if named[2] and int(named[2]) >= 0:
                voice.process.device = int(named[2])
            if named[3] and int(named[3]) >= 0:
                voice.process.rank = int(named[3])
        dated = shape.time_at is not None and console.BLOCK_TIME.match(text, shape.time_at)
        if dated:
            # A block bears the time of its oldest entry, which may have lain there for days.
            if (time := _seconds(*dated.groups())) > voice.time - CASCADE_SECONDS:
                self._date(voice, time)
            voice.in_error = True
        if voice.exceptions and (named or dated):
            self._flush(voice, voice.time)
        return voice

    def _voice_of(self, text: str, shape: console.Shape | None, number: int) -> _Voice:
        voice = self._own
        if shape and shape.prefix and self._pid is None:
            prefix = console.read_prefix(text[shape.prefix])
            if known := self._voices.get(prefix):
                voice = known
            # `grep -n` before an indented line looks like srun's label, which never starts on one.
            elif not (prefix.task.endswith(": ") and text.startswith(f"{prefix.task} ")):
                voice = self._new_voice(prefix)
        if voice.exceptions and number - voice.exceptions[0][1] > _BLOCK_LINES:
            self._flush(voice)
        return voice

    def _new_voice(self, prefix: console.Prefix) -> _Voice:
        pid, rank = (int(number) if number else None for number in (prefix.pid, prefix.rank))
        process = ProcessLog(self._host, pid, rank, device=self._device)
        self._logs.unidentified.append(process)
        self._voices[prefix] = _Voice(process, identified=False)
        return self._voices[prefix]

    def _process(self, pid: int) -> ProcessLog:
        process = self._logs.by_pid.get((self._host, pid))
        if process is None:
            process = self._logs.by_pid[self._host, pid] = ProcessLog(self._host, pid)
        if process.device is None:
            process.device = self._device
        return process

    def _switch(self, voice: _Voice, pid: int) -> None:
        if voice.identified and voice.process.pid == pid:
            return
        before, voice.process, voice.time = voice.process, self._process(pid), 0
        if not voice.identified:
            voice.identified = True
            voice.process.absorb(before)
            self._logs.unidentified.remove(before)

    def _date(self, voice: _Voice, time: float) -> None:
        if time > UNDATED:
            self._time = voice.time = time
            voice.process.seen_at(time)

    def _flush(self, voice: _Voice, block_time: float = 0) -> None:
        for signature, number, text, printed in voice.exceptions:
            # It is printed first but reports the outermost failure, so it goes after its block.
            time = (block_time or printed) + _AFTER_THE_BLOCK
            if voice.process.wants(signature.name, time):
                self._add(voice.process, signature, self._quote(number, text), time)
        voice.exceptions.clear()

    def _add(self, process: ProcessLog, signature: Signature, line: Evidence, time: float) -> None:
        _note_device(process, line.text)
        process.add(Hit(time, next(self._logs.sequence), signature, (line,)))

    def _quote(self, number: int, text: str) -> Evidence:
        text = text.strip().lstrip("\ufeff\ufffd")
        cut = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
        return Evidence(cut, self._name, number)


def _note_device(process: ProcessLog, text: str) -> None:
    if process.device is None and (device := _DEVICE.search(text)):
        process.device = int(device[1])


def _seconds(minute: str, second: str, micro: str | None) -> float:
    return _minute(minute) + float(second + micro if micro else second)


@functools.lru_cache(1024)
def _minute(text: str) -> float:
    """Seconds since the epoch, in this machine's zone, or 0 for a clock that was never set."""
    try:
        time = datetime.fromisoformat(text)
        return time.timestamp() if time.year > 2000 else 0
    except (ValueError, OverflowError):
        return 0


def _place(parts: tuple[str, ...]) -> tuple[str, int | None, int | None]:
    """The host's folder, the pid and the device that a path gives away."""
    devices = [int(m[1] or m[2]) for part in parts[-2:] if (m := _NAMED_DEVICE.fullmatch(part))]
    pids = [int(m[1]) for part in parts[-2:] if (m := _NAMED_TRACE.fullmatch(part))]
    if named := _NAMED_LOG.match(parts[-1]):
        number = int(named[2])
        # The firmware's logs have the same form of name, with a device in place of the pid.
        if named[1] == "device" and number < _MOST_DEVICES and devices in ([], [number]):
            devices = [number]
        else:
            pids = [number]
    folders = list(parts[:-1])
    while folders and _LAYOUT.fullmatch(folders[-1]):
        folders.pop()
    return str(PurePath(*folders)), next(iter(pids), None), next(iter(devices), None)
