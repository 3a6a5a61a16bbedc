"""Bounds on the most that a test holds at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import pytest

from acl_guard.arguments import whole_number
from acl_guard.errors import InputError
from acl_guard.guards import _reaper
from acl_guard.ledger import own
from acl_guard.runtime import ledger
from acl_guard.runtime.tables import KIND_ROWS
from acl_guard.units import format_size, parse_size


def _keyword(kind: str) -> str:
    """The kind in the plural, if it has one."""
    if kind.rpartition("_")[2] in ("memory", "owned"):
        return kind
    return f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"


_Meter = tuple[str, str]
"""A keyword, and who counts it."""
_KINDS = {_keyword(kind.name): kind for kind in KIND_ROWS[1:]}


class Limits:
    """Follows a test's peaks, over and above what was held when it began."""

    def __init__(self, marks: Sequence[pytest.Mark]) -> None:
        """`marks` are the test's `acl_limit` markers, closest first."""
        self._bounds: dict[str, int] = {}
        for mark in reversed(marks):
            if mark.args or not mark.kwargs:
                raise InputError("it takes keywords, such as device_memory='2 GiB' or streams=4.")
            self._bounds |= {name: _read_bound(name, value) for name, value in mark.kwargs.items()}
        self._held: Counter[_Meter] = Counter()
        self._others: dict[_Meter, int] = {}
        self._peaks: Counter[str] = Counter()

    def resume(self) -> None:
        """Start to follow. What has come or gone since `suspend` is not the test's."""
        _reaper.drain()
        if "device_memory" in self._bounds:  # A cache that earlier tests filled must not serve it.
            for framework, device in own.running_frameworks():
                framework.reset_peak(device)
        ledger.reset_peaks()
        self._others = {meter: now - self._held[meter] for meter, now, _ in self._read_meters()}

    def suspend(self) -> None:
        """Stop following."""
        for meter, now, peak in self._read_meters():
            name, others = meter[0], self._others[meter]
            self._held[meter] = now - others
            self._peaks[name] = max(self._peaks[name], peak - others)

    def excesses(self) -> list[str]:
        """A phrase for each bound that was passed."""
        return [
            f"{name} peaked at {_amount(name, self._peaks[name])}, "
            f"over the limit of {_amount(name, bound)}"
            for name, bound in self._bounds.items()
            if self._peaks[name] > bound
        ]

    def _read_meters(self) -> Iterator[tuple[_Meter, int, int]]:
        """The process's use now and at its peak: of memory in bytes, and of the rest in handles."""
        for name in self._bounds:
            usage = own.header().usage[_KINDS[name].number]
            if _KINDS[name].in_bytes:
                yield (name, "ledger"), usage.bytes, usage.peak_bytes
            else:
                yield (name, "ledger"), usage.count, usage.peak_count
        if "device_memory" in self._bounds:  # Tensors may fit in segments that are cached already.
            running = own.running_frameworks()
            now = sum(framework.memory(device).allocated for framework, device in running)
            peak = sum(framework.peak_allocated(device) for framework, device in running)
            yield ("device_memory", "frameworks"), now, peak


def _read_bound(name: str, value: object) -> int:
    if name not in _KINDS:
        raise InputError(f"it cannot bound {name!r}. The keywords are {', '.join(_KINDS)}.")
    if isinstance(value, str) and _KINDS[name].in_bytes:
        return parse_size(value)
    return whole_number(value, f"{name}=")


def _amount(name: str, amount: int) -> str:
    if not _KINDS[name].in_bytes:
        return f"{amount:,}"
    return f"{format_size(amount)} ({amount:,} B)" if amount >= 1024 else f"{amount:,} B"
