"""Captures and their rules, conditional graphs, and graphs of bound streams."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

GLOBAL, LOCAL, RELAXED = range(3)
IF, WHILE, SWITCH = range(3)
SYNC, PERSISTENT, TIME_LINE, EXTERNAL = 1, 4, 8, 0x20


class Choice(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("size", ctypes.c_uint32),
        ("branches", ctypes.c_void_p),
    )


def end(rt, stream):
    return rt.ask("mdlRICaptureEnd", stream, at=1)


def link(rt, first, second):
    event = rt.get("CreateEventExWithFlag", SYNC)
    assert rt.RecordEvent(event, first) == 0
    return rt.StreamWaitEvent(second, event)


@pytest.fixture
def origin(rt):
    stream = rt.get("CreateStream")
    assert rt.mdlRICaptureBegin(stream, GLOBAL) == 0
    return stream


def test_a_capture_needs_a_stream_of_the_programs_own(rt):
    assert rt.mdlRICaptureBegin(0, GLOBAL) == 100000
    assert rt.mdlRICaptureBegin(rt.get("CtxGetCurrentDefaultStream"), GLOBAL) == 207000
    assert rt.mdlRICaptureBegin(rt.get("CreateStream"), 3) == 107000


def test_with_nowhere_to_put_the_graph_the_capture_goes_on(rt, origin):
    assert rt.mdlRICaptureEnd(origin, None) == 107000
    assert end(rt, origin)[0] == 0
    assert rt.mdlRICaptureEnd(origin, None) == 107029


@pytest.mark.parametrize(("steps", "code"), [(0, 107025), (1, 0), (2, 107025)])
def test_a_forked_stream_must_end_by_rejoining(rt, origin, steps, code):
    fork = rt.get("CreateStream")
    assert link(rt, origin, fork) == 0
    if steps >= 1:
        assert link(rt, fork, origin) == 0
    if steps == 2:
        rt.fill(rt.device(), 1, fork)
    assert end(rt, fork)[0] == 107036
    assert end(rt, origin)[0] == code
    assert (sim.usage().graph, rt.SynchronizeStream(fork)) == (int(code == 0), 0)


def test_a_wait_across_captures_spoils_both(rt, origin):
    other = rt.get("CreateStream")
    rt.mdlRICaptureBegin(other, RELAXED)
    assert link(rt, origin, 0) == 107031
    assert link(rt, origin, other) == 107032
    assert end(rt, origin) == end(rt, other) == (507903, 0)


@pytest.mark.parametrize(("mode", "code"), [(GLOBAL, 107038), (LOCAL, 107038), (RELAXED, 0)])
def test_only_a_relaxed_capture_can_end_on_another_thread(rt, mode, code):
    stream = rt.get("CreateStream")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(rt.SetDevice, 0)
        assert thread.submit(rt.mdlRICaptureBegin, stream, mode).result() == 0
        assert end(rt, stream)[0] == code


def test_which_events_a_capture_takes(rt, origin):
    flag, timer = rt.get("CreateEventWithFlag", SYNC), rt.get("CreateEventExWithFlag", TIME_LINE)
    assert rt.RecordEvent(flag, origin) == rt.ResetEvent(flag, origin) == 207000
    assert rt.StreamWaitEvent(origin, rt.get("CreateEvent")) == 207000
    assert rt.RecordEvent(timer, origin) == rt.ask("QueryEventStatus", timer, at=1)[0] == 0
    assert link(rt, 0, origin) == 107024
    assert end(rt, origin)[0] == 0


def test_an_event_is_captured_until_any_capture_that_recorded_it_ends(rt, origin):
    other, event = rt.get("CreateStream"), rt.get("CreateEventExWithFlag", SYNC)
    rt.mdlRICaptureBegin(other, RELAXED)
    rt.RecordEvent(event, origin), rt.RecordEvent(event, other)
    assert (rt.SynchronizeEvent(event), rt.ask("QueryEvent", event, at=1)[0]) == (107028, 207000)
    assert end(rt, origin)[0] == rt.SynchronizeEvent(event) == end(rt, other)[0] == 0


def test_pageable_memory_is_never_captured_and_cannot_block_in_the_captures_context(rt, origin):
    target = rt.device()
    assert rt.MemcpyAsync(target, 1, b"x", 1, 1, origin) == 107000
    assert rt.MemcpyAsync(target, 1, b"x", 1, 1, 0) == 107041
    context = rt.get("CreateContext", 0)
    assert rt.Memcpy(target, 1, b"x", 1, 1) == 0
    rt.DestroyContext(context), rt.SetDevice(0)
    assert end(rt, origin)[0] == 0


def test_a_graph_replays_its_wait_for_an_external_event(rt, origin):
    gate, memory = rt.get("CreateEventWithFlag", EXTERNAL), rt.host()
    rt.StreamWaitEvent(origin, gate)
    rt.fill(memory, 7, origin)
    graph = rt.get("mdlRICaptureEnd", origin, at=1)
    assert rt.mdlRIExecuteAsync(graph, 0) == 107000
    assert rt.mdlRIExecuteAsync(graph, origin) == 0
    assert rt.SynchronizeStreamWithTimeout(origin, 1) == 507046
    rt.RecordEvent(gate, 0)
    assert (rt.SynchronizeStream(origin), rt.byte(memory)) == (0, 7)


def add_branches(rt, origin, kind, value, count):
    graph = rt.get("mdlRICaptureGetInfo", origin, None, at=2)
    branches = (ctypes.c_size_t * count)()
    condition = rt.get("mdlRICondHandleCreate", graph, value, 1, at=3)
    choice = Choice(condition, kind, count, ctypes.addressof(branches))
    assert rt.mdlRIAddCondTask(choice, origin, 0) == 0
    return branches


@pytest.mark.parametrize(
    ("kind", "value", "count", "taken"),
    [(IF, 5, 2, 1), (IF, 0, 2, 2), (IF, 0, 1, 0), (WHILE, 0, 1, 0), (SWITCH, 2, 3, 3)],
)
def test_a_condition_chooses_among_branches_that_are_the_parents(
    rt, origin, kind, value, count, taken
):
    inner, memory = rt.get("CreateStream"), rt.host()
    branches = add_branches(rt, origin, kind, value, count)
    for number, branch in enumerate(branches, 1):
        assert rt.mdlRICaptureToModelRIBegin(inner, branch, GLOBAL) == 0
        rt.fill(memory, number, inner)
        assert end(rt, inner) == (0, branch)
    graph = rt.get("mdlRICaptureEnd", origin, at=1)
    assert rt.mdlRIExecuteAsync(graph, origin) == rt.SynchronizeStream(origin) == 0
    assert (rt.byte(memory), sim.usage().graph, rt.mdlRIDestroy(branches[0])) == (taken, 1, 207000)
    with_graph = sim.usage().stream_ids
    assert rt.mdlRIDestroy(graph) == 0
    assert sim.usage().stream_ids == with_graph - 1 - count


def test_a_parent_cannot_end_before_its_branches(rt, origin):
    add_branches(rt, origin, IF, 0, 2)
    assert end(rt, origin) == (107045, 0)


@pytest.fixture
def bound(rt):
    graph = rt.get("mdlRIBuildBegin", 0)
    streams = [rt.get("CreateStreamWithConfig", 0, PERSISTENT) for _ in range(2)]
    assert [rt.mdlRIBindStream(graph, stream, 0) for stream in streams] == [0, 0]
    return graph, *streams


def test_bound_streams_run_at_each_execution_whatever_the_hosts_order(rt, bound):
    graph, producer, consumer = bound
    event, cell, result = rt.get("CreateEventWithFlag", SYNC), rt.device(), rt.host()
    assert rt.StreamWaitEvent(consumer, event) == rt.ResetEvent(event, consumer) == 0
    rt.copy(result, cell, consumer)
    rt.fill(cell, 7, producer)
    rt.RecordEvent(event, producer)
    assert rt.mdlRIExecute(graph, -1) == 507011
    assert rt.mdlRIEndTask(graph, consumer) == rt.mdlRIBuildEnd(graph, None) == 0
    for _ in range(2):
        rt.Memset(result, 64, 0, 64), rt.Memset(cell, 64, 0, 64)
        assert (rt.mdlRIExecuteAsync(graph, 0), rt.byte(result)) == (0, 0)
        assert (rt.SynchronizeStream(0), rt.byte(result)) == (0, 7)


def test_what_a_bound_stream_refuses(rt, bound):
    graph, stream, _ = bound
    assert rt.mdlRIBindStream(graph, rt.get("CreateStream"), 0) == 107000
    assert rt.mdlRIBindStream(graph, stream, 0) == 107005
    assert rt.RecordEvent(rt.get("CreateEventExWithFlag", SYNC), stream) == 207000
    assert rt.DestroyStream(stream) == 107005
    assert [rt.mdlRIUnbindStream(graph, stream) for _ in range(2)] == [0, 107005]
    assert rt.DestroyStream(stream) == 0
