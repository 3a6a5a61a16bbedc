import itertools
import os

import numpy as np
import pytest
import soak_shapes as shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import find_trends

SEED = int(os.environ.get("GROWTH_SEED", "0"))
FEWEST_SAMPLES = 12


def find(values, time=None):
    values = np.asarray(values, float)
    time = np.arange(len(values), dtype=float) if time is None else np.asarray(time, float)
    return find_trends(time, values[None]).get(0)


def share_that_grows(names, counts):
    cases = itertools.product(names, shapes.NOISES, (40, 150, 700, 3000), range(3))
    runs = (shapes.run(*case[:3], seed=[SEED, n]) for n, case in enumerate(cases))
    return np.mean([counts(find(run)) for run in runs])


def test_at_least_95_in_100_leaks_are_found():
    assert share_that_grows(shapes.LEAKING, lambda found: bool(found and found.sure)) >= 0.95


def test_at_most_1_in_100_steady_runs_raises_an_alarm():
    assert share_that_grows(shapes.STEADY, lambda found: found is not None) <= 0.01


def test_thousands_of_noisy_sites_raise_no_alarm():
    rng = np.random.default_rng(SEED)
    for samples in (20, 500):
        noise = [rng.normal(size=(2000, samples)), rng.integers(0, 2, (2000, samples))]
        assert find_trends(np.arange(samples, dtype=float), np.concatenate(noise)) == {}


@pytest.mark.parametrize("samples", [12, 25, 97, 2000])
def test_a_clean_leak_has_its_exact_onset_and_rate(samples):
    onset = samples // 2 - 1
    found = find(7 * np.maximum(np.arange(samples) - onset, 0) + 10**12)
    assert found.onset == onset
    assert found.rate == pytest.approx(7, rel=0.01)


def test_a_leak_from_day_three_of_a_thinned_noisy_run():
    rng = np.random.default_rng(SEED)
    days = np.concatenate([np.sort(rng.uniform(0, 6.5, 2500)), np.linspace(6.5, 7, 1000)])
    found = find(5 * np.maximum(days - 2, 0) + rng.normal(size=len(days)), days)
    assert days[found.onset] == pytest.approx(2, abs=0.4)
    assert found.rate == pytest.approx(5, rel=0.1)


def thinned_month(rng):
    """The minutes that a recording keeps of 30 days."""
    old = np.arange(0, 42_176, 32)
    return np.concatenate([old + rng.integers(0, 32, len(old)), np.arange(42_176, 43_200)])


def test_thinning_raises_no_alarm():
    rng = np.random.default_rng(SEED)
    kept = thinned_month(rng)
    rows = [kept % period for period in rng.uniform(20, 5000, 200)]
    rows += [rng.random(43_200)[kept // hold] for hold in rng.integers(2, 200, 200)]
    rows += [-1e9 * np.exp(-kept / scale) for scale in (3000, 10_000)]
    assert len(find_trends(kept * 60.0, np.array(rows))) <= 1


def test_a_leak_in_the_last_hours_of_a_month():
    rng = np.random.default_rng(SEED)
    kept = thinned_month(rng)
    found = find(np.maximum(kept - 42_900, 0) + 10 * rng.normal(size=len(kept)), kept)
    assert kept[found.onset] == pytest.approx(42_900, abs=40)


@pytest.mark.parametrize(("samples", "last"), [(60, 8), (600, 12), (4000, 50), (4000, 150)])
def test_a_leak_in_the_last_few_samples(samples, last):
    found = find(np.maximum(np.arange(samples) - (samples - last), 0))
    assert (found.onset, found.sure) == (pytest.approx(samples - last, abs=3), True)


@pytest.mark.parametrize("samples", [30, 300])
@pytest.mark.parametrize(("when", "freed"), [(0.3, 5), (0.6, 0.2)])
def test_one_release_does_not_hide_a_leak(samples, when, freed):
    x = np.linspace(0, 1, samples)
    assert find(x - freed * (x > when), x).rate == pytest.approx(1, rel=0.1)


def test_a_leak_that_drops_to_a_slower_pace_is_never_missed():
    for samples, share in itertools.product((20, 30, 45, 200), np.linspace(0.2, 0.6, 9)):
        assert find(np.cumsum(np.where(np.arange(samples) < share * samples, 10, 4)))


@pytest.mark.parametrize("samples", [12, 15, 20])
def test_a_short_run_of_a_cache_is_not_growth(samples):
    x = np.linspace(0, 1, samples)
    assert not any(find(-np.exp(-x / scale)) for scale in (0.1, 0.2, 0.3))


@pytest.mark.parametrize("samples", [30, 60, 300])
def test_a_small_cache_whose_entries_come_ever_more_slowly_is_not_growth(samples):
    x = np.linspace(0, 1, samples)
    cases = itertools.product((0.13, 0.2, 0.26), (13.4, 22.5, 30.6, 88.1))
    assert not any(find(size * -np.expm1(-x / scale) // 1) for scale, size in cases)


@pytest.mark.parametrize("samples", [30, 60, 300])
def test_a_warm_up_in_steps_and_then_a_jump_is_not_growth(samples):
    x = np.linspace(0, 1, samples)
    assert not any(find(np.minimum(x * 20, 5) // 1 + 12 * (x > at)) for at in (0.65, 0.8, 0.93))


def test_a_random_walk_is_seldom_called_growth():
    walks = np.random.default_rng(SEED).normal(size=(300, 100)).cumsum(axis=1)
    assert sum(found.sure for found in find_trends(np.arange(100.0), walks).values()) <= 9


def test_a_jump_does_not_count_towards_the_rate():
    x = np.arange(500)
    assert find(x + 10_000 * (x > 300)).rate == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("period", [2.01, 9.999, 10.002, 33, 140, 450])
def test_a_sawtooth_is_not_growth_wherever_it_stops(period):
    assert not any(find(np.arange(samples) % period) for samples in range(950, 1400, 23))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 1, 60, 10**6]), st.integers(-3, 9) | st.just(2**50)),
        min_size=FEWEST_SAMPLES,
        max_size=120,
    )
)
def test_any_series_gives_a_possible_answer(changes):
    time, values = np.cumsum(changes, axis=0).T
    time[-1] += 1
    if found := find(values, time):
        assert 0 <= found.onset < len(time) - 1
        assert 0 < found.rate < np.inf
