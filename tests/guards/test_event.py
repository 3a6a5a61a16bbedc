"""What holds for every Event, whether it was made alone or leased."""

import contextlib
import gc
import pickle
import sys

import pytest
from event_setups import in_threads, is_held_up, raw, raw_handle, relay

import acl_guard as ag
from acl_guard import sim

any_runtime = pytest.mark.any_runtime


@pytest.fixture(params=["standalone", "leased"])
def make(request, streams):
    with ag.EventPool(8) as pool:
        yield ag.Event if request.param == "standalone" else pool.lease


@any_runtime
def test_one_event_recorded_again_and_again_orders_copies(make, streams):
    with make() as event:

        def link(waiter, producer):
            event.record(producer)
            waiter.wait_event(event)

        assert relay(100, *streams[:2], link)


@any_runtime
def test_events_closed_with_their_waits_queued_order_copies(make, streams):
    def link(waiter, producer):
        with make() as event:
            event.record(producer)
            waiter.wait_event(event)

    assert relay(100, *streams[:2], link)


@any_runtime
@pytest.mark.parametrize("was_reset", [False, True])
def test_an_unrecorded_event_is_refused(make, streams, was_reset):
    a, b, _ = streams
    with make() as earlier:
        earlier.record(a)
        earlier.synchronize()
    with make() as event:
        if was_reset:
            event.record(a)
            event.reset(a)
        for use in (event.query, event.synchronize, lambda: b.wait_event(event)):
            with pytest.raises(ag.MisuseError, match=r"Call record\(\) first"):
                use()


@any_runtime
def test_a_closed_event_is_refused_even_when_its_handle_is_in_use_again(make, streams):
    a, b, _ = streams
    with make() as event:
        event.record(a)
        event.synchronize()
    with make() as other:
        other.record(a)
        event.close()
        assert (event.closed, other.closed) == (True, False)
        uses = (event.query, event.synchronize, event.reset, event.__enter__, lambda: event.handle)
        for use in (*uses, lambda: event.record(a), lambda: b.wait_event(event)):
            with pytest.raises(ag.ClosedError):
                use()


@any_runtime
def test_bad_arguments_leave_the_record_as_it_was(make, streams):
    a, b, closed = streams
    closed.close()
    with make() as event:
        event.record(a)
        for use in (
            lambda: event.record(7),
            lambda: event.record(a, timeout=-1),
            lambda: event.reset("stream"),
            lambda: event.synchronize("soon"),
            lambda: event.elapsed_time(None),
            lambda: b.wait_event(event.handle),
            lambda: b.wait_stream(event),
            lambda: b.wait_stream(a, timeout=-1),
            lambda: pickle.dumps(event),
        ):
            with pytest.raises(ag.InputError):
                use()
        for use in (event.record, lambda s: s.wait_event(event), b.wait_stream):
            with pytest.raises(ag.ClosedError):
                use(closed)
        event.synchronize()


@any_runtime
def test_streams_of_another_context_are_refused(make, streams):
    with make() as event, ag.Context(0), ag.Stream() as foreign:
        event.record(streams[0])
        for use in (
            lambda: event.record(foreign),
            lambda: foreign.wait_event(event),
            lambda: foreign.wait_stream(streams[0]),
        ):
            with pytest.raises(ag.MisuseError, match="context"):
                use()


@any_runtime
def test_elapsed_time_waits_for_both_events(streams):
    with ag.Event(enable_timing=True) as start, ag.Event(True) as end, ag.Event() as untimed:
        for _ in range(2):
            start.record(streams[0])
            with pytest.raises(ag.MisuseError, match="not been recorded"):
                start.elapsed_time(end)
            end.record(streams[0])
            assert 0 <= start.elapsed_time(end) < 10_000
            end.reset()
        untimed.record(streams[0])
        with pytest.raises(ag.MisuseError, match="enable_timing=True"):
            start.elapsed_time(untimed)


@any_runtime
def test_a_thread_with_no_device_can_use_and_close_an_event(make, streams):
    a, b, _ = streams
    event = make()
    steps = (lambda: event.record(a), lambda: b.wait_event(event), event.synchronize)
    for step in (*steps, *steps, event.close):
        in_threads(step)
    assert event.closed


def test_every_waiter_is_held_until_the_record_runs(make, streams):
    a, b, c = streams
    with make() as event:
        for _ in range(3):  # A stale signal would let the later rounds through.
            with sim.paused(a):
                event.record(a)
                b.wait_event(event)
                c.wait_event(event)
                assert (is_held_up(b), is_held_up(c), event.query()) == (True, True, False)
                with pytest.raises(ag.AclTimeoutError, match="an event"):
                    event.synchronize(0.001)
            b.synchronize(5)
            c.synchronize(5)
            assert event.query()


def test_a_quiet_event_keeps_its_handle(make, streams):
    with make() as event:
        handle = event.handle
        for _ in range(3):
            event.record(streams[0])
            event.synchronize()
        assert event.handle == handle


def test_queued_waits_keep_the_record_that_they_saw(make, streams):
    a, b, c = streams
    with make() as event, sim.paused(a):
        event.record(a)
        b.wait_event(event)
        event.record(c)
        event.synchronize(5)
        assert is_held_up(b)


