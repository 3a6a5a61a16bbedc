"""EventPool and Stream.wait_stream, while nothing fails."""

import contextlib
import gc
import re
import sys
import threading
from pathlib import Path

import pytest
from event_setups import hand_offs_in_flat_memory, in_threads, relay
from programs import execute, python
from waiting import wait_until

import acl_guard as ag
from acl_guard import sim

any_runtime = pytest.mark.any_runtime


def hand_off(pool, waiter, producer, timeout=5):
    with pool.lease(timeout) as event:
        event.record(producer)
        waiter.wait_event(event)


@any_runtime
def test_wait_stream_orders_copies_and_passes_a_gate(streams):
    with ag.no_leaks():
        assert relay(600, *streams[:2])


def test_the_relay_goes_wrong_without_hand_offs(streams):
    assert not relay(10, *streams[:2], link=lambda waiter, producer: None)


@pytest.mark.parametrize("events", [2, 16, 1023])
def test_hand_offs_with_no_synchronise_stay_within_capacity(configure, generation, events):
    configure(events=events)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        assert relay(1000, a, b)
        stats = ag.EventPool.default().stats()
        assert stats.capacity == max(2, events // 8)
        assert 0 < sim.usage().peak_event_ids <= stats.peak <= stats.capacity
        assert sim.usage().event <= 2 * stats.capacity


@pytest.mark.parametrize("waiters", [1, 2])
def test_leases_among_hand_offs_come_back_before_the_pool_is_full(streams, waiters):
    pool, (a, *others) = ag.EventPool.default(), streams
    for turn in range(2000):
        waiter = others[turn % waiters]
        hand_off(pool, waiter, a) if turn % 3 else waiter.wait_stream(a)
        waiter.synchronize()
    stats = pool.stats()
    assert (stats.stalls, stats.leased, stats.pending, stats.idle) == (0, 0, 0, stats.peak)


def test_a_lease_is_held_by_the_pool_from_the_moment_that_it_is_closed(streams):
    a, b, _ = streams
    with ag.EventPool(64) as pool, sim.paused(a):
        with ag.no_leaks():
            for _ in range(5):
                hand_off(pool, b, a)
        assert pool.stats()[1:4] == (0, 5, 0)


def test_hand_offs_need_no_more_memory(tmp_path, cann):
    hand_offs_in_flat_memory(tmp_path, 10_000, ACL_GUARD_SIM=f"cann={cann},events=16")


@any_runtime
def test_a_stream_may_wait_for_itself_or_the_default_stream(streams):
    a = streams[0]
    with ag.Stream.from_handle(0) as default:
        for _ in range(300):
            a.wait_stream(a)
        assert relay(20, a, default)


@any_runtime
def test_a_closed_stream_is_refused_after_earlier_hand_offs(streams):
    a, b, _ = streams
    b.wait_stream(a)
    b.close()
    for waiter, producer in ((a, b), (b, a)):
        with pytest.raises(ag.ClosedError):
            waiter.wait_stream(producer)


def test_stats_follow_an_event_through_its_life(generation, streams):
    a, b, _ = streams
    with ag.EventPool(2) as pool:
        assert pool.stats() == (2, 0, 0, 0, 0, 0, "")
        kind = "flag" if generation == 5 else "ex"
        first, second = pool.lease(), pool.lease()
        assert pool.stats() == (2, 2, 0, 0, 2, 0, kind)
        first.close()
        assert pool.stats() == (2, 1, 0, 1, 2, 0, kind)
        with sim.paused(a):
            with second:
                second.record(a)
                b.wait_event(second)
            assert pool.stats() == (2, 0, 1, 1, 2, 0, kind)
            with pool.lease(), pytest.raises(ag.EventsExhaustedError):
                pool.lease(timeout=0)
            assert pool.stats() == (2, 0, 1, 1, 2, 1, kind)
        b.synchronize()
        assert pool.stats() == (2, 0, 0, 2, 2, 1, kind)
    assert pool.stats() == (2, 0, 0, 0, 2, 1, kind)
    assert (pool.closed, sim.usage().event, sim.usage().stream) == (True, 0, 3)


@pytest.mark.parametrize("count", [3, 70])
def test_hand_offs_are_pending_until_their_waits_have_run(streams, count):
    a, b, _ = streams
    pool = ag.EventPool.default()
    with sim.paused(b):
        for _ in range(count):
            b.wait_stream(a)
        a.synchronize()
        records = sim.usage().calls["aclrtRecordEvent"]
        assert pool.stats()[1:4] == (0, count, 0)
    b.synchronize()
    assert pool.stats()[1:4] == (0, 0, count)
    assert sim.usage().calls["aclrtRecordEvent"] == records


@pytest.mark.parametrize(("chip", "capacity"), [("310P", 127), ("910B", 256)])
def test_the_default_capacity_follows_the_chip(configure, chip, capacity):
    configure(chip=chip)
    with ag.Device(0), ag.EventPool() as pool:
        assert pool.capacity == ag.EventPool.default().capacity == capacity


@any_runtime
@pytest.mark.parametrize("capacity", [0, -1, 1.5, True, "4", 2**40])
def test_a_bad_capacity_is_refused(device, capacity):
    with pytest.raises(ag.InputError, match="capacity"):
        ag.EventPool(capacity)


@any_runtime
def test_a_full_pool_names_the_lines_that_hold_its_leases(streams):
    with ag.EventPool(3) as pool:
        line = sys._getframe().f_lineno
        with pool.lease(), pool.lease():
            with pool.lease(), pytest.raises(ag.EventsExhaustedError) as caught:
                pool.lease(timeout=0.01)
            pool.lease(timeout=0).close()
    first, most, fewest, _ = str(caught.value).splitlines()
    assert "0.01 s: all 3 of the pool's" in first
    assert re.search(rf"2 events at \S*test_pool.py:{line + 1} ", most)
    assert re.search(rf"1 event at \S*test_pool.py:{line + 2} ", fewest)
    assert caught.value.code == 207007


@pytest.mark.parametrize("slow", [0, 1, 2])
def test_an_id_is_in_use_until_the_record_and_every_wait_have_run(streams, slow):
    a, b, c = streams
    with ag.EventPool(1) as pool:
        with sim.paused(streams[slow]):
            with pool.lease() as event:
                event.record(a)
                b.wait_event(event)
                c.wait_event(event)
                with pytest.raises(ag.EventsExhaustedError):
                    event.record(a, timeout=0.005)
            with pytest.raises(ag.EventsExhaustedError, match="pending: 1"):
                pool.lease(timeout=0.005)
        hand_off(pool, b, a)
    assert sim.usage().peak_event_ids == 1


def test_a_full_pool_slows_the_producer_until_work_runs(configure, generation):
    configure(events=16)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        pool = ag.EventPool.default()
        producer = threading.Thread(target=lambda: [b.wait_stream(a) for _ in range(10)])
        with sim.paused(a):
            producer.start()
            wait_until(lambda: pool.stats().stalls)
            with pytest.raises(ag.EventsExhaustedError, match="doctor"):
                b.wait_stream(a, timeout=0.01)
            assert producer.is_alive()
        producer.join()
        assert sim.usage().calls["aclrtStreamWaitEvent"] == 10


def test_a_stuck_stream_holds_up_only_its_own_events(configure, generation):
    configure(events=64)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.Stream() as stuck, sim.paused(stuck):
        for _ in range(3):
            stuck.wait_stream(a)
        assert relay(50, a, b)


def test_a_stuck_stream_with_a_full_queue_holds_up_no_other(configure, generation):
    configure(events=64, queue=8)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.Stream() as stuck:
        with ag.DeviceBuffer(64) as memory, sim.paused(stuck):
            stuck.wait_stream(a)
            for _ in range(7):
                memory.fill(0, stream=stuck)
            assert relay(30, a, b)
            pool = ag.EventPool.default()
            with contextlib.ExitStack() as leases:
                for _ in range(pool.capacity - 1):
                    leases.enter_context(pool.lease())
                with pytest.raises(ag.EventsExhaustedError, match="pending: 1"):
                    pool.lease(timeout=0.01)
        assert relay(5, a, stuck)


def test_many_waiters_with_a_few_hand_offs_each_share_a_pool(configure, generation):
    configure(events=128)
    with ag.Device(0), ag.Stream() as a:
        waiters = [ag.Stream() for _ in range(40)]
        for waiter in waiters * 3:
            waiter.wait_stream(a, timeout=5)
        for waiter in waiters:
            waiter.close()
    assert sim.usage().peak_event_ids <= 16


@any_runtime
def test_short_lived_streams_do_not_fill_the_pool(streams):
    for _ in range(40):
        with ag.Stream() as brief:
            brief.wait_stream(streams[0])
    assert ag.EventPool.default().stats().peak == 1


@pytest.mark.parametrize("events", [16, 256])
def test_threads_share_a_pool(configure, generation, events):
    configure(events=events)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)

    def job(link):
        with device.current(), ag.Stream() as a, ag.Stream() as b:
            assert relay(100, a, b, link)

    try:
        with ag.Device(0) as device, ag.no_leaks():
            pool = ag.EventPool.default()
            links = ag.Stream.wait_stream, lambda *pair: hand_off(pool, *pair, timeout=30)
            in_threads(*(lambda link=link: job(link) for link in links * 2))
            assert sim.usage().peak_event_ids <= pool.capacity
    finally:
        sys.setswitchinterval(interval)


