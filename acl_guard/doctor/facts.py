"""Reads what log lines state besides errors: identity, lifetime, peers and memory statistics."""

from __future__ import annotations

import re
from collections.abc import Callable

from acl_guard.doctor.model import Evidence
from acl_guard.doctor.processes import ProcessLog
from acl_guard.units import format_size

Reader = Callable[[ProcessLog, Evidence, float], None]

_FIELD = re.compile(r"(\w{1,32}):? ?\[([^\[\]]{0,128})\]")
_MEMORY = re.compile(r" Mem stats.{0,16}module_name=(\w+).{0,32}?current_alloced_size=(\d{1,20})\D")
_MEMORY_KIND = re.compile(r"\b(\w+)( dev\d+)?$")
_SHOWN_MODULES = 4
_LINK_ROW = re.compile(r"\|\s*[\w.:]+\((\d{1,9})\)\s*\|[^|]*\|\s*[\w.:]+\((\d{1,9})\)\s*\|")
_REMOTE_RANK = re.compile(r"remote ?rank:? ?\[?(\d{1,7})\b", re.IGNORECASE)
_REMOTE_DEVICE = re.compile(r"remote physic id:(\d{1,4})")
_CULPRIT = re.compile(
    r"(?:Location\[IP/ID\]:|crimer rank ?)\[([^\]]{1,80})\]"
    r".{0,200}?(?:ExceptionType:|status)\[([^\]]+)"
)


def fields(text: str) -> dict[str, str]:
    """HCCL's `name[value]` pairs, by lower-case name."""
    return {name.lower(): value for name, value in reversed(_FIELD.findall(text))}


def largest_modules(process: ProcessLog, *, on_host: bool) -> list[Evidence]:
    """The driver's memory statistics for the modules that held most."""
    totals: dict[str, int] = {}
    largest: dict[str, tuple[int, Evidence]] = {}
    for key, line in process.facts.items():
        if key[0] == "memory" and key[1].startswith("HOST") == on_host and key[1] != "SVM_MEM":
            size = _size_in(line)
            totals[key[3]] = totals.get(key[3], 0) + size
            largest[key[3]] = max(largest.get(key[3], (size, line)), (size, line))
    ranked = sorted(filter(totals.get, totals), key=lambda module: -totals[module])
    return [
        largest[module][1]._replace(
            text=f"module {module} held {format_size(totals[module])}"
            + (" (the application's own share)" if module == "APP" else "")
        )
        for module in ranked[:_SHOWN_MODULES]
    ]


def _size_in(line: Evidence) -> int:
    match = _MEMORY.search(line.text)
    return int(match[2]) if match else 0


def _memory(process: ProcessLog, line: Evidence, time: float) -> None:
    match = _MEMORY.search(line.text)
    if match and (
        kind := _MEMORY_KIND.search(line.text, max(match.start() - 40, 0), match.start())
    ):
        key = ("memory", kind[1], kind[2] or "", match[1])
        # The statistics are printed again at exit, when most has been freed.
        if key not in process.facts or int(match[2]) > _size_in(process.facts[key]):
            process.note(key, line)


def _start(process: ProcessLog, line: Evidence, time: float) -> None:
    if time and time > (process.started or 0):
        process.begin_again(time - 1)
        process.started, process.exited, process.ranks = time, False, 0


def _resume(process: ProcessLog, line: Evidence, time: float) -> None:
    process.begin_again(time)


def _exit(process: ProcessLog, line: Evidence, time: float) -> None:
    process.exited = time >= (process.started or 0)


def _identity(process: ProcessLog, line: Evidence, time: float) -> None:
    values = fields(line.text)

    def number(*names: str) -> int | None:
        texts = (values.get(name, "") for name in names)
        return next((int(text) for text in texts if text.isdecimal()), None)

    rank, size = number("userrank", "rank", "rankid"), number("ranknum", "ranks", "totalranks")
    if rank is not None and (process.rank is None or (size or 0) > process.ranks):
        process.rank, process.ranks = rank, size or 0
    device = number("devicephyid", "phydevid", "logicdevid", "devicelogicid", "device")
    if device is not None and not process.address:
        process.device = device
    process.address = process.address or values.get("server", "").partition("%")[0]
    if process.started is None and time:
        process.started = min(process.first, time)


def _link_row(process: ProcessLog, line: Evidence, time: float) -> None:
    if match := _LINK_ROW.search(line.text):
        process.note(("waits for rank", match[1], match[2]), line)


def _remote_rank(process: ProcessLog, line: Evidence, time: float) -> None:
    if (match := _REMOTE_RANK.search(line.text)) and "notify" in line.text.lower():
        own = re.search(r"(?:localRank:|rankId\[)(\d{1,9})", line.text)
        process.note(("waits for rank", match[1], own[1] if own else ""), line)


def _remote_device(process: ProcessLog, line: Evidence, time: float) -> None:
    if match := _REMOTE_DEVICE.search(line.text):
        process.note(("waits for device", match[1]), line)


def _culprit(process: ProcessLog, line: Evidence, time: float) -> None:
    if match := _CULPRIT.search(line.text):
        process.note(("culprit", match[1], match[2]), line)


def _collective(process: ProcessLog, line: Evidence, time: float) -> None:
    values = fields(line.text)
    if process.rank is None and values.get("rankid", "").isdecimal():
        process.rank = int(values["rankid"])
    for name in ("tag", "group", "index"):
        if name in values:
            process.facts.setdefault(("collective", name), line)


READERS: dict[str, Reader] = {
    "attr init success": _start,
    "hcclcommresume:success": _resume,
    "unregister all signo sigaction": _exit,
    "~taskfailcallbackmanager": _exit,
    "[localrank key info]": _identity,
    "entry-hcclcomminit": _identity,
    "setupagent ranknum": _identity,
    "hcom init by file success": _identity,
    "hcclcomminitinfo": _identity,
    "mem stats": _memory,
    "| time out": _link_row,
    "| no connect": _link_row,
    "remote rank:": _remote_rank,
    "type:notify wait": _remote_rank,
    "remote physic id:": _remote_device,
    "cluster exception location": _culprit,
    "crimer rank": _culprit,
    "task run failed, base information": _collective,
    "task run failed, grouprank information": _collective,
    "task run failed, opdata information": _collective,
}
"""By the term that marks their lines."""
