import contextlib
import ctypes
import threading
from pathlib import Path

import pytest
from waiting import wait_until

import acl_guard as ag
from acl_guard import InputError, sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

SYNC = 1
HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def test_a_synchronise_runs_only_its_own_stream(rt):
    first, second = rt.streams(2)
    one, other = rt.host(), rt.host()
    rt.fill(one, 1, first)
    rt.fill(other, 2, second)
    assert rt.byte(one) == 0
    assert rt.SynchronizeStream(first) == 0
    assert (rt.byte(one), rt.byte(other)) == (1, 0)


def test_a_wait_runs_the_other_stream_only_as_far_as_the_record(rt):
    producer, consumer = rt.streams(2)
    shared, result = rt.device(), rt.host()
    event = rt.get("CreateEventExWithFlag", SYNC)
    rt.fill(shared, 1, producer)
    rt.RecordEvent(event, producer)
    rt.fill(shared, 2, producer)
    rt.StreamWaitEvent(consumer, event)
    rt.copy(result, shared, consumer)
    rt.SynchronizeStream(consumer)
    assert (rt.byte(result), rt.byte(shared)) == (1, 1)


def test_each_query_that_is_not_ready_runs_one_task_on_whichever_stream_has_it(rt):
    producer, consumer = rt.streams(2)
    event = rt.get("CreateEventExWithFlag", SYNC)
    rt.fill(rt.device(), 1, producer)
    rt.RecordEvent(event, producer)
    rt.StreamWaitEvent(consumer, event)
    assert [rt.get("StreamQuery", consumer, at=1) for _ in range(4)] == [1, 1, 1, 0]


def test_a_full_queue_makes_the_submitter_run_a_task(rt):
    sim.configure(queue=3)
    memory = rt.host()
    for byte in range(1, 6):
        rt.fill(memory, byte, 0)
    assert rt.byte(memory) == 2


def sleeps_in_a_call(thread):
    def call():
        calls = ag.snapshot().calls
        return [
            (c.function, c.started)
            for c in calls
            if c.in_flight and c.thread_id == thread.native_id
        ]

    before = call()
    with contextlib.suppress(OSError):
        state = Path(f"/proc/self/task/{thread.native_id}/stat").read_text().rpartition(") ")[2]
        return before and state.startswith("S") and call() == before
    return False


def test_a_full_paused_queue_makes_the_submitter_wait(rt):
    sim.configure(queue=1)
    memory = rt.host()
    context = rt.get("GetCurrentContext")
    submitter = threading.Thread(
        target=lambda: (rt.SetCurrentContext(context), rt.fill(memory, 2, 0))
    )
    with sim.paused(0):
        rt.fill(memory, 1, 0)
        submitter.start()
        wait_until(lambda: not submitter.is_alive() or sleeps_in_a_call(submitter))
        assert submitter.is_alive()
    submitter.join()
    assert rt.byte(memory) == 1


def test_a_paused_stream_times_out_with_its_work_still_pending(rt):
    (stream,) = rt.streams(1)
    memory, event = rt.host(), rt.get("CreateEvent")
    with sim.paused(stream):
        rt.fill(memory, 7, stream)
        rt.RecordEvent(event, stream)
        assert rt.SynchronizeStreamWithTimeout(stream, 5) == 507046
        assert rt.SynchronizeDeviceWithTimeout(5) == 507046
        assert rt.SynchronizeEventWithTimeout(event, 5) == 507047
        assert rt.SynchronizeStreamWithTimeout(stream, 0) == 107000
    assert rt.SynchronizeDevice() == 0
    assert rt.byte(memory) == 7


def test_controls_refuse_what_is_not_a_live_stream(rt):
    with pytest.raises(InputError, match="not a live stream"), sim.paused(0x1234):
        pass
    with pytest.raises(TypeError, match="neither a Stream"):
        sim.fail_stream("stream")


def test_a_device_synchronise_covers_only_the_current_context(rt):
    memory = rt.host()
    rt.fill(memory, 1, 0)
    context = rt.get("CreateContext", 0)
    assert rt.SynchronizeDevice() == 0
    assert rt.byte(memory) == 0
    rt.DestroyContext(context)


@pytest.mark.parametrize(("destroy", "byte"), [("DestroyStream", 1), ("DestroyStreamForce", 0)])
def test_only_a_forced_destroy_drops_queued_work(rt, destroy, byte):
    (stream,) = rt.streams(1)
    memory = rt.host()
    rt.fill(memory, 1, stream)
    assert getattr(rt, destroy)(stream) == 0
    assert rt.byte(memory) == byte


