"""Streams that order one another through a value in memory, or a counting notify."""

import struct

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

AT_LEAST, EQUAL, ANY_BIT, NOR = range(4)
ALL_ONES = 2**64 - 1


def passes(rt, stream):
    code = rt.SynchronizeStreamWithTimeout(stream, 1)
    assert code in (0, 507046)
    assert rt.DestroyStreamForce(stream) == 0
    return code == 0


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [(AT_LEAST, 6, 7), (EQUAL, 6, 5), (ANY_BIT, 3, 9), (NOR, 1, ALL_ONES - 6)],
)
def test_a_wait_passes_once_the_written_value_meets_its_test(rt, test, passing, failing):
    writer, *waiters = rt.streams(3)
    cell = rt.device()
    rt.Memset(cell, 8, 0xFF if test == NOR else 0, 8)
    for waiter, operand in zip(waiters, (passing, failing), strict=True):
        assert rt.ValueWait(cell, operand, test, waiter) == 0
    assert rt.ValueWrite(cell, 6, 0, writer) == 0
    assert [passes(rt, waiter) for waiter in waiters] == [True, False]


def test_a_wait_runs_the_copy_that_it_needs_and_nothing_else(rt):
    writer, waiter, bystander = rt.streams(3)
    cell, other = rt.device(), rt.host()
    rt.Memset(cell, 8, 0, 8)
    rt.ValueWait(cell, 1, AT_LEAST, waiter)
    rt.fill(cell, 1, writer), rt.fill(other, 1, bystander)
    assert (passes(rt, waiter), rt.byte(other)) == (True, 0)


def test_the_value_must_be_in_device_memory_that_outlives_the_task(rt):
    cell = rt.device()
    assert rt.ValueWrite(rt.host(), 1, 0, 0) == rt.ValueWait(cell, 1, 4, 0) == 107000
    assert rt.ValueWrite(cell, 1, 0, 0) == rt.Free(cell) == rt.SynchronizeStream(0) == 0
    assert rt.violations() == ["freed-while-queued"]


def test_a_counting_notify_adds_up_records_and_a_wait_can_clear_it(idle):
    add, at_least = 1, 3
    sim.configure(chip="950")
    idle.SetDevice(0)
    counter = idle.get("CntNotifyCreate", 0)

    def two_have_arrived(clears):
        waiter, wait = idle.get("CreateStream"), struct.pack("4I", at_least, 2, 0, clears)
        assert idle.CntNotifyWaitWithTimeout(counter, waiter, wait) == 0
        return passes(idle, waiter)

    assert idle.CntNotifyRecord(counter, 0, struct.pack("2I", add, 1)) == 0
    assert not two_have_arrived(clears=False)
    idle.CntNotifyRecord(counter, 0, struct.pack("2I", add, 1))
    assert [two_have_arrived(clears) for clears in (False, True, True)] == [True, True, False]
