from dataclasses import replace

import numpy as np
import pytest
from soak_data import GIB, MIB, START, process, record, site, snapshot

from acl_guard.analysis import growth, leaks, ranks
from acl_guard.ledger import recording
from acl_guard.ledger.model import Call, DeviceState, Group, Shortage
from acl_guard.ledger.writer import Sample, Writer

N = np.arange(100)
LATE = np.maximum(N - 40, 0)


@pytest.fixture
def study(tmp_path):
    def study(series, **options):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        return growth.study(recording.history(record(path, series, **options)))

    return study


def verdict_of(*studies):
    return growth.add_to(leaks.judge([one.latest for one in studies]), studies)


def test_growth_has_its_onset_rates_and_time_left(study):
    (found,) = study({site(1): GIB + 0 * N, site(2): 100 * MIB * LATE}, total=10 * GIB).growth
    assert (found.group.site, found.group.bytes) == (site(2), 5900 * MIB)
    assert (found.onset, found.onset_step) == (START + 40 * 60, 400)
    assert found.per_hour == pytest.approx(6000 * MIB)
    assert found.per_step == pytest.approx(10 * MIB)
    assert found.seconds_left == pytest.approx((9 * 1024 - 5900) / 100 * 60)


def test_sites_on_one_device_share_what_is_left(study):
    both = study({site(1): MIB * N, site(2): 3 * MIB * N}, total=796 * MIB).growth
    assert [one.seconds_left for one in both] == pytest.approx([6000, 6000])


def test_streams_run_out_at_the_chips_limit(study):
    (found,) = study({site(1, "stream"): N}).growth
    assert (found.limit, found.seconds_left) == (1984, pytest.approx((1984 - 99) * 60))


def test_with_no_known_limit_there_is_no_time_left(study):
    found = study({site(1): MIB * N, site(2, "host_memory"): MIB * N}, total=None).growth
    assert [one.seconds_left for one in found] == [None, None]


def test_kept_handles_can_grow_and_reclaimed_ones_cannot(study):
    kept = site(1, held="a cache")
    found = study({kept: MIB * N, site(2, reclaimed=True): MIB * N}).growth
    assert [one.group.site for one in found] == [kept]


def test_a_label_for_each_step_does_not_hide_a_leak(study):
    (found,) = study({site(1, label=f"step {k}"): MIB * (k <= N) for k in range(100)}).growth
    assert (found.group.site, found.group.count) == (site(1), 100)


@pytest.mark.parametrize("state", ["exited", "live"])
def test_a_teardown_does_not_hide_growth(study, state):
    series = np.concatenate([N[:30], [12, 0]]) * MIB
    (found,) = study({site(1): series}, owner=process(state=state)).growth
    assert found.group.bytes == 29 * MIB


def test_a_leak_spread_over_many_sites_is_growth_in_their_caller(study):
    noise = np.random.default_rng(0).integers(1, 4000, 100) * MIB
    others = {site(50): noise, site(51): 8 * GIB * (N > 2), site(52): 900 * MIB * (N > 60)}
    (found,) = study({site(k): MIB * (5 * k <= N) for k in range(20)} | others).growth
    assert [frame.function for frame in found.group.stack] == ["main"]
    assert found.per_hour == pytest.approx(12 * MIB, rel=0.15)


def test_a_line_with_ever_deeper_callers_is_growth_at_that_line(study):
    line, caller = site(7).stack
    deeper = {site(7)._replace(stack=(line, *[caller] * k)): MIB * (k <= N) for k in range(100)}
    (found,) = study(deeper).growth
    assert (found.group.stack[0], found.group.count) == (line, pytest.approx(100, abs=2))


def test_a_few_sites_that_level_off_in_turn_are_not_growth(study):
    turns = {site(k): 64 * MIB * np.clip(N - 24 * k, 0, 8) for k in range(4)}
    assert verdict_of(study(turns)).verdict == "clean"


