"""Blocks that use torch_npu, all in one process as importing it is slow. Prints what each left."""

import contextlib
import json
import re
import sys

import acl_guard as ag

left, kept = {}, []


def describe(group, message):
    """A leak, with the line that the gate's message gives for it."""
    line = next((frame.line for frame in group.stack if frame.file == __file__), None)
    assert line is None or re.search(rf"^ +at \S*gated.py:{line} ", message, re.MULTILINE), message
    totals = {"kind": group.kind, "count": group.count, "bytes": group.bytes}
    return totals | {"device": group.site.device, "line": line}


@contextlib.contextmanager
def noting(name):
    left[name] = []
    try:
        yield
    except ag.LeakError as error:
        assert error.leaks and not error.findings, error  # noqa: PT017, PT018
        left[name] = [describe(group, str(error)) for group in error.leaks]


@contextlib.contextmanager
def block(name):
    with noting(name), ag.no_leaks():
        yield


@ag.no_leaks
def looking_away():
    yield


def tensor():
    return torch.empty(1, dtype=torch.uint8, device="npu")  # the tensor


def event():
    made = torch.npu.Event()  # the event
    made.record()
    return made


def pinned():
    return torch.empty(100, dtype=torch.uint8, pin_memory=True)  # the pinned tensor


def pose_as(version, npu):
    """Give the statistics of pinned memory in the form that an older torch_npu has."""
    stats = npu.host_memory_stats_as_nested_dict
    if version == "2.7":
        npu.host_memory_stats_as_nested_dict = lambda: {"allocation": stats()["active_requests"]}
    elif version == "2.6":
        del npu.host_memory_stats_as_nested_dict


ag.snapshot()
with block("no torch"):
    pass
assert "torch" not in sys.modules

with block("first use"):
    import torch
    import torch_npu

    with block("import only"):
        pass
    assert not torch_npu.npu.is_initialized()
    pose_as(sys.argv[1], torch_npu.npu)
    kept += [tensor(), event(), pinned()]

for make in (tensor, event, pinned):
    with block(f"kept {make.__name__}"):
        kept.append(make())
    with block(f"dropped {make.__name__}"):
        make()
    with block(f"cycle {make.__name__}"):
        cycle = [make()]
        cycle.append(cycle)
        del cycle
    for _ in range(2):  # The second has the first's address, size and stack.
        with block(f"replaced {make.__name__}"):
            kept.pop()
            kept.append(make())
    with block(f"keep {make.__name__}"), ag.keep("a cache"):
        kept.append(make())
    with noting(f"away {make.__name__}"):
        for _ in looking_away():
            kept.append(make())

with block("busy"):
    kept.append(tensor())
    for _ in range(2000):
        tensor()

with block("views of older ones"):
    kept += [old[:1] for old in kept if isinstance(old, torch.Tensor)]

with block("pipeline"):
    stream = torch.npu.Stream()
    with torch.npu.stream(stream):
        torch.arange(8.0).pin_memory().to("npu", non_blocking=True).record_stream(stream)
    torch.npu.current_stream().wait_stream(stream)

with block("only its storage"):
    kept.append(pinned().untyped_storage())

with block("second device"):
    kept.append(torch.empty(4, device="npu:1"))

print(json.dumps(left))
