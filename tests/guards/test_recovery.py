"""What guards do after a failure, a timeout or Ctrl-C."""

import asyncio
import contextlib
import threading
from pathlib import Path

import numpy as np
import pytest
import raw_calls as raw
from event_setups import is_waiting, once
from programs import python
from waiting import wait_until

import acl_guard as ag
from acl_guard import sim, testing


def test_a_failed_free_is_raised_and_not_repeated(device):
    buffer = ag.DeviceBuffer(8)
    with testing.fail("aclrtFree", code=507899), pytest.raises(ag.AclError, match="Free"), buffer:
        pass
    assert (buffer.closed, sim.usage().device_memory) == (True, 1)
    buffer.close()
    assert sim.usage().device_memory == 0


def test_a_failure_that_an_abandoned_wait_was_told_of_is_not_lost(device):
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        with sim.paused(stream):
            buffer.fill(1, stream)
            with pytest.raises(ag.AclTimeoutError):
                stream.synchronize(timeout=0.1)
            sim.clear_logged_errors()
            sim.fail_stream(stream)
            wait_until(sim.logged_errors)  # The abandoned wait has been told.
            sim.fail_stream(stream, 0)  # The runtime reports a failed task once.
        with pytest.raises(ag.AclError, match="507015"):
            stream.synchronize()
        stream.synchronize()


def test_a_wait_needs_no_new_thread(tmp_path):
    source = """
        import contextlib, threading, acl_guard as ag
        def resume():
            while not any(call.in_flight for call in ag.snapshot().calls):
                pass
            pause.close()
        with ag.Device(0), ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
            pause = contextlib.ExitStack()
            pause.enter_context(ag.sim.paused(stream))
            buffer.fill(1, stream)
            threading.Thread(target=resume).start()
            threading.stack_size(1 << 50)  # No thread can be started from now on.
            stream.synchronize()
            print(stream.query())
    """
    assert python(tmp_path, source).stdout == "True\n"


def test_a_timeout_that_is_given_holds_after_ctrl_c(device):
    with ag.Stream() as stream, contextlib.ExitStack() as pause:
        buffer = ag.DeviceBuffer(8)
        pause.enter_context(sim.paused(stream))
        buffer.fill(1, stream)
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            with pytest.raises(ag.AclTimeoutError, match=r"after 0\.15 s"):
                buffer.close(timeout=0.15)
            with once(is_waiting, pause.close):
                buffer.close(timeout=30)
        assert sim.usage().device_memory == 0


def test_awaiting_a_stream_does_not_wait_for_later_work(device):
    async def main(stream, buffer):
        buffer.fill(1, stream)
        waiting = asyncio.ensure_future(stream.done())
        while not waiting.done():
            for _ in range(500):
                buffer.fill(1, stream)
            await asyncio.sleep(0)
        return waiting.done()

    with ag.Stream() as stream, ag.DeviceBuffer(1 << 18) as buffer:
        assert asyncio.run(main(stream, buffer))


def test_a_device_whose_close_timed_out_can_be_closed_again():
    device = ag.Device(0)
    with sim.paused(0), ag.keep("a test"):
        kept = ag.DeviceBuffer(8)
        kept.fill(1, ag.Stream.from_handle(0))
        with pytest.raises(ag.AclTimeoutError):
            device.close(timeout=0.02)
    assert (device.closed, sim.usage().devices) == (True, 1)
    device.close()
    assert (sim.usage().handles, sim.usage().devices) == (0, 0)


@pytest.mark.parametrize("make", [ag.Stream, lambda: ag.Stream.from_handle(0)])
def test_a_device_is_reset_after_a_fault_that_does_not_go_away(make):
    device = ag.Device(0)
    with ag.keep("a test"):
        stream, buffer = make(), ag.DeviceBuffer(8)
    buffer.fill(1, stream)
    sim.fail_stream(stream)
    with pytest.raises(ag.AclError, match="507015"):
        device.close()
    assert (sim.usage().handles, sim.usage().devices) == (0, 0)


