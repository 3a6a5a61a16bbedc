from dataclasses import replace

import numpy as np
import pytest
from soak_data import GIB, MIB, START, process, record, site, snapshot

from acl_guard.analysis import growth, leaks, ranks
from acl_guard.ledger import recording
from acl_guard.ledger.model import DeviceState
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


def test_growth_spread_over_many_sites_is_noted(study):
    verdict = verdict_of(study({site(k): 64 * MIB * (5 * k <= N) for k in range(20)}))
    assert not verdict.growth
    assert any("from all sites together grows by" in note for note in verdict.notes)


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
    assert any("resident memory on the host grows by 600.0 MiB" in n for n in verdict.notes)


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