@any_runtime
def test_threads_hand_off_to_one_stream_and_lose_no_event(streams):
    a, b, c = streams
    in_threads(*(lambda s=s: [c.wait_stream(s) for _ in range(1000)] for s in (a, b, a)))
    pool = ag.EventPool.default()
    leases = [pool.lease() for _ in range(pool.capacity)]
    for lease in leases:
        lease.close()


@any_runtime
def test_idle_events_are_held_and_not_leaked(streams):
    before = ag.snapshot()
    with ag.EventPool(2) as pool:
        with ag.no_leaks():
            for _ in range(5):
                hand_off(pool, *streams[:2])
        groups = ag.snapshot().diff(before)
        assert {group.site.held for group in groups} == {"event pool"}
    assert not ag.snapshot().diff(before)


@any_runtime
def test_a_lease_outlives_its_pool(streams):
    a, b, _ = streams
    with ag.EventPool(2) as pool:
        event = pool.lease()
    with pytest.raises(ag.ClosedError, match="EventPool"):
        pool.lease()
    with event:
        assert relay(
            20, a, b, lambda waiter, producer: (event.record(producer), waiter.wait_event(event))
        )


@any_runtime
def test_closing_a_pool_wakes_those_who_wait_for_it(streams):
    def wait():
        with pytest.raises(ag.ClosedError):
            pool.lease()

    def close():
        wait_until(lambda: pool.stats().stalls)
        pool.close()

    with ag.EventPool(1) as pool, pool.lease():
        in_threads(wait, close)


