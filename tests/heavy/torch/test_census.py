import json
import sys
from pathlib import Path

import pytest
from programs import execute, line_of

from acl_guard import sim

PROGRAM = Path(__file__).with_name("gated.py")
KINDS = {"tensor": "device_memory", "event": "event", "pinned": "host_memory"}
SIZES = {"tensor": 1, "event": 0, "pinned": 100}
MARKERS = {"tensor": "# the tensor", "event": "# the event", "pinned": "# the pinned tensor"}


@pytest.fixture(scope="module", params=["installed", "2.7", "2.6"])
def left(request):
    folder = Path(sim.library_path()).parent
    done = execute(sys.executable, PROGRAM, request.param, LD_LIBRARY_PATH=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def summary(groups):
    return sorted((g["kind"], g["count"], g["bytes"], g["line"]) for g in groups)


def one(thing):
    return (KINDS[thing], 1, SIZES[thing], line_of(PROGRAM, MARKERS[thing]))


@pytest.mark.parametrize("thing", KINDS)
@pytest.mark.parametrize("how", ["kept", "replaced"])
def test_what_is_kept_is_a_leak_at_its_line(left, how, thing):
    assert summary(left[f"{how} {thing}"]) == [one(thing)]


@pytest.mark.parametrize("thing", KINDS)
@pytest.mark.parametrize("how", ["dropped", "cycle", "keep", "away"])
def test_what_is_dropped_or_excused_is_not(left, how, thing):
    assert left[f"{how} {thing}"] == []


def test_torch_may_be_imported_and_started_inside_the_block(left):
    assert summary(left["first use"]) == sorted(map(one, KINDS))


@pytest.mark.parametrize("name", ["no torch", "import only", "views of older ones", "pipeline"])
def test_blocks_that_keep_nothing_new(left, name):
    assert left[name] == []


def test_a_leak_is_not_lost_among_later_allocations(left):
    assert summary(left["busy"]) == [one("tensor")]


def test_a_storage_keeps_pinned_memory(left):
    assert summary(left["only its storage"]) == [one("pinned")]


def test_the_device_is_named(left):
    assert [(g["device"], g["bytes"]) for g in left["second device"]] == [(1, 16)]
