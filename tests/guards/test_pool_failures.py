"""Pools when calls fail, streams die, IDs are taken by others, or the user presses Ctrl-C."""

import contextlib
import itertools
import subprocess
import sys

import pytest
from event_setups import (
    interrupted,
    is_held_up,
    is_waiting,
    once,
    press_ctrl_c,
    raw,
    raw_handle,
    relay,
)
from programs import line_of, tracked, write

import acl_guard as ag
from acl_guard import sim

FUNCTIONS = [
    "event",
    "stream",
    "aclrtRecordEvent",
    "aclrtStreamWaitEvent",
    "aclrtQueryEventStatus",
    "aclrtQueryEvent",
    "aclrtQueryEventWaitStatus",
    "aclrtResetEvent",
    "aclrtSynchronizeStream",
    "aclrtDestroyEvent",
]


def assert_whole(pool, a, b):
    """All of a pool's capacity can be leased, and no event carries an old signal."""
    with contextlib.ExitStack() as stack:
        for event in [stack.enter_context(pool.lease(5)) for _ in range(pool.capacity)]:
            with sim.paused(a):
                event.record(a)
                b.wait_event(event)
                assert is_held_up(b)
            b.synchronize(5)


@contextlib.contextmanager
def ids_taken(count):
    events = [raw_handle("aclrtCreateEventWithFlag", 1) for _ in range(count)]
    try:
        yield
    finally:
        for event in events:
            raw("aclrtDestroyEvent", event)


@pytest.mark.parametrize("what", FUNCTIONS)
def test_any_one_failed_call_leaves_the_pool_whole(configure, generation, what):
    configure(events=16)
    for after in itertools.count():
        with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
            pool = ag.EventPool.default()
            sim.reset_counts()
            with ag.testing.fail(what, after) as fault, contextlib.suppress(ag.AclError):
                for _ in range(3):
                    b.wait_stream(a, timeout=5)
                with pool.lease(5) as event:
                    for _ in range(2):
                        event.record(b, timeout=5)
                        a.wait_event(event)
                pool.close()
            assert sim.usage().peak_event_ids <= 2, f"after call {after} failed"
            assert_whole(ag.EventPool.default(), a, b)
        assert sim.usage().handles == 0, f"after call {after} failed"
        if not fault.fired:
            break


@pytest.mark.any_runtime
def test_an_injected_shortage_is_raised_and_not_waited_out(streams):
    a, b, _ = streams
    b.wait_stream(a)
    for what in ("event", "aclrtRecordEvent"):
        with ag.testing.fail(what, code=207007), pytest.raises(ag.EventsExhaustedError):
            b.wait_stream(a)


def test_an_event_whose_call_failed_is_destroyed(streams):
    a, b, _ = streams
    with ag.EventPool(1) as pool:
        with pool.lease() as event, ag.testing.fail("aclrtStreamWaitEvent"):
            event.record(a)
            with pytest.raises(ag.AclError):
                b.wait_event(event)
        assert not sim.usage().calls["aclrtDestroyEvent"]
        pool.lease().close()
        assert sim.usage().calls["aclrtDestroyEvent"]


def test_a_pool_works_on_a_device_with_no_stream_to_spare(configure, generation):
    configure(events=16, streams=4)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        assert relay(20, a, b)
        with ag.EventPool.default().lease() as event:
            assert relay(5, a, b, lambda to, at: (event.record(at), to.wait_event(event)))


@pytest.mark.parametrize("failed", [0, 1])
def test_events_on_a_failed_stream_do_not_clog_the_pool(configure, generation, failed):
    configure(events=16)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.Stream() as c, ag.Stream() as d:
        for _ in range(2):
            with sim.paused(a):
                b.wait_stream(a)
        sim.fail_stream((a, b)[failed])
        assert relay(10, c, d)
        with pytest.raises(ag.AclError, match="507015"):
            b.wait_stream(a)
        sim.fail_stream((a, b)[failed], 0)


