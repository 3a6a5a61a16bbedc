"""One card shared by several processes, and fork."""

import numpy as np
import pytest
from waiting import wait_until

from acl_guard import InputError, sim

HOUR = 3600
HOLD = """
    rt.set_device(0), rt.malloc_align32(1000 << 10, 0), rt.create_event_with_flag(1)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def neighbour(idle, start, tmp_path):
    """Start another process on the same card, and wait for its first line."""
    sim.configure(card=tmp_path / "card", memory="1MiB", events=1)

    def neighbour(source=HOLD, **variables):
        process = start(source, ACL_GUARD_SIM=f"card={tmp_path}/card", **variables)
        assert process.stdout.readline(), process.stderr.read()
        return process

    idle.SetDevice(0)
    return neighbour


def has_room(rt):
    code, pointer = rt.ask("Malloc", 512 << 10, 0)
    return code == 0 and rt.Free(pointer) == 0


def test_a_neighbour_holds_its_share_until_it_exits(idle, neighbour):
    process = neighbour()
    assert not has_room(idle)
    assert idle.ask("CreateEventWithFlag", 1)[0] == 207007
    process.communicate()
    assert has_room(idle)
    assert idle.get("GetEventAvailNum") == 1


def test_a_killed_process_holds_its_share_until_reclaim_seconds_after_its_death(
    idle, neighbour, tmp_path
):
    sim.configure(reclaim=HOUR)
    process = neighbour()
    # In place of waiting, turn back the times on the card. They are its only numbers this large.
    card = np.memmap(tmp_path / "card", "i8")
    (times,) = np.nonzero((card > 10**12) & (card < 10**13))
    first = card[times].min()
    card[times] -= 2 * HOUR * 1000
    wait_until(lambda: card[times].min() >= first)  # The living renew theirs.
    process.kill()
    process.wait()
    assert not has_room(idle)  # Counted from its start, the time was already up.
    card[times] -= HOUR // 2 * 1000
    assert not has_room(idle)
    card[times] -= HOUR * 1000
    assert has_room(idle)


def test_visible_devices_choose_the_device_on_the_card(idle, neighbour):
    neighbour(ASCEND_RT_VISIBLE_DEVICES="1")
    assert has_room(idle)
    idle.SetDevice(1)
    assert not has_room(idle)


def test_a_forked_child_that_exits_leaves_its_parents_share(idle, neighbour):
    neighbour("""
        rt.set_device(0)
        memory, _ = rt.malloc_align32(1000 << 10, 0)
        if os.fork() == 0:
            sys.exit((rt.malloc(8, 0)[1], rt.free(memory)) != (107002, 107000))
        assert os.wait()[1] == 0
        print(flush=True)
        sys.stdin.read()
    """)
    assert not has_room(idle)


def test_a_forked_child_does_not_keep_its_killed_parent_alive(idle, neighbour):
    sim.configure(reclaim=0)
    process = neighbour("""
        rt.set_device(0), rt.malloc_align32(1000 << 10, 0)
        if os.fork() == 0:
            print(flush=True)
        sys.stdin.read()
    """)
    assert not has_room(idle)
    process.kill()
    process.wait()
    assert has_room(idle)


def test_a_child_forked_before_any_use_has_a_working_runtime(run):
    run("""
        if os.fork() == 0:
            sys.exit(rt.set_device(0) or rt.malloc(8, 0)[1])
        assert os.wait()[1] == 0
    """)


def test_a_file_that_is_not_a_card_is_left_alone(idle, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a card, and worth keeping")
    with pytest.raises(InputError, match="holds something else"):
        sim.configure(card=notes)
    assert notes.read_text() == "not a card, and worth keeping"