def test_a_device_that_is_slow_to_close_does_not_hold_up_another():
    zero = ag.Device(0)
    closer = threading.Thread(target=zero.close)
    with sim.paused(0):
        ptr = raw.make("aclrtMallocHost", 8)
        raw.ok("aclrtMemsetAsync", ptr, 8, 1, 8, 0)
        closer.start()
        while not zero.closed:
            closer.join(0.001)
        ag.Device(1).close()
        assert closer.is_alive()
    closer.join()
    raw.ok("aclrtFreeHost", ptr)
    assert sim.usage().devices == 0


@pytest.mark.acl_allow_leaks(reason="drops a guard")
def test_a_dropped_context_is_not_destroyed_under_its_thread():
    with ag.Device(0):
        with pytest.warns(ResourceWarning, match="Context made at"):
            ag.Context(0)
        with ag.DeviceBuffer(8) as buffer:
            with ag.no_leaks():  # Does the releases that are queued.
                pass
            buffer.fill(1)
        assert sim.usage().context == 1
    assert (sim.usage().handles, sim.usage().devices) == (0, 0)


def use_everything():
    with ag.Device(0) as device, ag.Context(device), ag.Stream() as a, ag.Stream() as b:
        with ag.HostBuffer(8) as host, ag.DeviceBuffer.from_numpy(np.ones(8, np.uint8)) as buffer:
            buffer.fill(2, a)
            b.wait_stream(a)
            buffer.copy_to(host, b)
            assert host.to_numpy()[0] == 2
            buffer.fill(0)
        device.synchronize()


def test_whichever_call_fails_the_error_is_raised_and_the_next_close_ends_it_all():
    sim.reset_counts()
    sim.clear_violations()
    use_everything()
    for function, count in sim.usage().calls.items():
        for after in range(min(count, 4)):
            try:
                fault = testing.fail(function, after, code=507899)
            except ag.InputError:
                continue
            with contextlib.suppress(ag.AclError), fault, ag.keep("a test"):
                use_everything()
            ag.Device(0).close()
            assert (sim.usage().handles, sim.usage().devices) == (0, 0), (function, after)
    assert sim.violations() == []


@pytest.mark.parametrize("make", [ag.Stream, lambda: ag.Stream.from_handle(0)])
def test_recovering_from_a_kernel_fault_leaks_nothing(make):
    def work():
        with ag.Device(0), make() as stream, ag.DeviceBuffer(64) as buffer:
            buffer.fill(0, stream)
            with ag.Stream() as waiter, ag.Event() as event:
                event.record(stream)
                waiter.wait_event(event)
                sim.fail_stream(stream)
                stream.synchronize()

    with ag.no_leaks():
        with pytest.raises(ag.AclError, match="507015"):
            work()
        with ag.Device(0), ag.DeviceBuffer(64) as buffer:
            buffer.fill(0)


def test_a_fault_in_a_kernel_that_guards_never_saw_is_raised_by_the_close(device):
    stream = ag.Stream()
    sim.fail_stream(stream)
    with pytest.raises(ag.AclError, match="507015"):
        stream.close()
    assert sim.usage().stream == 0


@pytest.mark.parametrize("timeout", [(), (60,), (60.0,)])
def test_the_usual_timeout_is_the_same_however_it_is_written(device, timeout):
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer, sim.paused(stream):
        buffer.fill(1, stream)
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            with pytest.raises(ag.AclTimeoutError, match=r"after 0\.1 s"):
                buffer.close(*timeout)


def test_long_waits_block_on_a_thread_that_is_used_again(device):
    def wait():
        with contextlib.ExitStack() as pause:
            pause.enter_context(sim.paused(stream))
            buffer.fill(1, stream)
            with pytest.raises(ag.AclTimeoutError):
                stream.synchronize(0.002)
            with once(is_waiting, pause.close):
                stream.synchronize()

    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        wait()
        before = {task.name for task in Path("/proc/self/task").iterdir()}
        sim.reset_counts()
        for _ in range(20):
            wait()
        assert len({task.name for task in Path("/proc/self/task").iterdir()} - before) < 5
        assert sim.usage().calls["aclrtSynchronizeStream"] >= 20
