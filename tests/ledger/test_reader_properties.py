"""The reader agrees with a model of any history, and no damaged file makes it crash."""

import os
from collections import Counter

import pytest
from commands import command, snapshot_of
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import ffi
from ledgers import files_of_a_busy_process, places_in_use, remove, report_on, save

import acl_guard as ag

HEADER, SLOT = ffi.sizeof("ag_header"), ffi.sizeof("ag_slot")
GUARDS = {"device_memory": ag.DeviceBuffer, "host_memory": ag.HostBuffer}

acquisitions = st.tuples(st.sampled_from(sorted(GUARDS)), st.integers(1, 5000), st.text(max_size=3))
words = st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x1b[2J"]) | st.binary(
    min_size=1, max_size=8
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return files_of_a_busy_process(tmp_path_factory.mktemp("busy"))


def read(scratch, ledger, names):
    """The snapshot of a dead process that left these files, and the report. None if refused."""
    path = save(scratch, ledger, names)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ACL_GUARD_DIR", str(scratch))
            done = command("dump", 1, "-o", scratch / "dump")
            if done.returncode == 2:
                assert str(path) in done.stderr
                return None
            return ag.Snapshot.load(scratch / "dump"), report_on(1)
    finally:
        remove(path)
        (scratch / "dump").unlink(missing_ok=True)


@settings(max_examples=30)
@given(st.lists(acquisitions | st.integers(0, 99), max_size=60))
def test_the_file_and_the_process_both_agree_with_a_model(history):
    held = []
    with ag.Device(0):
        for step in history:
            if isinstance(step, tuple):
                kind, size, label = step
                with ag.label(f"model {label!r}"):
                    held.append((GUARDS[kind](size), (kind, f"model {label!r}")))
            elif held:
                held.pop(step % len(held))[0].close()
        snapshots = ag.snapshot(), snapshot_of(os.getpid())
        for guard, _ in held:
            guard.close()

    sizes = Counter()
    for guard, key in held:
        sizes[key] += guard.nbytes
    expected = {key: (n, sizes[key]) for key, n in Counter(key for _, key in held).items()}
    for snapshot in snapshots:
        groups = (group for group in snapshot.by_site() if group.site.label.startswith("model"))
        assert {(g.site.kind, g.site.label): (g.count, g.bytes) for g in groups} == expected


@settings(max_examples=150)
@given(st.data())
def test_damage_anywhere_gives_a_report_or_a_refusal(files, tmp_path, data):
    ledger, names = map(bytearray, files)
    for content, original in zip((ledger, names), files, strict=True):
        places = st.sampled_from(places_in_use(original))
        for at, word in data.draw(st.lists(st.tuples(places, words), max_size=6)):
            content[at : at + len(word)] = word
    if read(tmp_path, ledger, names):
        assert ledger[:8] == files[0][:8] or not any(ledger[:4]), "Another layout was read."


@settings(max_examples=60)
@given(st.data())
def test_a_file_that_is_cut_short_is_a_gap(files, tmp_path, data):
    ledger, names = files
    header = ffi.cast("ag_header *", ffi.from_buffer(ledger))
    if data.draw(st.booleans()):
        end = HEADER + header.slot_count * SLOT
        ledger = ledger[: data.draw(st.integers(0, end - 1) | st.integers(HEADER, end - 1))]
    else:
        names = names[: data.draw(st.integers(0, header.names_size - 1))]
    if 0 < len(ledger) < 5:  # Too short to show its layout.
        assert read(tmp_path, ledger, names) is None
    else:
        snapshot, report = read(tmp_path, ledger, names)
        gaps = snapshot.coverage.gaps.values()
        assert any(gap in shown for gap in gaps for shown in report["gaps"])
