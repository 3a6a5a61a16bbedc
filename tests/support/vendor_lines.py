"""Writes lines in the vendor's formats."""

from datetime import datetime, timedelta

START = datetime(2026, 5, 6, 10)
NO_STREAMS = "rtStreamCreate:ErrCode=207008, desc=[driver error:no stream resource], device_id=0"
NO_MEMORY = "rtMalloc:ErrCode=207001, desc=[driver error:out of memory], InnerCode=0x7020016"
NO_CONTEXT = "rtMalloc:ErrCode=107002, desc=[context pointer null]"
KERNEL = "there is an aicore error exception, device_id=0, core id is 3"
NOTIFY_TIMEOUT = "notify wait timeout occurred during task execution, timeout=1836s."


def stamp(seconds):
    time = START + timedelta(seconds=seconds)
    return f"{time:%Y-%m-%d-%H:%M:%S}.{time.microsecond // 1000:03}.{time.microsecond % 1000:03}"


def error(text, at=0, pid=41, level="ERROR"):
    return f"[{level}] RUNTIME({pid},python3):{stamp(at)} [api.cc:7]{pid} {text}"


def info(text, at=0, pid=41):
    return error(text, at, pid, "INFO")


def started(at=0, pid=41, rank=0, device=0):
    return [
        info("attr init success, timeout=0ms.", at, pid),
        info(f"SetupAgent rankNum[8], rank[{rank}], phydevId[{device}]", at + 1, pid),
    ]


def torch_error(code, at=0, pid=41, rank=-1):
    return [
        f"RuntimeError: run:op.cpp:9 NPU function error: call(), error code is {code}",
        f"[ERROR] {stamp(at)[:19]} (PID:{pid}, Device:0, RankID:{rank}) ERR00100 PTA call failed",
    ]


def entry(text):
    return f"        {text}[FUNC:Report][FILE:log.cpp][LINE:3]"


def wait_timeout(stream, pid=41, at=0):
    return (
        f"[ERROR] TSCH(-1,null):{stamp(at)} 1 (cpuid:0) wheel.c:9 stars_wait_sqe_is_timeout:"
        f" Timeout: sq_pid={pid}, sq_id={stream}, stream_id={stream}, task_id=5"
    )


def stream_block(stream, head, tail, slots, pid=41):
    """`slots` maps positions to words such as `wait 1`, `record 1` or a label."""
    labels = {
        "wait": "5, Event Wait, event_id={}",
        "record": "4, Event Record, event_id={}, isSync=0",
    }
    lines = [
        "#" * 64,
        f"stream_id={stream}, rtsq_id={stream}, sq_fsm=0x9, head={head}, tail={tail}, sq_en=1,"
        f" cq_head=0, cq_tail=0, pid={pid}, vf_id=0",
    ]
    for position, word in slots.items():
        kind, _, event = word.partition(" ")
        ending = labels[kind].format(event) if kind in labels else f"0, {word}"
        lines.append(f"pos={position}: stream_id={stream}, task_id=9, sqe_type={ending}")
    return lines
