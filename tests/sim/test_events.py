import ctypes

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

SYNC, PROGRESS, TIME_LINE = 1, 2, 8


@pytest.fixture
def old(idle):
    sim.configure(cann=5)
    idle.SetDevice(0)
    return idle


def ids():
    return sim.usage().event_ids


def test_an_ex_event_holds_an_id_until_its_record_and_waits_have_run(rt):
    producer, consumer = rt.streams(2)
    event = rt.get("CreateEventExWithFlag", SYNC)
    assert ids() == 0
    rt.RecordEvent(event, producer)
    rt.StreamWaitEvent(consumer, event)
    rt.SynchronizeStream(producer)
    assert ids() == 1
    rt.SynchronizeStream(consumer)
    assert ids() == 0
    assert rt.ask("GetEventId", event, at=1)[0] == 507000


def test_a_progress_event_holds_no_id(rt):
    event = rt.get("CreateEventExWithFlag", PROGRESS)
    rt.RecordEvent(event, 0)
    assert [rt.get("QueryEventStatus", event, at=1) for _ in range(2)] == [0, 1]
    assert sim.usage().peak_event_ids == 0


def test_a_flag_event_holds_an_id_from_create_until_its_last_task_after_destroy(rt):
    sim.configure(events=1)
    event = rt.get("CreateEventWithFlag", SYNC)
    assert rt.ask("CreateEventWithFlag", SYNC)[0] == 207007
    rt.RecordEvent(event, 0)
    rt.ResetEvent(event, 0)
    rt.DestroyEvent(event)
    assert ids() == 1
    rt.SynchronizeStream(0)
    assert ids() == 0


def test_an_idle_plain_event_keeps_its_id_and_a_reset_does_not_free_it(rt):
    sim.configure(events=2)
    events = [rt.get("CreateEvent") for _ in range(3)]
    for event in events[:2]:
        assert rt.RecordEvent(event, 0) == rt.ResetEvent(event, 0) == 0
    assert rt.RecordEvent(events[2], 0) == 207007
    assert rt.RecordEvent(events[0], 0) == 207007, "a new record needs a spare ID"
    rt.DestroyEvent(events[0])
    assert rt.RecordEvent(events[2], 0) == 0


def test_a_record_reaps_finished_work_before_it_gives_up(rt):
    sim.configure(events=2)
    producer, consumer = rt.streams(2)
    event = rt.get("CreateEventExWithFlag", SYNC)
    for _ in range(50):
        assert rt.RecordEvent(event, producer) == rt.StreamWaitEvent(consumer, event) == 0
    with sim.paused(consumer):
        assert rt.RecordEvent(event, producer) == 207007
    assert sim.usage().peak_event_ids == 2


def test_cann_5_has_no_ex_events(old):
    assert old.ask("CreateEventExWithFlag", SYNC)[0] == 207000


def test_on_cann_5_a_plain_event_keeps_its_id_from_record_until_reset(old):
    sim.configure(events=1)
    first, second = old.get("CreateEvent"), old.get("CreateEvent")
    assert old.RecordEvent(first, 0) == 0
    assert old.RecordEvent(second, 0) == 207007
    old.ResetEvent(first, 0)
    assert old.RecordEvent(second, 0) == 0


def test_a_reset_strands_a_second_waiter(rt):
    producer, first, second = rt.streams(3)
    event = rt.get("CreateEventWithFlag", SYNC)
    rt.RecordEvent(event, producer)
    rt.StreamWaitEvent(first, event)
    rt.StreamWaitEvent(second, event)
    rt.ResetEvent(event, first)
    assert rt.SynchronizeStream(first) == 0
    assert rt.SynchronizeStreamWithTimeout(second, 10) == 507046
    assert rt.get("QueryEventWaitStatus", event, at=1) == 1
    rt.RecordEvent(event, producer)
    assert rt.SynchronizeStream(second) == 0


def test_a_flag_event_that_is_reused_without_a_reset_lets_a_wait_pass_early(rt):
    producer, consumer = rt.streams(2)
    event, memory = rt.get("CreateEventWithFlag", SYNC), rt.host()
    rt.RecordEvent(event, producer)
    rt.SynchronizeStream(producer)
    rt.fill(memory, 1, producer)
    rt.RecordEvent(event, producer)
    rt.StreamWaitEvent(consumer, event)
    assert rt.SynchronizeStream(consumer) == 0
    assert rt.byte(memory) == 0