@pytest.mark.parametrize("ending", ["reset", "record", "close"])
def test_a_slow_second_waiter_is_never_stranded(make, streams, ending):
    a, b, c = streams
    with make() as event, ag.Stream() as stopped, sim.paused(stopped):
        with sim.paused(c):
            event.record(a)
            b.wait_event(event)
            c.wait_event(event)
            b.synchronize(5)
            if ending == "reset":
                event.reset(b)
            event.close() if ending == "close" else event.record(stopped)
            with make() as other:
                other.record(stopped)
        c.synchronize(5)


def test_only_new_runtimes_are_left_to_defer_a_destroy(generation, streams):
    a, b, _ = streams
    with sim.paused(b), ag.Event() as event:
        event.record(a)
        b.wait_event(event)
        a.synchronize()
    assert bool(sim.usage().calls["aclrtDestroyEvent"]) == (generation >= 8.5)
    b.synchronize()
    ag.Event().close()
    assert (sim.usage().event, sim.usage().event_ids, sim.usage().stream) == (0, 0, 3)


def test_standalone_events_that_are_closed_never_exhaust_the_device(configure, streams):
    configure(events=3)
    a, b, _ = streams
    for _ in range(50):
        with ag.Event() as event:
            event.record(a)
            b.wait_event(event)


def test_closed_events_leave_their_ids_to_a_pool(configure, streams):
    configure(events=8)
    a, b, _ = streams
    with sim.paused(a):
        for _ in range(8):
            with ag.Event() as event:
                event.record(a)
    assert relay(5, a, b)


def test_one_stuck_event_does_not_keep_the_ids_of_later_ones(streams):
    a, b, _ = streams
    with sim.paused(a):
        for stream in (a, *[b] * 100):
            with ag.Event() as event:
                event.record(stream)
            b.synchronize()
        assert sim.usage().peak_event_ids < 10


def test_a_record_by_other_code_does_not_reach_the_next_holder(make, streams):
    a, b, c = streams
    with make() as event:
        raw("aclrtRecordEvent", event.handle, c.handle)
    c.synchronize()
    with make() as event, sim.paused(a):
        event.record(a)
        b.wait_event(event)
        assert is_held_up(b)


def test_synchronize_is_not_fooled_by_another_threads_record(make, streams):
    a = streams[0]

    def record():
        for _ in range(50):
            with contextlib.suppress(ag.EventsExhaustedError):
                event.record(a, timeout=0)

    def wait():
        for _ in range(20):
            with pytest.raises((ag.AclTimeoutError, ag.MisuseError)):
                event.synchronize(0)

    with make() as event, sim.paused(a):
        event.record(a)
        in_threads(record, wait)


@pytest.mark.parametrize("function", ["aclrtRecordEvent", "aclrtStreamWaitEvent"])
def test_an_event_works_after_a_failed_call(make, streams, function):
    a, b, _ = streams
    with make() as event:
        with ag.testing.fail(function, code=507000), pytest.raises(ag.AclError) as caught:  # noqa: PT012
            event.record(a)
            b.wait_event(event)
        assert (caught.value.code, caught.value.function) == (507000, function)
        with sim.paused(a):
            event.record(a)
            b.wait_event(event)
            assert is_held_up(b)
        b.synchronize(5)


def test_an_event_on_a_failed_stream_raises_and_closes(make, streams):
    a = streams[0]
    with make() as event:
        event.record(a)
        sim.fail_stream(a)
        for use in (event.query, event.synchronize):
            with pytest.raises(ag.AclError, match="507015"):
                use()
    sim.fail_stream(a, 0)


def test_an_event_that_other_code_destroyed_is_closed(make, streams):
    with make() as event:
        event.record(streams[0])
        raw("aclrtDestroyEvent", event.handle)
        assert event.closed
        with pytest.raises(ag.ClosedError):
            event.record(streams[0])


@any_runtime
def test_a_gate_names_the_line_of_an_event_left_open(make, streams):
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks():
        event, line = make(), _line()
    event.close()
    (leak,) = caught.value.leaks
    assert (leak.kind, leak.count, leak.site.stack[0].line) == ("event", 1, line)


@any_runtime
def test_recording_an_older_event_again_inside_a_gate_is_no_leak(make, streams):
    a, b, _ = streams
    with make() as event, ag.no_leaks():
        for _ in range(20):
            event.record(a)
            b.wait_event(event)


@any_runtime
@pytest.mark.acl_allow_leaks(reason="drops a guard")
def test_a_dropped_event_warns_is_a_leak_and_is_released(make, streams):
    with pytest.raises(ag.LeakError) as caught, ag.no_leaks():  # noqa: PT012
        with pytest.warns(ResourceWarning, match=f"test_event.py:{_line() + 1}"):
            make().record(streams[0])
        gc.collect()
    (leak,) = caught.value.leaks
    assert (leak.kind, leak.count, leak.reclaimed) == ("event", 1, True)


def _line():
    return sys._getframe(1).f_lineno


@pytest.mark.acl_allow_leaks(reason="leaves an event for the device to close")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_closing_device_destroys_no_event_too_early_for_other_codes_stream(generation):
    device, stream, event = ag.Device(0), ag.Stream(), ag.Event()
    theirs = raw_handle("aclrtCreateStream")
    with sim.paused(theirs):
        event.record(stream)
        ag.Stream.from_handle(theirs).wait_event(event)
        with contextlib.suppress(ag.AclTimeoutError):
            device.close(timeout=0.05)
        assert (event.closed, sim.violations()) == (True, [])
    raw("aclrtDestroyStream", theirs)
    device.close()
    ag.Device(0).close()