def test_a_sticky_error_reaches_every_way_of_waiting(rt):
    broken, waiter, bystander = rt.streams(3)
    event = rt.get("CreateEventWithFlag", SYNC)
    rt.RecordEvent(event, broken)
    rt.StreamWaitEvent(waiter, event)
    sim.fail_stream(broken, 507015)
    for _ in range(2):
        assert rt.SynchronizeStream(broken) == rt.SynchronizeStream(waiter) == 507015
        assert rt.SynchronizeEvent(event) == rt.SynchronizeDevice() == 507015
        assert rt.ask("StreamQuery", waiter, at=1)[0] == 507015
        assert rt.ask("QueryEventStatus", event, at=1)[0] == 507015
        assert rt.ask("QueryEventWaitStatus", event, at=1)[0] == 507015
    assert rt.RecordEvent(event, broken) == 507015
    assert rt.SynchronizeStream(bystander) == 0
    assert rt.DestroyStream(broken) == 0


def test_stop_on_failure_spreads_to_the_context(rt):
    broken, bystander = rt.streams(2)
    assert rt.SetStreamFailureMode(broken, 1) == 0
    sim.fail_stream(broken, 507015)
    assert rt.SynchronizeStream(bystander) == 507015
    sim.fail_stream(broken, 0)
    assert rt.SynchronizeStream(bystander) == 0


def test_streams_run_out_and_default_ones_count(idle):
    sim.configure(streams=4)
    idle.SetDevice(0)
    first, _ = idle.streams(2)
    assert idle.ask("CreateStream")[0] == idle.ask("CreateContext", 0)[0] == 207008
    assert "Too many streams" in idle.text("aclGetRecentErrMsg")
    idle.DestroyStream(first)
    assert idle.get("GetStreamAvailableNum") == 1


def test_a_host_function_runs_in_stream_order_on_a_thread_of_the_runtime(rt):
    memory, seen = rt.host(), []
    look = HostFunction(lambda _: seen.append((ctypes.string_at(memory, 1), threading.get_ident())))
    rt.fill(memory, 1, 0)
    assert rt.LaunchHostFunc(0, look, 0) == 0
    rt.fill(memory, 2, 0)
    assert rt.SynchronizeStream(0) == 0
    [(byte, thread)] = seen
    assert byte == b"\x01"
    assert thread != threading.get_ident()


def test_a_host_function_runs_even_if_nobody_synchronises(rt):
    ran = threading.Event()
    function = HostFunction(lambda _: ran.set())
    rt.fill(rt.device(), 1, 0)
    rt.LaunchHostFunc(0, function, 0)
    assert wait_until(ran.is_set)
    assert rt.SynchronizeStream(0) == 0


def test_a_callback_needs_its_subscribed_thread(rt):
    (stream,) = rt.streams(1)
    seen = []
    callback = HostFunction(seen.append)
    assert rt.LaunchCallback(callback, 5, 1, stream) == 107015
    assert rt.ProcessReport(1) == 107012
    assert rt.SubscribeReport(threading.get_ident(), stream) == 0
    assert rt.ProcessReport(1) == 507012
    assert rt.LaunchCallback(callback, 5, 1, stream) == 0
    assert rt.SynchronizeStreamWithTimeout(stream, 5) == 507046
    assert rt.ProcessReport(1000) == 0
    assert seen == [5]
    assert rt.UnSubscribeReport(threading.get_ident(), stream) == 0


def test_a_captured_graph_holds_streams_and_events_that_no_count_of_handles_shows(rt):
    main, side = rt.streams(2)
    fork, join = (rt.get("CreateEventExWithFlag", SYNC) for _ in range(2))
    memory, plain = rt.host(), rt.get("CreateEvent")
    before = sim.usage()

    def available():
        return rt.get("GetStreamAvailableNum"), rt.get("GetEventAvailNum")

    streams, events = available()
    assert rt.mdlRICaptureBegin(main, 0) == 0
    rt.RecordEvent(fork, main)
    rt.StreamWaitEvent(side, fork)
    rt.fill(memory, 9, side)
    rt.RecordEvent(join, side)
    rt.StreamWaitEvent(main, join)
    assert rt.SynchronizeStream(side) == rt.SynchronizeDevice() == rt.DestroyStream(main) == 107027
    assert rt.SynchronizeEvent(join) == 107028
    assert rt.RecordEvent(plain, main) == 207000
    assert rt.Memset(memory, 1, 0, 1) == 107030
    graph = rt.get("mdlRICaptureEnd", main, at=1)

    assert available() == (streams - 2, events - 2)
    assert sim.usage().live - before.live == {"graph": 1}
    rt.SynchronizeDevice()
    assert rt.byte(memory) == 0
    assert rt.mdlRIExecuteAsync(graph, main) == rt.SynchronizeStream(main) == 0
    assert rt.byte(memory) == 9
    assert rt.mdlRIDestroy(graph) == 0
    assert available() == (streams, events)


def test_the_failure_mode_needs_the_streams_context_only_to_change(rt):
    stopping, continuing = rt.streams(2)
    assert rt.SetStreamFailureMode(stopping, 1) == rt.SetDevice(1) == 0
    assert [rt.SetStreamFailureMode(stopping, mode) for mode in (0, 1)] == [207000, 0]
    assert [rt.SetStreamFailureMode(continuing, mode) for mode in (0, 1)] == [0, 107003]
