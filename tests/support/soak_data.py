"""States of processes, and recordings, made up for the tests of long runs."""

import numpy as np
from recordings import (
    Call,
    Coverage,
    DeviceState,
    Finding,
    Frame,
    Group,
    Process,
    Sample,
    Shortage,
    Site,
    State,
    StreamOp,
    append,
)

START = 1_750_000_000.0
MIB = 2**20
GIB = 2**30


def site(line, kind="device_memory", file="train.py", **fields):
    return Site(kind, (Frame(file, line, "step"), Frame(file, 900, "main")), 0, **fields)


def process(rank=0, state="live", **fields):
    defaults = {"id": f"id-{rank}", "host": "node-a", "pid": 4000 + rank, "program": "train.py"}
    return Process(**defaults | fields, started=START, state=state, rank=rank, chip="Ascend910B3")


def state(amounts, time=START, owner=None, **fields):
    """`amounts` gives bytes for each site of memory, and a count for any other site."""
    owner = owner or process()
    groups = []
    for place, amount in amounts.items():
        memory = place.kind.endswith("memory")
        count, nbytes = (-(-int(amount) // MIB), int(amount)) if memory else (int(amount), 0)
        if count:
            groups.append(Group(place, count, nbytes, count, nbytes, owner.pid, owner.rank))
    fields.setdefault("coverage", Coverage({"aclrtMalloc": 1}, {}))
    groups.sort(key=lambda group: (-group.bytes, -group.count))
    return State(owner, time, tuple(groups), **fields)


def record(path, series, every=60.0, owner=None, total=64 * GIB, last=True, start=START):
    """Write a recording in which each site follows its series, at ten steps a sample."""
    samples = []
    for n, column in enumerate(np.array(list(series.values())).T):
        amounts = dict(zip(series, column, strict=True))
        used = sum(int(v) for place, v in amounts.items() if place.kind == "device_memory")
        device = DeviceState(0, 4, 1, total and total - used, total)
        taken = state(amounts, start + n * every, owner, step=10 * n, devices=(device,))
        samples.append(Sample(taken, 2 * GIB, 0.5))
    return append(path, samples, finished=last)


def full_state():
    """A state that uses every field of format version 1."""
    stack = (Frame("op.c", 0, "launch", "libop.so"), Frame("训练\udcff.py", 7, "<module>"))
    place = Site("event", stack, 1, "aclrtCreateEvent", "tag", "a pool", True, True, "a note")
    weights = Group(site(10), 3, 2**40, 4, 2**41, 4003, 3)
    return State(
        process(3, "killed", attempt=2),
        START + 0.25,
        (weights, Group(place, 2, 0, 5, 0, 4003, 3)),
        (Finding("double_free", "Freed twice.", {"misused": stack}, "event", "main", 2, 4003, 3),),
        Coverage({"aclrtMalloc": 9}, {"late": "Attached late."}),
        step=12,
        init_count=1,
        devices=(DeviceState(1, 5, 1, 10, 20, 30, 40, 50, 60), DeviceState(2, 6)),
        shortages=(Shortage(START, 207001, weights, (weights,)),),
        calls=(Call(77, "main", "aclrtSynchronizeStream", START, True, stack, 2**63 + 8, None),),
        stream_ops=(StreamOp("wait", 2**63 + 8, 16, 24, stack, True),),
        stream_ops_complete=False,
    )


HOSTILE = '</script><img src=x onerror="document.title=1">[red]{{7*7}}\x1b[2J\n\udcff\\"'


def hostile_job(folder):
    """Three ranks whose every text is `HOSTILE`. One grows, and one has leaked."""
    place = Site("device_memory", (Frame(HOSTILE, 1, HOSTILE),), 0, HOSTILE, HOSTILE)
    for rank, status in enumerate(["live", "live", "exited"]):
        owner = process(rank, status, host=HOSTILE, program=HOSTILE)
        series = {place: MIB * (1 + np.arange(30) * (rank == 0))}
        record(folder / f"{rank}.aclrec", series, owner=owner)
    return folder
