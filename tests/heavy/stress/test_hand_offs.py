"""A million hand-offs with no synchronise, on a device with 16 event IDs."""

import pytest
from event_setups import hand_offs_in_flat_memory, relay

import acl_guard as ag

pytestmark = [pytest.mark.timeout(600), pytest.mark.parametrize("cann", [9, 5])]


def test_a_million_hand_offs_need_no_more_memory(tmp_path, cann):
    hand_offs_in_flat_memory(tmp_path, 1_000_000, ACL_GUARD_SIM=f"cann={cann},events=16")


def test_a_million_hand_offs_pass_the_right_bytes(configure, cann):
    configure(cann=cann, events=16)
    with ag.no_leaks(), ag.Device(0), ag.Stream() as a, ag.Stream() as b:
        assert relay(500_000, a, b)  # Each value takes two.
