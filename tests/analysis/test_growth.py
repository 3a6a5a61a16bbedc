import numpy as np
import pytest
from commands import json_of
from recordings import (
    Call,
    Coverage,
    DeviceState,
    Frame,
    Group,
    Sample,
    Shortage,
    Site,
    append,
    dump,
)
from soak_data import GIB, MIB, START, process, record, site, state

N = np.arange(100)
LATE = np.maximum(N - 40, 0)


@pytest.fixture
def recorded(tmp_path):
    def recorded(series, **options):
        return record(tmp_path / str(len(list(tmp_path.iterdir()))), series, **options)

    return recorded


def report_on(*paths):
    return json_of("report", *paths)


def growth_in(path):
    """The sites that grow, in a recording where no other may be growing."""
    report = report_on(path)
    assert [gap for gap in report["gaps"] if "is rising" in gap] == []
    return report["growth"]


def site_of(found):
    stack = tuple(Frame(**frame) for frame in found["stack"])
    return Site(*(found[field] for field in Site._fields))._replace(stack=stack)


def test_growth_has_its_onset_rates_and_time_left(recorded):
    series = {site(1): GIB + 0 * N, site(2): 100 * MIB * LATE}
    (found,) = growth_in(recorded(series, total=10 * GIB))
    assert (site_of(found), found["bytes"]) == (site(2), 5900 * MIB)
    assert (found["onset"], found["onset_step"]) == (START + 40 * 60, 400)
    assert found["rate_per_hour"] == pytest.approx(6000 * MIB)
    assert found["rate_per_step"] == pytest.approx(10 * MIB)
    assert found["seconds_to_limit"] == pytest.approx((9 * 1024 - 5900) / 100 * 60)


def test_sites_on_one_device_share_what_is_left(recorded):
    both = growth_in(recorded({site(1): MIB * N, site(2): 3 * MIB * N}, total=796 * MIB))
    assert [one["seconds_to_limit"] for one in both] == pytest.approx([6000, 6000])


def test_streams_run_out_at_the_chips_limit(recorded):
    (found,) = growth_in(recorded({site(1, "stream"): N}))
    assert (found["limit"], found["seconds_to_limit"]) == (1984, pytest.approx((1984 - 99) * 60))


def test_with_no_known_limit_there_is_no_time_left(recorded):
    found = growth_in(recorded({site(1): MIB * N, site(2, "host_memory"): MIB * N}, total=None))
    assert [one["seconds_to_limit"] for one in found] == [None, None]


def test_kept_handles_can_grow_and_reclaimed_ones_cannot(recorded):
    kept = site(1, held="a cache")
    found = growth_in(recorded({kept: MIB * N, site(2, reclaimed=True): MIB * N}))
    assert list(map(site_of, found)) == [kept]


def test_a_label_for_each_step_does_not_hide_a_leak(recorded):
    series = {site(1, label=f"step {k}"): MIB * (k <= N) for k in range(100)}
    (found,) = growth_in(recorded(series))
    assert (site_of(found), found["count"]) == (site(1), 100)


@pytest.mark.parametrize("status", ["exited", "live"])
def test_a_teardown_does_not_hide_growth(recorded, status):
    series = np.concatenate([N[:30], [12, 0]]) * MIB
    (found,) = growth_in(recorded({site(1): series}, owner=process(state=status)))
    assert found["bytes"] == 29 * MIB


def test_a_leak_spread_over_many_sites_is_growth_in_their_caller(recorded):
    noise = np.random.default_rng(0).integers(1, 4000, 100) * MIB
    others = {site(50): noise, site(51): 8 * GIB * (N > 2), site(52): 900 * MIB * (N > 60)}
    (found,) = growth_in(recorded({site(k): MIB * (5 * k <= N) for k in range(20)} | others))
    assert [frame["function"] for frame in found["stack"]] == ["main"]
    assert found["rate_per_hour"] == pytest.approx(12 * MIB, rel=0.15)


def test_a_line_with_ever_deeper_callers_is_growth_at_that_line(recorded):
    line, caller = site(7).stack
    deeper = {site(7)._replace(stack=(line, *[caller] * k)): MIB * (k <= N) for k in range(100)}
    (found,) = growth_in(recorded(deeper))
    assert (site_of(found).stack[0], found["count"]) == (line, pytest.approx(100, abs=2))


def test_a_few_sites_that_level_off_in_turn_are_not_growth(recorded):
    turns = {site(k): 64 * MIB * np.clip(N - 24 * k, 0, 8) for k in range(4)}
    assert report_on(recorded(turns))["verdict"] == "clean"


def write(path, leak, steps=0 * N, owner=None, taken=0 * N, **last):
    """A recording in which `taken` bytes of the device are someone else's."""
    samples = []
    for n in N:
        device = DeviceState(0, 0, 1, int(64 * GIB - leak[n] - taken[n]), 64 * GIB)
        amounts = {site(1): leak[n], site(2): MIB * (leak[n] > 0)}
        fields = {"step": int(steps[n]), "devices": (device,)} | (last if n == N[-1] else {})
        samples.append(Sample(state(amounts, START + 60 * n, owner, **fields)))
    return append(path, samples)


