"""One figure of every site over time, kept as its changes. Most sites seldom change."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
_Piece = tuple[NDArray[np.int32], NDArray[np.int32], Integers]
"""For each of some changes: its site, its sample and its size."""

MOST_CHANGES = 2**25
_BLOCK_SAMPLES, _BLOCK_ENTRIES = 32, 2**16


class Table:
    """Gives a site's series, or the sum of several, at a cost that follows their changes."""

    def __init__(self, pieces: Sequence[_Piece], sites: int, samples: int) -> None:
        site, sample, change = (np.concatenate(column) for column in zip(*pieces, strict=True))
        order = np.argsort(site, kind="stable")
        self._samples, self._sample, self._change = samples, sample[order], change[order]
        self._starts = np.searchsorted(site[order], np.arange(sites + 1))

    def sums(self, parts: Sequence[Sequence[int]]) -> Integers:
        """For each list of sites, a row with their sum at each sample."""
        sites = np.fromiter(itertools.chain.from_iterable(parts), np.int64)
        starts, sizes = self._starts[sites], self._starts[sites + 1] - self._starts[sites]
        entries = np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)
        rows = np.repeat(np.repeat(np.arange(len(parts)), list(map(len, parts))), sizes)
        changes = np.zeros(len(parts) * self._samples, np.int64)
        np.add.at(changes, rows * self._samples + self._sample[entries], self._change[entries])
        return changes.reshape(len(parts), self._samples).cumsum(axis=1)

    def at(self, sample: int) -> Integers:
        """Every site's figure at one sample."""
        return self._by_site(self._change * (self._sample <= sample))

    def rises(self, after: int = 0) -> Integers:
        """For each site, at how many samples it rose, after the one given."""
        return self._by_site((self._change > 0) & (self._sample > after))

    def moves(self) -> Integers:
        """For each sample, the sum of all sites' changes, up or down."""
        return np.bincount(self._sample, abs(self._change), self._samples).astype(np.int64)

    def _by_site(self, values: NDArray[np.generic]) -> Integers:
        return np.diff(np.concatenate([[0], values.cumsum()])[self._starts])


def tables(samples: Iterable[Integers], figures: int, sites: int) -> list[Table]:
    """A table for each figure. A sample is a row of site numbers, and a row for each figure."""
    pieces: list[list[_Piece]] = [[] for _ in range(figures)]
    previous, count, changes = np.zeros((1 + figures, 0), np.int64), 0, 0
    for block in _blocks(samples):
        entries = np.concatenate([previous, *block], axis=1)
        numbers, rows = np.unique(entries[0], return_inverse=True)
        if len(numbers) and not 0 <= numbers[0] <= numbers[-1] < sites:
            raise ValueError("a sample names a site that is not there")
        columns = np.repeat(np.arange(len(block) + 1), [s.shape[1] for s in (previous, *block)])
        for piece, values in zip(pieces, entries[1:], strict=True):
            levels = np.zeros((len(numbers), len(block) + 1), np.int64)
            levels[rows, columns] = values
            row, column = (steps := np.diff(levels)).nonzero()
            sample = (count + column).astype(np.int32)
            piece.append((numbers[row].astype(np.int32), sample, steps[row, column]))
            changes += len(row)
        if changes > MOST_CHANGES:
            raise MemoryError
        previous, count = block[-1], count + len(block)
    return [Table(pieces.pop(0), sites, count) for _ in range(figures)]


def _blocks(samples: Iterable[Integers]) -> Iterator[list[Integers]]:
    """Runs of samples that are few and small enough to lay out in full."""
    block: list[Integers] = []
    entries = 0
    for sample in samples:
        block.append(sample)
        entries += sample.shape[1]
        if len(block) == _BLOCK_SAMPLES or entries > _BLOCK_ENTRIES:
            yield block
            block, entries = [], 0
    if block:
        yield block