def write(path, leak, steps=0 * N, owner=None, taken=0 * N, **last):
    """A recording in which `taken` bytes of the device are someone else's."""
    samples = []
    for n in N:
        device = DeviceState(0, 0, 1, int(64 * GIB - leak[n] - taken[n]), 64 * GIB)
        amounts = {site(1): leak[n], site(2): MIB * (leak[n] > 0)}
        fields = {"step": int(steps[n]), "devices": (device,)} | (last if n == N[-1] else {})
        samples.append(Sample(snapshot(amounts, START + 60 * n, owner, **fields)))
    Writer(path).append(samples, last=True)
    return growth.study(recording.history(path))


HALF = MIB * np.minimum(N, 50)
STUCK = Call(1, "main", "aclrtSynchronizeStream", START + 50.5 * 60, True, ())
REFUSED = Shortage(START + 99 * 60, 207001, Group(site(1), 1, MIB), ())


@pytest.mark.parametrize(
    ("leak", "evidence", "verdict"),
    [
        pytest.param(HALF, {}, "clean", id="a cache is full"),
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
    assert verdict_of(write(tmp_path / "r", leak, **evidence)).verdict == verdict


def test_a_device_that_fills_unseen_is_not_clean(tmp_path):
    steady = write(tmp_path / "0", GIB + 0 * N, taken=100 * MIB * N)
    assert verdict_of(steady).verdict == "incomplete"
    assert "Free device memory falls by 5.9 GiB an hour" in verdict_of(steady).gaps[0]
    neighbour = write(tmp_path / "1", 100 * MIB * N, owner=process(1))
    assert (verdict_of(steady, neighbour).verdict, verdict_of(steady, neighbour).gaps) == (
        "growth",
        [],
    )


def test_a_rise_that_has_only_just_begun_is_incomplete(study):
    verdict = verdict_of(study({site(7): MIB * (1 + np.maximum(N - 96, 0))}))
    assert verdict.verdict == "incomplete"
    assert "Device memory use at train.py:7 is rising in rank 0" in verdict.gaps[0]


def test_tensors_that_pile_up_in_torchs_cache_are_growth(tmp_path):
    def sample(n):
        device = DeviceState(0, 0, 1, GIB, 4 * GIB, None, None, n * MIB if n else None, GIB)
        taken = snapshot({site(1, indirect=True): GIB}, START + 60 * n, devices=(device,))
        return Sample(taken, GIB + 10 * MIB * n)

    Writer(tmp_path / "r").append(map(sample, range(100)))
    verdict = verdict_of(growth.study(recording.history(tmp_path / "r")))
    (found,) = verdict.growth
    assert (found.group.kind, found.per_step) == ("torch_memory", None)
    assert found.seconds_left == pytest.approx((2048 - 99) * 60)
    assert any("Resident memory on the host grows by 600.0 MiB" in n for n in verdict.notes)


def test_too_few_samples_are_incomplete(study):
    steady, short = {site(1): MIB + 0 * N}, {site(1): MIB * N[:11]}
    assert verdict_of(study(steady)).verdict == "clean"
    assert verdict_of(study(short)).verdict == "incomplete"
    assert verdict_of(study(steady), study(short, owner=process(1))).verdict == "incomplete"
    helper = study({site(1): [MIB, 0]}, owner=process(1, "exited"))
    assert verdict_of(helper).verdict == "incomplete"
    assert verdict_of(study(steady), helper).verdict == "clean"


def test_equal_sites_merge_across_devices_and_the_odd_rank_is_named():
    snapshots = [
        snapshot({site(1)._replace(device=r): GIB * (1 + 4 * (r == 5))}, owner=process(r))
        for r in range(8)
    ]
    (spread,) = ranks.spreads(snapshots).values()
    assert (spread.typical, spread.outliers) == (GIB, [process(5)])
    halves = replace(spread, amounts={process(r): GIB * (r < 4) for r in range(8)})
    assert halves.outliers == []


def test_ranks_are_named_in_ranges():
    assert ranks.names(process(r) for r in (7, 0, 1, 2, 3)) == "ranks 0-3, 7"
    assert ranks.names(process(r) for r in range(0, 40, 2)).endswith("12, 14 and 12 more")