def test_a_wait_after_the_reset_of_a_plain_event_never_passes(rt):
    event = rt.get("CreateEvent")
    rt.RecordEvent(event, 0)
    rt.ResetEvent(event, 0)
    assert rt.StreamWaitEvent(0, event) == 0
    assert rt.SynchronizeStreamWithTimeout(0, 5) == 507046


def test_streams_that_wait_for_each_other_time_out(rt):
    streams = rt.streams(2)
    events = [rt.get("CreateEventWithFlag", SYNC) for _ in streams]
    for stream, awaited, own in zip(streams, events, reversed(events), strict=True):
        rt.StreamWaitEvent(stream, awaited)
        rt.RecordEvent(own, stream)
    assert rt.SynchronizeDeviceWithTimeout(5) == 507046


def test_a_wait_with_a_limit_of_its_own_fails_once_and_the_stream_goes_on(rt):
    assert rt.StreamWaitEventWithTimeout(0, rt.get("CreateEventWithFlag", SYNC), 1) == 0
    assert [rt.SynchronizeStream(0) for _ in range(2)] == [107019, 0]


def test_elapsed_time_needs_two_finished_timed_records(rt):
    start, end = (rt.get("CreateEventExWithFlag", TIME_LINE) for _ in range(2))
    untimed = rt.get("CreateEventExWithFlag", SYNC)
    elapsed = ctypes.c_float()

    def measure(until):
        return rt.EventElapsedTime(ctypes.byref(elapsed), start, until)

    assert measure(end) == 507000
    rt.RecordEvent(start, 0)
    rt.fill(rt.device(1 << 20), 0, 0, 1 << 20)
    rt.RecordEvent(end, 0)
    rt.RecordEvent(untimed, 0)
    assert measure(end) == 107006
    rt.SynchronizeStream(0)
    assert (measure(untimed), measure(end)) == (107006, 0)
    assert elapsed.value > 0


def test_a_notify_lets_one_wait_pass_for_each_record(rt):
    sim.configure(notifies=1)
    producer, consumer = rt.streams(2)
    notify = rt.get("CreateNotify", 0)
    assert rt.ask("CreateNotify", 0)[0] == 207009
    rt.RecordNotify(notify, producer)
    for expected in (0, 507046):
        rt.WaitAndResetNotify(notify, consumer, 0)
        assert rt.SynchronizeStreamWithTimeout(consumer, 5) == expected


@pytest.mark.parametrize("refusals", [0, 1, 3])
def test_late_ids_come_back_after_that_many_refusals(rt, refusals):
    sim.configure(events=1, late_ids=refusals)
    event = rt.get("CreateEventExWithFlag", SYNC)
    rt.RecordEvent(event, 0)
    for _ in range(2):
        assert rt.SynchronizeEvent(event) == 0
        assert (rt.get("QueryEventStatus", event, at=1), ids()) == (1, int(refusals > 0))
        assert [rt.RecordEvent(event, 0) for _ in range(refusals + 1)] == [207007] * refusals + [0]
    rt.ResetDevice(0)
    assert ids() == 0


def test_what_a_wait_before_the_first_record_does(rt):
    waiter = rt.get("CreateStream")
    assert rt.StreamWaitEvent(waiter, rt.get("CreateEvent")) == 107000
    assert rt.StreamWaitEvent(waiter, rt.get("CreateEventWithFlag", 4)) == 107000
    ex, flag = rt.get("CreateEventExWithFlag", SYNC), rt.get("CreateEventWithFlag", SYNC)
    assert rt.StreamWaitEventWithTimeout(waiter, ex, -1) == 107000
    assert rt.StreamWaitEvent(waiter, ex) == rt.SynchronizeStream(waiter) == 0
    assert rt.StreamWaitEvent(waiter, flag) == 0
    assert rt.SynchronizeStreamWithTimeout(waiter, 1) == 507046
    assert rt.RecordEvent(flag, 0) == rt.SynchronizeStream(waiter) == 0
