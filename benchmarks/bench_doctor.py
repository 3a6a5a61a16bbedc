"""How fast `acl-guard doctor` reads a large plog or console, and whether its memory stays flat."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MB = 10**6
ROUTINE = [
    "[stream.cc:{n}] {tid} AddTaskToStream: stream_id={s}, task_id={n}, type=0, head={s}, tail={n}",
    "[api_impl.cc:{n}] {tid} KernelLaunch: launch kernel, name=MatMul_{x:x}, blockDim={s}",
    "[memory.cpp:{n}]{tid} aclrtMalloc: start to execute aclrtMalloc, size = {n}, ptr = 0x{x:x}",
    "[hccl_comm.cc:{n}] [{tid}]Entry-HcclAllReduce: tag[AllReduce_{s}], count[{n}], timeout[0]",
    "[event.cc:{n}] {tid} Record: event_id={s}, stream_id={s}, task_id={n}, timeout=0ms",
]
FAILING = [
    "[stream.cc:{n}]{tid} GetError:Stream Synchronize failed, stream_id={s}, retCode=0x{s:x}.",
    "[dump_operator.cpp:{n}][tid:{tid}] [Dump][Exception] args data, addr:0x{x:x}; size:{n} bytes",
    "[api_c.cc:{n}]{tid} rtMemcpyAsync:ErrCode=107000, desc=[invalid value], InnerCode=0x7110001",
    "[error_message_manage.cc:53]{tid} FuncErrorReason:report error module_type=3, size={n}",
]
CONSOLE = [
    "RuntimeError: run:op.cpp:{n} NPU function error: call(), error code is 107000",
    "[ERROR] 2026-03-04-10:MM:00 (PID:4242, Device:0, RankID:0) ERR00100 PTA call acl api failed",
    "EE1001: [PID: 4242] 2026-03-04-10:MM:00.123.456 The argument is invalid. stream_id={s}",
    "        Solution: 1.Check the input parameter range of the function.",
    "        TraceBack (most recent call last):",
    "        copy failed, size={n}, stream_id={s}[FUNC:MemCopy][FILE:api.cc][LINE:{n}]",
]
LAST_LINE = (
    "[ERROR] RUNTIME(4242,python3):2026-03-04-10:59:59.999.999 [api_c.cc:661]4242"
    " rtEventCreate:ErrCode=207007, desc=[driver error:no event resource]\n"
)


class Cost(NamedTuple):
    mb_per_second: float
    peak_mb: float
    showed_progress: bool


def prefix(level: str, at: int) -> str:
    if level == "console":
        return "[rank0]: "
    return f"[{level}] RUNTIME(4242,python3):2026-03-04-10:MM:{at // 100:02}.{at % 1000:03}.123 "


def write_log(path: Path, level: str, messages: list[str], size: int) -> None:
    chance = random.Random(0)
    lines = [
        prefix(level, at)
        + chance.choice(messages).format(
            n=chance.randrange(4000),
            s=chance.randrange(64),
            tid=chance.randrange(4242, 4300),
            x=chance.getrandbits(48),
        )
        for at in range(6000)
    ]
    block = "\n".join([*lines, ""])
    blocks = size // len(block) + 1
    with path.open("w") as file:
        for index in range(blocks):
            file.write(block.replace(":MM:", f":{index * 59 // blocks:02}:"))
        file.write(LAST_LINE)


def measure(level: str, messages: list[str], size: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log" if level == "console" else "plog-4242_20260304100000000.log")
        write_log(path, level, messages, size)
        command = [sys.executable, "-m", "acl_guard", "doctor", "--json", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as doctor:
            cause, progress = json.load(doctor.stdout)["cause"], doctor.stderr.read()
            usage = os.wait4(doctor.pid, 0)[2]
        if cause != "events-exhausted":
            sys.exit(f"The doctor missed the last line, and said {cause}.")
        speed = path.stat().st_size / MB / (usage.ru_utime + usage.ru_stime)
    return Cost(speed, usage.ru_maxrss / 1000, b"Read " in progress)


def main() -> None:
    for level, messages, size, target in (
        ("INFO", ROUTINE, 1000, 100),
        ("ERROR", FAILING, 200, 10),
        ("console", CONSOLE, 100, 10),
    ):
        small, large = (measure(level, messages, mb * MB) for mb in (size // 20, size))
        print(
            f"{size} MB of {level} lines: {large.mb_per_second:.0f} MB per CPU second"
            f" (target {target}, ratio {large.mb_per_second / target:.2f}),"
            f" peak memory {large.peak_mb:.0f} MB"
            f" ({large.peak_mb / small.peak_mb:.2f} of that for a twentieth, target 1),"
            f" progress {'shown' if large.showed_progress else 'NOT shown'}"
        )


if __name__ == "__main__":
    main()
