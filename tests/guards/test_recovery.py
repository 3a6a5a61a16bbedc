"""What guards do after a failure, a timeout or Ctrl-C."""

import asyncio
import contextlib
import threading
import time

import numpy as np
import pytest
import raw_calls as raw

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
            while not sim.logged_errors():  # Until the abandoned wait has been told.
                time.sleep(0.001)
            sim.fail_stream(stream, 0)  # The runtime reports a failed task once.
        with pytest.raises(ag.AclError, match="507015"):
            stream.synchronize()
        stream.synchronize()


def test_a_wait_needs_no_new_thread(device, monkeypatch):
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer, contextlib.ExitStack() as pause:
        pause.enter_context(sim.paused(stream))
        buffer.fill(1, stream)
        threading.Timer(0.1, pause.close).start()

        def refuse(_):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        monkeypatch.setattr(threading.Thread, "start", refuse)
        stream.synchronize()
        assert stream.query()


def test_a_timeout_that_is_given_holds_after_ctrl_c(device):
    with ag.Stream() as stream, contextlib.ExitStack() as pause:
        buffer = ag.DeviceBuffer(8)
        pause.enter_context(sim.paused(stream))
        buffer.fill(1, stream)
        threading.Timer(0.3, pause.close).start()
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            buffer.close(timeout=30)
        assert sim.usage().device_memory == 0


def test_awaiting_a_stream_does_not_wait_for_later_work(device):
    async def main(stream, buffer):
        buffer.fill(1, stream)
        waiting, start = asyncio.ensure_future(stream.done()), time.monotonic()
        while not waiting.done() and time.monotonic() < start + 10:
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
