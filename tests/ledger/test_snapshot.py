import sys

import pytest

import acl_guard as ag

pytestmark = [pytest.mark.any_runtime, pytest.mark.usefixtures("device")]


def buffers(count, nbytes):
    return [ag.DeviceBuffer(nbytes) for _ in range(count)]


def close(guards):
    for guard in guards:
        guard.close()


def test_handles_are_grouped_by_site_largest_first():
    small = buffers(3, 10)
    with ag.label("weights"), ag.DeviceBuffer(100):
        line, found = sys._getframe().f_lineno - 1, ag.snapshot()
    close(small)
    large, many = found.by_site()
    assert len(found) == 4
    assert (large.count, large.bytes, large.label) == (1, 100, "weights")
    assert large.stack[0][:2] == (__file__, line)
    assert (many.kind, many.count, many.bytes, many.label) == ("device_memory", 3, 30, "")
    assert found.coverage.calls["aclrtMalloc"] >= 4
    assert len(ag.snapshot()) == 0


def test_a_diff_has_only_what_changed_and_a_site_keeps_its_peak():
    held, snapshots = [], []
    with ag.Stream(), ag.HostBuffer(8) as brief:
        for count in (5, 3):
            close(held)
            held = buffers(count, 10)
            snapshots.append(ag.snapshot())
            brief.close()
        close(held)
    older, newer = snapshots
    changes = [(group.kind, group.count, group.bytes) for group in newer.diff(older)]
    assert changes == [("host_memory", -1, -8), ("device_memory", -2, -20)]
    assert (newer.by_site()[0].count, newer.by_site()[0].peak_count) == (3, 5)
    assert newer.diff(newer) == []