def test_closing_waits_for_queued_waits_where_the_runtime_needs_that(generation, streams):
    a, b, _ = streams
    pool = ag.EventPool(2)
    with sim.paused(b):
        hand_off(pool, b, a)
        if generation >= 8.5:
            pool.close(timeout=0)
        else:
            with pytest.raises(ag.AclTimeoutError):
                pool.close(timeout=0.005)
            assert not sim.usage().calls["aclrtDestroyEvent"]
    pool.close()
    assert sim.usage().event == 0


@any_runtime
def test_a_closed_default_pool_is_replaced(streams):
    streams[1].wait_stream(streams[0])
    ag.EventPool.default().close()
    assert relay(5, *streams[:2])
    assert ag.EventPool.default().stats().peak


def test_a_dropped_pool_gives_up_its_events(streams):
    with ag.no_leaks():
        hand_off(ag.EventPool(2), *streams[:2])
        gc.collect()
    assert (sim.usage().event, sim.usage().stream) == (0, 3)


@pytest.mark.parametrize("owner", ["Device", "Context"])
@pytest.mark.acl_allow_leaks(reason="leaves a lease for its owner to close")
def test_pools_and_open_leases_go_with_their_owner(generation, owner):
    with ag.Device(1):
        place = ag.Device(0) if owner == "Device" else ag.Context(1)
        pool, a, b = ag.EventPool(4), ag.Stream(), ag.Stream()
        lease, standalone = pool.lease(), ag.Event()
        for event in (lease, standalone) * 2:
            event.record(a)
            b.wait_event(event)
            a.wait_stream(b)
        with pytest.warns(ResourceWarning, match=f"their {owner} closed") as warned:
            place.close()
        assert "2 events at" in str(warned[0].message)
        assert all(guard.closed for guard in (pool, lease, standalone))
        assert (sim.usage().handles, sim.usage().devices) == (0, 1)


def test_a_device_opened_again_has_a_fresh_pool(generation):
    for _ in range(2):
        with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
            assert ag.EventPool.default().stats().peak == 0
            assert relay(5, a, b)


@pytest.mark.parametrize("cann", [9, 8.5, 8.1], indirect=True)
def test_events_that_go_into_a_graph_are_neither_queried_nor_reused(tmp_path):
    # In a process of its own, since a chip without graphs is asked about them only once.
    program = """
        import ctypes
        import acl_guard as ag

        with ag.no_leaks(), ag.Device(0), ag.Stream() as main, ag.Stream() as side:
            library, graph = ctypes.CDLL(ag.sim.library_path()), ctypes.c_void_p()
            pool, handle = ag.EventPool.default(), ctypes.c_void_p(main.handle)
            assert library.aclmdlRICaptureBegin(handle, 0) == 0
            for _ in range(300):
                side.wait_stream(main)
                with pool.lease() as event:
                    event.record(side)
                    main.wait_event(event)
            assert library.aclmdlRICaptureEnd(handle, ctypes.byref(graph)) == 0
            calls = ag.sim.usage().calls
            assert calls["aclrtCreateEventExWithFlag"] == calls["aclrtRecordEvent"] == 600
            assert library.aclmdlRIDestroy(graph) == 0
    """
    done = python(tmp_path, program, ASCEND_LOG_PRINT_TO_STDOUT=1)
    assert (done.returncode, done.stderr) == (0, "")
    assert "capture" not in done.stdout  # The runtime logs each call that a capture forbids.


@pytest.mark.parametrize("cann", [9], indirect=True)
def test_everything_holds_on_a_build_without_the_newer_symbols():
    folder = Path(__file__).parent
    files = [*folder.glob("test_event*.py"), *folder.glob("test_pool*.py")]
    old = Path(sim.library_path()).parent / "old" / "libascendcl.so"
    options = (
        "-q",
        "-k",
        "not newer_symbols and not graph",
        "-p",
        "no:cacheprovider",
    )
    done = execute(sys.executable, "-m", "pytest", *options, *files, ACL_GUARD_RUNTIME=old)
    assert done.returncode == 0, done.stdout
