"""Every public guard operation, with each acquisition and each other call failed in turn."""

import asyncio
import collections
import inspect

import numpy as np
import pytest

import acl_guard as ag
from acl_guard import testing

DATA = np.arange(16, dtype=np.uint8)
HOUR = 3600  # Takes the paths that have a timeout, and never expires.


def devices():
    with ag.Device(0) as device, device.current(), ag.Context(device) as context:
        with context.current(), ag.Stream(device=context):
            context.synchronize(timeout=HOUR)
        device.memory_info()
        device.synchronize(timeout=HOUR)


def memory():
    with ag.Device(0), ag.Stream() as stream, ag.HostBuffer(16) as host:
        host.array()[:] = DATA
        with ag.DeviceBuffer(16) as first, ag.DeviceBuffer.from_numpy(DATA, stream) as second:
            first.fill(1)
            first[:8].fill(2, stream)
            first.copy_from(host, stream)
            first.record_stream(stream)
            first.copy_to(second)
            with ag.DeviceBuffer.from_ptr(second.ptr, 16) as borrowed:
                borrowed.copy_to(host, stream)
            assert (second.to_numpy() == DATA).all()


def streams():
    with ag.Device(0), ag.Stream() as first, ag.Stream() as second:
        second.wait_stream(first)
        with ag.Stream.from_handle(first.handle) as borrowed:
            borrowed.wait_stream(second)
        first.query()
        asyncio.run(first.done())
        second.synchronize(timeout=HOUR)


def events():
    with ag.Device(0), ag.Stream() as first, ag.Stream() as second:
        with ag.Event(enable_timing=True) as start, ag.Event(enable_timing=True) as end:
            for _ in range(2):
                start.record(first)
                second.wait_event(start)
                end.record(second)
                end.query()
            end.synchronize(timeout=HOUR)
            start.elapsed_time(end)
            start.reset(first)
        second.synchronize(timeout=HOUR)


def pools():
    with ag.Device(0), ag.Stream() as first, ag.Stream() as second, ag.EventPool(2) as own:
        for pool in (own, own, own, ag.EventPool.default()):
            with pool.lease(timeout=HOUR) as event:
                event.record(first)
                second.wait_event(event)
                event.record(second)
            pool.stats()


def owned():
    with ag.Device(0), ag.Owned(ag.Stream(), ag.Stream.close), ag.DeviceBuffer(8):
        ag.check(0)


SCENES = [devices, memory, streams, events, pools, owned]


@pytest.mark.any_runtime
@pytest.mark.parametrize("scene", SCENES)
def test_a_failed_acquisition_leaves_nothing(scene):
    assert testing.sweep_failures(scene)


@pytest.mark.parametrize("cann", [9, 5])
@pytest.mark.parametrize("scene", SCENES)
def test_the_simulator_agrees_whichever_call_fails(acl_sim, scene, cann):
    acl_sim.configure(cann=cann)
    acl_sim.reset_counts()
    acl_sim.clear_violations()
    before = acl_sim.usage()
    scene()
    # The core samples the device once a second, so its queries are not in every run's calls.
    works = ("Create", "Malloc", "Memcpy", "Memset", "Record", "WaitEvent", "ResetEvent")
    for function in (name for name in acl_sim.usage().calls if any(w in name for w in works)):
        assert testing.sweep_failures(scene, function)
    after = acl_sim.usage()
    assert (after.live, after.devices) == (before.live, before.devices)
    assert (after.reclaimed, acl_sim.violations()) == (collections.Counter(), [])


@pytest.mark.any_runtime
def test_a_failed_query_of_memory_leaves_nothing():
    assert len(testing.sweep_failures(devices, "aclrtGetMemInfo")) == 1


def test_the_scenes_use_every_public_operation():
    guards = ["Device", "Context", "DeviceBuffer", "HostBuffer", "Stream", "Event", "EventPool"]
    source = "".join(map(inspect.getsource, SCENES))
    for guard in [*guards, "Owned"]:
        operations = inspect.getmembers(getattr(ag, guard), inspect.isroutine)
        wanted = [guard, *(name for name, _ in operations if not name.startswith("_"))]
        assert [name for name in wanted if f".{name}(" not in source and name != "close"] == []
