"""Seeded synthetic runs. Heights are in standard deviations of the noise."""

import numpy as np


def _white(rng, n):
    return rng.normal(size=n)


def _correlated(rng, n):
    keep, noise = rng.uniform(0.3, 0.8), rng.normal(size=n)
    return np.convolve(noise, keep ** np.arange(40))[:n] * np.sqrt(1 - keep**2)


NOISES = {
    "none": lambda rng, n: np.zeros(n),
    "white": _white,
    "correlated": _correlated,
    "heavy tails": lambda rng, n: rng.standard_t(3, n) / 1.7,
    "batches": lambda rng, n: rng.integers(0, 4, n) * 0.9,
    "spikes": lambda rng, n: _white(rng, n) + (rng.random(n) < 0.03) * rng.uniform(5, 30, n),
}


def _height(rng, low=8, high=500):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _warm_up(rng, x):
    end = rng.uniform(0.02, 0.2)
    return _height(rng) * rng.choice([np.minimum(x / end, 1), 1 - np.exp(-4 * x / end)])


def _cache(rng, x):
    fading = 1 - np.exp(-x / rng.uniform(0.04, 0.25))
    return _height(rng) * rng.choice([fading, np.minimum(x / rng.uniform(0.2, 0.7), 1)])


def _cache_of_entries(rng, x):
    arrivals = rng.exponential(rng.uniform(0.03, 0.15), rng.integers(15, 200))
    return _height(rng, 1, 20) * (x[:, None] > arrivals).sum(axis=1)


def _teeth(rng, x, fewest=2.5):
    count = _height(rng, fewest, max(len(x) / 5, fewest + 1))
    return (x * count + rng.random()) % 1


def _jump(rng, x):
    return _height(rng, 3) * (x > rng.uniform(0.1, 0.97))


def _leak(rng, x, onset=0.0):
    return _height(rng, 15) * np.maximum(x - onset, 0) / (1 - onset)


def _steps(rng, x):
    count = rng.integers(5, 16)
    regular = (np.arange(count) + rng.random()) / count
    times = rng.choice([regular, np.sort(rng.random(count))])
    return _height(rng, 4, 100) * (x[:, None] > times).sum(axis=1)


STEADY = {
    "flat": lambda rng, x: 0 * x,
    "warm-up": _warm_up,
    "cache": _cache,
    "cache of entries": _cache_of_entries,
    "sawtooth": lambda rng, x: _height(rng, 3) * _teeth(rng, x),
    "jump": _jump,
    "warm-up and jump": lambda rng, x: _warm_up(rng, x) + _jump(rng, x),
    "warm-up and sawtooth": lambda rng, x: _warm_up(rng, x) + _height(rng, 3) * _teeth(rng, x),
}
LEAKING = {
    "leak": _leak,
    "slow leak": lambda rng, x: rng.uniform(2, 4) * max(1, np.sqrt(500 / len(x))) * x,
    "late leak": lambda rng, x: _leak(rng, x, rng.uniform(0.3, 0.8)),
    "rare steps": _steps,
    "warm-up and leak": lambda rng, x: _warm_up(rng, x) + _leak(rng, x, rng.choice([0, 0.5])),
    "jump and leak": lambda rng, x: _jump(rng, x) + _leak(rng, x),
    "sawtooth and leak": lambda rng, x: _height(rng) * (_teeth(rng, x, 6) + rng.uniform(2, 5) * x),
}


def run(shape, noise, samples, seed):
    """One series of byte counts, in which a standard deviation of the noise is 1 MiB."""
    rng = np.random.default_rng(seed)
    signal = (STEADY | LEAKING)[shape](rng, np.linspace(0, 1, samples))
    return np.round((1000 + signal + NOISES[noise](rng, samples)) * 2**20)