HALF = MIB * np.minimum(N, 50)
STUCK = Call(1, "main", "aclrtSynchronizeStream", START + 50.5 * 60, True, ())
BUSY = Coverage({"aclrtMalloc": 5000, "aclrtFree": 4950}, {})
REFUSED = Shortage(START + 99 * 60, 207001, Group(site(1), 1, MIB), ())


@pytest.mark.parametrize(
    ("leak", "evidence", "verdict"),
    [
        pytest.param(HALF, {"coverage": BUSY}, "clean", id="a cache is full"),
        pytest.param(MIB * np.minimum(N, 20), {}, "incomplete", id="there is no work to judge by"),
        pytest.param(MIB * np.minimum(N, 82), {"steps": N}, "clean", id="and the steps go on"),
        pytest.param(MIB * np.minimum(N, 82), {}, "growth", id="a short pause"),
        pytest.param(HALF, {"steps": np.minimum(N, 50)}, "growth", id="the steps stop"),
        pytest.param(HALF, {"calls": (STUCK,)}, "growth", id="a call hangs"),
        pytest.param(HALF, {"steps": N, "shortages": (REFUSED,)}, "growth", id="it ran out"),
        pytest.param(MIB * N * (N < 50), {}, "growth", id="a wait after the teardown"),
        pytest.param(MIB * np.minimum(N, 20) * (N < 50), {}, "clean", id="and after a cache"),
    ],
)
def test_a_climb_that_stops_only_because_the_work_did_is_growth(tmp_path, leak, evidence, verdict):
    assert report_on(write(tmp_path / "r", leak, **evidence))["verdict"] == verdict


def test_a_device_that_fills_unseen_is_not_clean(tmp_path):
    steady = write(tmp_path / "0", GIB + 0 * N, taken=100 * MIB * N)
    assert report_on(steady)["verdict"] == "incomplete"
    assert "Free device memory falls by 5.9 GiB an hour" in report_on(steady)["gaps"][0]
    neighbour = write(tmp_path / "1", 100 * MIB * N, owner=process(1))
    both = report_on(steady, neighbour)
    assert (both["verdict"], both["gaps"]) == ("growth", [])


def test_a_rise_that_has_only_just_begun_is_incomplete(recorded):
    report = report_on(recorded({site(7): MIB * (1 + np.maximum(N - 96, 0))}))
    assert report["verdict"] == "incomplete"
    assert "Device memory use at train.py:7 is rising in rank 0" in report["gaps"][0]


def test_tensors_that_pile_up_in_torchs_cache_are_growth(tmp_path):
    def sample(n):
        device = DeviceState(0, 0, 1, GIB, 4 * GIB, None, None, n * MIB if n else None, GIB)
        taken = state({site(1, indirect=True): GIB}, START + 60 * n, devices=(device,))
        return Sample(taken, GIB + 10 * MIB * n)

    report = report_on(append(tmp_path / "r", map(sample, range(100)), finished=False))
    (found,) = report["growth"]
    assert (found["kind"], found["rate_per_step"]) == ("torch_memory", None)
    assert found["seconds_to_limit"] == pytest.approx((2048 - 99) * 60)
    assert any("Resident memory on the host grows by 600.0 MiB" in n for n in report["notes"])


def test_too_few_samples_are_incomplete(recorded):
    steady, short = {site(1): MIB + 0 * N}, {site(1): MIB * N[:11]}
    assert report_on(recorded(steady))["verdict"] == "clean"
    assert report_on(recorded(short))["verdict"] == "incomplete"
    assert report_on(recorded(steady), recorded(short, owner=process(1)))["verdict"] == "incomplete"
    helper = recorded({site(1): [MIB, 0]}, owner=process(1, "exited"))
    assert report_on(helper)["verdict"] == "incomplete"
    assert report_on(recorded(steady), helper)["verdict"] == "clean"


def job_of(folder, amounts):
    """Dumps of ranks that hold these amounts from one line, each on a device of its own."""
    folder.mkdir()
    for rank, amount in amounts.items():
        held = {site(1)._replace(device=rank): amount}
        dump(state(held, owner=process(rank)), folder / f"{rank}.aclrec")
    return folder


def test_equal_sites_merge_across_devices_and_the_odd_rank_is_named(tmp_path):
    odd = job_of(tmp_path / "odd", {r: GIB * (1 + 4 * (r == 5)) for r in range(8)})
    (spread,) = report_on(odd)["sites"]
    assert spread["median"] == GIB
    assert spread["outliers"] == [{"rank": 5, "pid": 4005, "amount": 5 * GIB}]
    (halves,) = report_on(job_of(tmp_path / "halves", {r: GIB * (r < 4) for r in range(8)}))[
        "sites"
    ]
    assert halves["outliers"] == []


def test_ranks_are_named_in_ranges(tmp_path):
    (few,) = report_on(job_of(tmp_path / "few", dict.fromkeys((7, 0, 1, 2, 3), MIB)))["gaps"]
    assert " in ranks 0-3, 7: " in few
    (many,) = report_on(job_of(tmp_path / "many", dict.fromkeys(range(0, 40, 2), MIB)))["gaps"]
    assert "12, 14 and 12 more: " in many