@pytest.mark.parametrize("events", [16, 64])
def test_events_on_a_stream_destroyed_by_force_come_back(configure, generation, events):
    if generation == 5:
        pytest.skip("it has no aclrtDestroyStreamForce")
    configure(events=events)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        handle = raw_handle("aclrtCreateStream")
        foreign = ag.Stream.from_handle(handle)
        foreign.wait_stream(a)
        a.wait_stream(foreign)
        raw("aclrtDestroyStreamForce", handle)
        with pytest.raises(ag.ClosedError):
            foreign.wait_stream(a)
        assert_whole(ag.EventPool.default(), a, b)


@pytest.mark.acl_allow_leaks(reason="resets the device under open guards")
def test_a_pool_whose_device_other_code_has_reset_is_closed(configure, generation):
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.EventPool(2) as pool:
        event = pool.lease()
        event.record(a)
        b.wait_event(event)
        b.wait_stream(a)
        raw("aclrtResetDevice", 0)
        for use in (pool.lease, event.query, lambda: b.wait_stream(a)):
            with pytest.raises(ag.ClosedError):
                use()
        event.close()
    sim.reset_counts()


def test_a_pool_makes_do_with_the_one_id_that_other_code_leaves(configure, streams):
    configure(events=64)
    with ids_taken(63):
        assert relay(50, *streams[:2])


def test_with_no_id_left_the_error_comes_soon_and_names_the_holder(configure, streams):
    configure(events=16)
    a, b, _ = streams
    with ids_taken(16), pytest.raises(ag.EventsExhaustedError, match=r"16 events.*event_setups.py"):
        b.wait_stream(a, timeout=None)
    assert relay(5, a, b)


def test_a_timeout_on_a_full_device_names_the_holder(configure, streams):
    configure(events=64)
    a, b, _ = streams
    with ids_taken(63), sim.paused(a):
        b.wait_stream(a)
        with pytest.raises(ag.EventsExhaustedError, match=r"63 events.*event_setups.py"):
            b.wait_stream(a, timeout=0.01)


def test_a_timeout_says_that_it_was_the_device_and_not_the_pool_that_was_full(configure, streams):
    configure(events=16)
    a, b, _ = streams
    with ids_taken(15), sim.paused(a), ag.EventPool.default().lease() as event:
        event.record(a)
        b.wait_event(event)
        with pytest.raises(ag.EventsExhaustedError, match=r"in 0.01 s: all the device's"):
            event.record(a, timeout=0.01)


def test_a_pool_waits_for_its_own_work_when_the_device_is_full(configure, streams):
    configure(events=64)
    a, b, _ = streams
    with ids_taken(63), contextlib.ExitStack() as pause:
        pause.enter_context(sim.paused(a))
        b.wait_stream(a)
        with once(is_waiting, pause.close):
            b.wait_stream(a)
        assert sim.usage().calls["aclrtStreamWaitEvent"] == 2


def test_ids_that_another_process_holds(configure, generation, tmp_path):
    configure(events=64, card=tmp_path / "card")
    source = """
        import os, sys
        os.environ["ACL_GUARD_SIM"] = f"cann=5,events=64,card={sys.argv[1]}"
        import acl_guard as ag
        with ag.Device(0):
            events = [ag.Event() for _ in range(64)]  # the hoard
            print(flush=True), input()
            events.pop().close()
            print(flush=True), input()
            [event.close() for event in events]
    """
    program = write(tmp_path, source)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, program, tmp_path / "card"], **pipes) as other,
        ag.Device(0),
        ag.Stream() as a,
        ag.Stream() as b,
    ):
        other.stdout.readline()
        with pytest.raises(ag.EventsExhaustedError) as caught:
            b.wait_stream(a)
        assert f"program.py:{line_of(program, 'the hoard')}" in str(caught.value)
        other.stdin.write(b"\n")
        other.stdout.readline()
        assert relay(20, a, b)
        other.communicate(b"\n")


