"""Reads a line that has no log header: whose it is, and whether it tells of an error."""

from __future__ import annotations

import functools
import re
from typing import Literal, NamedTuple

TIME = r"(\d{4}-\d\d-\d\d[- ]\d\d:\d\d):(\d\d(?:\.\d{3})?)(?:\.?(\d{3}))?"
BLOCK_TIME = re.compile(rf"(?:\[PID: ?\d+\]|\bE[0-9A-Z]\d{{4}}:|\[ERROR\]) {TIME}")
BLOCK_PID = re.compile(r"[\[(]PID: ?(\d{1,10})(?:\]|, Device:(-?\d{1,9}), RankID:(-?\d{1,9})\))")
EXCEPTION = re.compile(
    r"(?<![a-z] )Error: |Exception: |error code is|\b(?:Assertion|Memory|NotImplemented)Error\s*$"
)
TERMS = frozenset({
    "[error]", "[critical]", "[fatal]", "[func:", "[pid:", "error: ", "exception: ",
    "assertionerror", "notimplementederror",
    "segmentation fault", "(core dumped)", "ez1001", "ee1001",
    *(f"{n:03}: " for n in range(100)),  # How a code ends, as in "E40021: ".
})  # fmt: skip
"""These mark the errors that have no signature."""

_LAUNCHER = re.compile(
    r"\bpid=(?P<pid>\d{1,10})(?:, ip=[\d.]+)?\)|\[(?:rank|default)(?P<rank>\d{1,9})\]:"
    r"|^(?P<task>\[\d+,\d+\]<std|\[pod/[^\]]+\]| *\d{1,5}: )"  # mpirun, kubectl and srun.
)
_LONGEST_PREFIX = 160
_LOUD = re.compile(
    r"\[(?:ERROR|error|CRITICAL|FATAL)\]|\[FUNC:|\bE[0-9A-Z]\d{4}(?:\)?:|\[PID|  \S)"
    r"|error code is|Segmentation fault|\(core dumped\)"
)
_QUIET = re.compile(
    r"\b(?:INFO|WARN|WARNING|DEBUG|EVENT)\b|Warning: |\b[IW]\d{3,4} \d\d:"
    r'|[\["](?:info|warn|warning|debug)[\]"]'
)
_FAILING = re.compile(
    r"\bERROR\b|\b(?:acl|rt)[A-Z.]|\bacl(?:rt|nn|mdl)|(?i:fail(?:ed|ure)|kill|exception\b"
    r"|err(?:or)? ?(?:code|no\b|: ?\d{6})|\bret\w{0,4} ?[=:]|exit ?code|terminate called)"
)
# Source code in a traceback, a model's own text, and a launcher's word that a worker died.
_NO_ERROR = re.compile(
    r'File "[^"]*", line \d|\b(?:raise|except) [\w.]+(?:\(|:| as )'
    r"""|\b(?i:prompt|generated text|content)['"]?[:=] ?['"]"""
    r"|ChildFailedError|SignalException|main process disappeared"
)
_LISTED_ADVICE = re.compile(r"\s\s\d\. ?[A-Z]")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

Tone = Literal["calm", "neutral", "failing", "loud"]
"""No error; one only as part of an error block; one if a signature matches; one in any case."""


class Prefix(NamedTuple):
    """What a launcher put before a worker's line. Those that it left out are empty."""

    pid: str = ""
    rank: str = ""
    task: str = ""


class Shape(NamedTuple):
    """All that can be said of a line without its numbers. A place is None if there is no match."""

    tone: Tone
    is_exception: bool
    prefix: slice | None
    """The innermost launcher's, which is the worker's."""
    pid_at: int | None
    time_at: int | None


def shape_of(text: str) -> Shape:
    """A flood of errors repeats a few lines with other numbers, so each is studied only once."""
    return _study(text.encode().translate(_DIGITS_TO_ZERO))


@functools.lru_cache(1024)
def read_prefix(text: str) -> Prefix:
    """The parts of what a shape's `prefix` marks."""
    match = _LAUNCHER.match(text)
    return Prefix(*match.groups("")) if match else Prefix()


@functools.lru_cache(1024)
def _study(zeroed: bytes) -> Shape:
    text = zeroed.decode()
    prefixes = list(_LAUNCHER.finditer(text, 0, _LONGEST_PREFIX))
    prefix = slice(*prefixes[-1].span()) if prefixes else None
    pid, time = (
        m.start() if m else None for m in (BLOCK_PID.search(text), BLOCK_TIME.search(text))
    )
    is_exception = bool(EXCEPTION.search(text))
    return Shape(_tone(text, is_exception), is_exception, prefix, pid, time)


def _tone(text: str, is_exception: bool) -> Tone:
    if _NO_ERROR.search(text):
        return "calm"
    if _LOUD.search(text):
        return "loud"
    if _LISTED_ADVICE.search(text):
        return "calm"
    # Warnings quote exceptions too, and some launchers log all of a worker's output as INFO.
    if _QUIET.search(text):
        return "failing" if is_exception else "calm"
    if is_exception:
        return "loud"
    return "failing" if _FAILING.search(text) else "neutral"
