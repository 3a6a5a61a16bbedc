"""A reader sees no torn, phantom or duplicate record, while a writer runs or after `kill -9`."""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import threading
from collections import Counter

import pytest
from commands import snapshot_of
from internals import ffi
from ledgers import remove
from programs import core_library
from waiting import wait_until

KILLS, SITES, BALLAST = 500, 128, 2048
FREE, CHANGING, LIVE = range(3)
HEADER, SLOT = ffi.sizeof("ag_header"), ffi.sizeof("ag_slot")


def faults(snapshot, truth=None):
    """What is wrong with a snapshot of pairs.c. `truth` is known only once that is dead."""
    found, held = Counter(), set()
    for group in snapshot.groups:
        site = int(group.site.label) if group.site.label else None
        size = 1 if site is None else 64 * (site + 1)
        found["torn"] += (group.site.kind, group.bytes) != ("device_memory", size * group.count)
        if site is not None:
            found["duplicate"] += group.count > 1 or site in held
            found["phantom"] += site ^ 1 in held or bool(truth and truth[site] == FREE)
            held.add(site)
    found["phantom"] += len(snapshot.findings)
    found["missing"] += sum(state == LIVE and n not in held for n, state in enumerate(truth or b""))
    return +found


def read(path):
    return snapshot_of(int(path.stem.split("-")[1]))


def let_it_churn(path):
    """Wait until the writer has made enough calls to change each site many times."""

    def calls():
        with path.open("rb") as file:
            header = ffi.from_buffer("ag_header *", file.read(HEADER))
        return header.call_count

    enough = calls() + 20 * SITES
    wait_until(lambda: calls() >= enough)


class Writer(subprocess.Popen):
    def __init__(self, program, truth):
        self.truth = truth
        truth.write_bytes(bytes(SITES))
        super().__init__([program, truth], env=os.environ | {"LD_PRELOAD": str(core_library())})

    def ledgers(self):
        return list(self.truth.parent.glob(f"*-{self.pid}-*.ledger"))

    def wait_until_busy(self):
        """Until each thread has all its ballast, and so has begun to churn."""

        def is_busy():
            assert self.poll() is None
            groups = read(self.ledgers()[0]).groups if self.ledgers() else ()
            return sum(group.count for group in groups if not group.site.label) == BALLAST

        wait_until(is_busy)
        let_it_churn(self.ledgers()[0])
        return self.ledgers()[0]


@pytest.fixture
def start(build, tmp_path, monkeypatch):
    monkeypatch.setenv("ACL_GUARD_DIR", str(tmp_path))

    @contextlib.contextmanager
    def started():
        with Writer(build("pairs.c"), tmp_path / "truth") as writer:
            try:
                yield writer
            finally:
                writer.kill()

    return started


@pytest.mark.timeout(300)
def test_kills_at_random_moments_with_a_reader_running(start):
    dice, seen = random.Random(9), Counter()

    def has_seen_enough():
        return seen["live records"] > 10 * KILLS and seen["killed in a call"] > KILLS // 5

    for kill in itertools.count():
        if kill >= KILLS and has_seen_enough():
            break
        with start() as writer:
            while not writer.ledgers():  # The clock starts as the file appears, still empty.
                assert writer.poll() is None
            if kill >= KILLS:  # On a slow machine, too many died before they had begun.
                live = read(writer.wait_until_busy())
                assert not faults(live)
                seen["live records"] += len(live.groups)
            threading.Timer(dice.random() ** 2 * 0.03, writer.kill).start()
            (path,) = writer.ledgers()
            while writer.poll() is None:
                live = read(path)
                assert not faults(live)
                seen["live records"] += len(live.groups) * (live.process.state == "live")
        assert writer.returncode == -signal.SIGKILL
        dead, truth = read(path), writer.truth.read_bytes()
        assert dead.process.state == "killed"
        assert not faults(dead, truth)
        seen["killed in a call"] += CHANGING in truth
        remove(path)
    assert seen["live records"] > 10 * KILLS
    assert seen["killed in a call"] > KILLS // 5


def slow_copy(path, header_first):
    """The ledger as a very slow scan would meet it, while its writer goes on."""
    with path.open("rb", buffering=0) as file:
        header, slots = file.read(HEADER), b""
        while piece := file.read(256 * SLOT):
            slots += piece
            let_it_churn(path)
        header = header if header_first else os.pread(file.fileno(), HEADER, 0)
    return copy_of(path, header + slots)


def copy_of(path, content):
    copy = path.with_name(f"copy-1-{os.urandom(8).hex()}.ledger")
    copy.write_bytes(content)
    copy.with_suffix(".names").write_bytes(path.with_suffix(".names").read_bytes())
    try:
        return read(copy)
    finally:
        remove(copy)


def test_it_is_the_serial_from_before_the_scan_that_keeps_phantoms_out(start):
    with start() as writer:
        path = writer.wait_until_busy()
        careful, careless = (
            sum((faults(slow_copy(path, header_first)) for _ in range(20)), Counter())
            for header_first in (True, False)
        )
    assert not careful["phantom"]
    assert not careful["duplicate"]
    assert careless["phantom"]
    assert careless["duplicate"]


@pytest.mark.parametrize("fault", ["torn", "duplicate", "phantom", "missing"])
def test_the_check_finds_a_planted_fault(start, fault):
    with start() as writer:
        path = writer.wait_until_busy()
    truth, content = writer.truth.read_bytes(), bytearray(path.read_bytes())
    header = ffi.cast("ag_header *", ffi.from_buffer(content))
    slots = ffi.cast("ag_slot *", header + 1)[1 : header.slot_count]

    def slot_that_is(state):
        sized = (
            slot for slot in slots if slot.bytes >= 64 and bool(slot.serial) == (state == LIVE)
        )
        return next(slot for slot in sized if truth[slot.bytes // 64 - 1] == state)

    live, freed = slot_that_is(LIVE), slot_that_is(FREE)
    if fault == "torn":
        live.bytes = freed.bytes
    elif fault == "duplicate":
        ffi.addressof(freed)[0] = live
    elif fault == "phantom":
        freed.serial, freed.flags = 1, 0
    else:
        live.serial = 0
    assert faults(copy_of(path, content), truth).keys() == {fault}
