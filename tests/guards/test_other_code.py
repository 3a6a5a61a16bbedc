"""Guards leave no trace that the rest of the program could trip over."""

import json

import pytest
import raw_calls as raw
from event_setups import in_threads, relay
from programs import python

import acl_guard as ag
from acl_guard import sim


def test_healthy_use_logs_no_error(cann):
    def work():
        with ag.Device(0) as device, ag.Stream() as a, ag.Stream() as b, ag.Event() as event:
            assert relay(3, a, b)
            event.record(a)
            event.synchronize()
            device.synchronize(timeout=5)
            assert cann == 5 or raw.call("aclrtPeekAtLastError", 0) == 0

    sim.clear_logged_errors()
    in_threads(work)
    assert sim.logged_errors() == []


def test_a_guard_does_not_open_the_default_device(tmp_path):
    (tmp_path / "acl.json").write_text(json.dumps({"defaultDevice": {"default_device": "0"}}))
    source = """
        import acl, acl_guard as ag
        acl.init("acl.json")
        try:
            ag.Device(5)
        except ag.AclError as error:
            print(ag.sim.usage().open_devices, "context" in str(error).lower())
        with ag.Device(1):
            print(ag.sim.usage().open_devices)
    """
    assert python(tmp_path, source).stdout.splitlines() == ["() False", "(1,)"]


def test_the_text_of_a_failed_open_is_not_quoted_for_a_later_failure():
    def work():
        with pytest.raises(ag.AclError):
            ag.Device(57)
        with ag.Device(0), pytest.raises(ag.OutOfMemoryError) as caught:
            ag.DeviceBuffer(1 << 50)
        quoted = [line for line in str(caught.value).splitlines() if "runtime: " in line]
        assert quoted
        assert not [line for line in quoted if "device 57" in line]

    in_threads(work)


@pytest.mark.acl_allow_leaks(reason="resets the device under an open guard")
def test_a_reset_by_other_code_ends_the_device_only_where_it_is_not_counted(cann):
    sim.clear_violations()
    with ag.Device(0) as device, ag.Stream() as stream:
        raw.ok("aclrtSetDevice", 0)
        raw.ok("aclrtResetDevice", 0)
        assert (device.closed, stream.closed) == (cann < 8.5, cann < 8.5)
    assert (sim.violations(), sim.usage().devices) == ([], 0)


def test_a_context_that_another_thread_ended_is_not_put_back():
    with ag.Device(0), ag.DeviceBuffer(8) as buffer:
        context = raw.make("aclrtCreateContext", 0)
        in_threads(lambda: raw.ok("aclrtDestroyContext", context))
        sim.clear_logged_errors()
        sim.clear_violations()
        buffer.fill(1)
        assert (sim.logged_errors(), sim.violations()) == ([], [])


@pytest.mark.parametrize(
    ("settings", "is_announced"), [(None, False), ("{}", False), ('{"dump": {}}', True)]
)
def test_a_later_init_by_other_code_succeeds_once(tmp_path, settings, is_announced):
    (tmp_path / "acl.json").write_text(settings or "")
    source = f"""
        import acl, acl_guard as ag
        with ag.Device(0):
            print(acl.init({'"acl.json"' if settings else ""}), acl.init())
    """
    done = python(tmp_path, source)
    assert done.stdout == "0 100002\n"
    assert done.stderr.count("before the first Device") == is_announced


def test_a_repeated_init_fails_as_it_would_without_guards(tmp_path):
    source = "import acl, acl_guard as ag; acl.init(); ag.Device(0).close(); print(acl.init())"
    assert python(tmp_path, source).stdout == "100002\n"


@pytest.mark.parametrize("link", ["wait_stream", "event", "lease"])
def test_ids_that_come_back_late_are_waited_for(configure, cann, link):
    def by_event(waiter, producer):
        with ag.Event() if link == "event" else ag.EventPool.default().lease() as event:
            event.record(producer)
            waiter.wait_event(event)

    raw.call("aclrtGetLastError", 0)
    configure(events=8, late_ids=3)
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        for _ in range(30):
            b.wait_stream(a) if link == "wait_stream" else by_event(b, a)
            b.synchronize()
        assert sim.usage().calls["aclrtStreamWaitEvent"] >= 30
        assert cann == 5 or raw.call("aclrtPeekAtLastError", 0) != 207007


@pytest.mark.parametrize("patched", ["before", "after"])
def test_under_gevent_a_wait_times_out_and_a_dropped_guard_is_released(tmp_path, patched):
    steps = ["from gevent import monkey; monkey.patch_all()", "from acl_guard import DeviceBuffer"]
    source = f"""
        {"; ".join(steps if patched == "before" else reversed(steps))}
        import time, acl_guard as ag
        with ag.Device(0), ag.Stream() as stream, DeviceBuffer(64) as buffer:
            with ag.sim.paused(stream):
                buffer.fill(1, stream)
                try:
                    stream.synchronize(timeout=0.05)
                except ag.AclTimeoutError:
                    print("timed out")
            DeviceBuffer(64)
            while ag.sim.usage().device_memory > 1:
                time.sleep(0.001)
        print("done")
    """
    done = python(tmp_path, source)
    assert (done.stdout, done.stderr) == ("timed out\ndone\n", "")
