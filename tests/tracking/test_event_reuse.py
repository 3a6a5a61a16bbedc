"""Events that stay set until a reset: what orders their uses, and what does not."""

import pytest
import raw_calls as raw

import acl_guard as ag
from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

SYNC = 0x1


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
