"""Which thread serves a stream's calls, and who may subscribe."""

import ctypes
import threading

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

NO_BLOCK, BLOCK = 0, 1
NOTHING = ctypes.CDLL(None).getpid


def test_a_stream_takes_host_functions_or_callbacks_but_not_both(rt):
    hosted, subscribed = rt.streams(2)
    assert rt.LaunchHostFunc(hosted, NOTHING, 0) == rt.SubscribeReport(77, subscribed) == 0
    assert rt.SubscribeReport(77, hosted) == rt.UnSubscribeReport(77, hosted) == 107011
    assert rt.LaunchCallback(NOTHING, 0, BLOCK, hosted) == 107011
    assert rt.LaunchHostFunc(subscribed, NOTHING, 0) == 107011
    assert rt.LaunchHostFunc(hosted, None, 0) == rt.LaunchCallback(None, 0, BLOCK, 0) == 107000
    assert sim.usage().subscription == 1


def test_a_stream_given_as_null_takes_both(rt):
    assert rt.LaunchHostFunc(0, NOTHING, 0) == rt.LaunchCallback(NOTHING, 0, BLOCK, 0) == 0
    assert (rt.SubscribeReport(77, 0), rt.UnSubscribeReport(77, 0)) == (107011, 107012)
    assert rt.SynchronizeStream(0) == 0


def test_subscribing_needs_any_context_and_unsubscribing_none(rt):
    stream = rt.get("CreateStream")
    assert rt.elsewhere("SubscribeReport", 77, stream) == 107002
    rt.SetDevice(1)
    assert rt.SubscribeReport(77, stream) == 0
    assert rt.SubscribeReport(77, 0) == 107012  # One thread serves one device.
    codes = [rt.elsewhere("UnSubscribeReport", thread, stream) for thread in (78, 77, 77)]
    assert codes == [107012, 0, 107011]


def test_destroying_a_stream_unsubscribes_it(rt):
    stream = rt.get("CreateStream")
    assert rt.SubscribeReport(77, stream) == rt.DestroyStream(stream) == 0
    assert (sim.usage().subscription, sim.usage().reclaimed) == (0, {})


@pytest.mark.parametrize(("block", "synchronized"), [(NO_BLOCK, 0), (BLOCK, 507046)])
def test_only_a_blocking_callback_holds_up_its_stream(rt, block, synchronized):
    heard = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(heard.append)
    rt.SubscribeReport(threading.get_ident(), 0)
    rt.LaunchCallback(callback, 42, block, 0)
    assert (rt.SynchronizeStreamWithTimeout(0, 1), heard) == (synchronized, [])
    assert (rt.ProcessReport(-1), rt.ProcessReport(1), heard) == (0, 507012, [42])


def test_one_call_serves_every_stream_that_has_reached_a_callback(rt):
    heard = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(heard.append)
    for number, stream in enumerate(rt.streams(2)):
        rt.SubscribeReport(threading.get_ident(), stream)
        rt.LaunchCallback(callback, number, BLOCK, stream)
    assert (rt.ProcessReport(-1), sorted(heard)) == (0, [0, 1])