def assert_ctrl_c_ends(wait):
    with pytest.raises(KeyboardInterrupt), once(is_waiting, press_ctrl_c):
        wait()


def test_ctrl_c_ends_every_wait(configure, generation):
    configure(events=16)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        pool = ag.EventPool.default()
        with sim.paused(a), pool.lease() as event:
            event.record(a)
            b.wait_stream(a)
            for wait in (
                event.synchronize,
                lambda: pool.lease(timeout=None),
                lambda: b.wait_stream(a, timeout=None),
                lambda: event.record(a, timeout=None),
            ):
                assert_ctrl_c_ends(wait)
        assert_whole(pool, a, b)


@pytest.mark.parametrize("events", [16, 64])
def test_ctrl_c_at_any_call_in_a_hand_off_loses_nothing(configure, generation, events):
    def hand_off_twice():
        b.wait_stream(a)
        b.wait_stream(a)

    configure(events=events)
    for nth in itertools.count():
        countdown = itertools.count(nth, -1)
        with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
            for _ in range(events // 8):
                b.wait_stream(a)
            interrupted(countdown, hand_off_twice)
            assert_whole(ag.EventPool.default(), a, b)
        assert sim.usage().handles == 0, f"at call {nth}"
        if next(countdown) > 0:
            break


def test_ctrl_c_while_a_pool_counts_its_leases_loses_none(configure, generation):
    for nth in itertools.count():
        countdown = itertools.count(nth, -1)
        with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.EventPool(16) as pool:
            with pool.lease() as kept:
                kept.record(a)
                with pool.lease() as event:
                    event.record(a)
                    b.wait_event(event)
                interrupted(countdown, pool.stats)
                assert pool.stats().leased == 1, f"at call {nth}"
            b.synchronize()
            assert pool.stats()[1:3] == (0, 0), f"at call {nth}"
        if next(countdown) > 0:
            break


@pytest.mark.acl_allow_leaks(reason="Ctrl-C drops a lease before its caller has it")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_while_a_lease_is_taken_loses_no_event(configure, generation):
    def lease():
        taken.append(pool.lease())

    for nth in itertools.count():
        countdown, taken = itertools.count(nth, -1), []
        with ag.Device(0), ag.EventPool(1) as pool:
            pool.lease().close()
            interrupted(countdown, lease)
            for event in taken:
                event.close()
            pool.lease(timeout=5).close()
        if next(countdown) > 0:
            break


VIOLATIONS = {
    "freed-while-queued": "acl.rt.free(device); device = None",
    "source-changed-while-queued": "acl.rt.memset(host, 64, 7, 64); guard.synchronize()",
    "copy-out-of-bounds": "acl.rt.memcpy(device, 65, host, 65, 1)",
    "stale-handle": "acl.rt.synchronize_event(0x1000)",
}


@pytest.mark.parametrize("code", VIOLATIONS)
def test_gates_and_run_report_the_simulators_violations(tmp_path, code):
    program = write(
        tmp_path,
        f"""
        import acl
        import acl_guard as ag

        try:
            with ag.no_leaks(), ag.Device(0), ag.Stream() as guard:
                host, device = acl.rt.malloc_host(64)[0], acl.rt.malloc(64, 0)[0]
                acl.rt.memcpy_async(device, 64, host, 64, 1, guard.handle)  # queued
                {VIOLATIONS[code]}  # wrong
                guard.synchronize()
                acl.rt.free_host(host), device and acl.rt.free(device)
        except ag.LeakError as error:
            print([finding.code for finding in error.findings], error)
        """,
    )
    done = tracked(tmp_path, sys.executable, program)
    assert (done.returncode, done.report["verdict"]) == (1, "misuse")
    assert [finding["code"] for finding in done.report["findings"]] == [code]
    assert done.stdout.startswith(f"['{code}']")
    for marker in ("# wrong", "# queued")[: 1 + code.endswith("queued")]:
        site = f"program.py:{line_of(program, marker)}"
        assert site in done.stdout
        assert site in done.stderr
