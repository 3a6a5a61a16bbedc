"""Events that stay set until a reset: what orders their uses, and what does not."""

import ctypes

import pytest
import raw_calls as raw

import acl_guard as ag
from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

SYNC, TO_DEVICE, TO_HOST, WITHIN_DEVICE, BLOCKING = 0x1, 1, 2, 3, 1
NOTHING = ctypes.CDLL(None).getpid
PAGEABLE = ctypes.create_string_buffer(64)


@pytest.fixture
def streams():
    raw.ok("aclrtSetDevice", 0)
    yield [raw.make("aclrtCreateStream") for _ in range(3)]
    raw.call("aclrtResetDeviceForce", 0)
    sim.clear_violations()


def events(count):
    return [raw.make("aclrtCreateEventWithFlag", SYNC) for _ in range(count)]


def findings_of(steps):
    try:
        with ag.no_leaks():
            for step in steps:
                raw.ok(*step)
    except ag.LeakError as error:
        return [(finding.code, finding.count) for finding in error.findings]
    return []


@pytest.mark.parametrize("count", [64, 300])
def test_a_wait_with_no_record_is_found_among_many_blocked_ones(streams, count):
    a, b, c = streams
    forgotten, *others = events(1 + count)
    steps = [("aclrtStreamWaitEvent", a, event) for event in others]
    steps += [("aclrtStreamWaitEvent", c, forgotten)]
    steps += [("aclrtRecordEvent", event, b) for event in others]
    assert findings_of(steps) == [("wait-without-record", 1)]


def hand_over(event, a, b):
    return [
        ("aclrtRecordEvent", event, a),
        ("aclrtStreamWaitEvent", b, event),
        ("aclrtResetEvent", event, b),
    ]


@pytest.mark.parametrize("start", range(6))
def test_two_streams_take_turns_with_waits_ahead_of_their_records(streams, start):
    (a, b, _), (there, back) = streams, events(2)
    record, *on_b = hand_over(there, a, b)
    reply, *on_a = hand_over(back, b, a)
    turn = [*on_b, reply, record, *on_a]
    early = [*on_b, record, reply, *on_a]
    steps = [step for bit in (1, 2, 4, 8) for step in (early if start & bit else turn)]
    assert findings_of([*steps, ("aclrtSynchronizeDevice",)]) == []


def test_what_was_queued_behind_a_blocked_wait_follows_its_record(streams):
    (a, b, c), (gate, relay, reused) = streams, events(3)
    steps = [
        ("aclrtStreamWaitEvent", b, gate),
        ("aclrtRecordEvent", relay, b),
        *hand_over(reused, c, a),
        ("aclrtRecordEvent", gate, a),
        ("aclrtStreamWaitEvent", c, relay),
        ("aclrtRecordEvent", reused, c),
    ]
    assert findings_of(steps) == []


def test_a_blocked_wait_excuses_no_other_stream(streams):
    (a, b, c), (gate, reused) = streams, events(2)
    steps = [("aclrtStreamWaitEvent", c, gate), *hand_over(reused, a, b)]
    steps += [("aclrtRecordEvent", reused, a), ("aclrtRecordEvent", gate, a)]
    assert findings_of(steps) == [("early-event-reuse", 1)]


def calls_on(stream):
    memory, other = (raw.make("aclrtMalloc", 64, 0) for _ in range(2))
    pinned = raw.make("aclrtMallocHost", 64)
    copy, conditional = "aclrtMemcpyAsync", "aclrtMemcpyAsyncWithCondition"
    return {
        "pageable source": (copy, memory, 64, PAGEABLE, 64, TO_DEVICE, stream),
        "pageable target": (conditional, PAGEABLE, 64, memory, 64, TO_HOST, stream),
        "host function": ("aclrtLaunchHostFunc", stream, NOTHING, 0),
        "callback": ("aclrtLaunchCallback", NOTHING, 0, BLOCKING, stream),
        "free": ("aclrtFreeWithDevSync", memory),
        "free of pinned": ("aclrtFreeHostWithDevSync", pinned),
        "pinned copy": (copy, pinned, 64, memory, 64, TO_HOST, stream),
        "device copy": (copy, other, 64, memory, 64, WITHIN_DEVICE, stream),
    }


@pytest.mark.parametrize("is_default", [False, True])
@pytest.mark.parametrize(
    "link",
    ["pageable source", "pageable target", "host function", "callback", "free", "free of pinned"],
)
def test_the_host_may_have_waited_for_the_stream(streams, link, is_default):
    a, b, (event,) = streams[0], 0 if is_default else streams[1], events(1)
    if link == "callback":
        raw.ok("aclrtSubscribeReport", 77, b)
    steps = [*hand_over(event, a, b), calls_on(b)[link], ("aclrtRecordEvent", event, a)]
    assert findings_of(steps) == []


@pytest.mark.parametrize(
    ("call", "stream", "place"),
    [
        ("pinned copy", 1, 3),
        ("device copy", 1, 3),
        ("pageable source", 2, 3),
        ("pageable source", 1, 2),
        ("host function", 1, 2),
    ],
)
def test_a_call_that_cannot_have_waited_for_the_reset_is_no_link(streams, call, stream, place):
    (a, b, _), (event,) = streams, events(1)
    steps = [*hand_over(event, a, b), ("aclrtRecordEvent", event, a)]
    steps.insert(place, calls_on(streams[stream])[call])
    assert findings_of(steps) == [("early-event-reuse", 1)]


@pytest.mark.parametrize("link", ["pageable source", "host function"])
def test_readers_are_not_told_of_a_possible_link(streams, link):
    (a, b, _), (event,) = streams, events(1)
    assert findings_of([*hand_over(event, a, b), *[calls_on(b)[link]] * 3]) == []
    assert [step.op for step in ag.snapshot().stream_ops[-3:]] == ["record", "wait", "reset"]
