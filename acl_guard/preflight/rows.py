"""Validates the lists of a rank table a column at a time, which keeps large tables quick."""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from acl_guard.preflight.documents import show

_BATCH = 128
_TYPE_NAMES = {str: "a string", int: "an integer", list: "a list"}

_Value = TypeVar("_Value")
_Key = TypeVar("_Key", bound=Hashable)


class InvalidTableError(Exception):
    """A rank table breaks a rule of its schema."""


class Rows:
    """All the objects at one level of a document, such as every device of every server."""

    def __init__(
        self,
        records: list[Any],
        parent: "Rows | None" = None,
        key: str = "",
        sizes: Sequence[int] = (),
    ) -> None:
        self.records = records
        self.sizes = sizes
        """How many of the records each row of the parent has."""
        self._parent = parent
        self._key = key
        self._skipped = 0

    def __len__(self) -> int:
        return len(self.records)

    def batches(self) -> Iterator["Rows"]:
        """The rows, so few at a time that all their columns stay in the processor's cache."""
        for start in range(0, len(self), _BATCH):
            batch = Rows(self.records[start : start + _BATCH], self._parent, self._key, self.sizes)
            batch._skipped = start
            yield batch

    def children(self, key: str, least: int = 1, most: int | None = None) -> "Rows":
        """The objects in every row's list `key`."""
        lists = self.column(key, list)
        sizes = list(map(len, lists))
        for size in set(sizes):
            if size < least or (most is not None and size > most):
                rule = f"has {size} entries, and the limit is {most}" if size else "is empty"
                raise InvalidTableError(f"{self.path(sizes.index(size), key)} {rule}")
        rows = Rows(list(itertools.chain.from_iterable(lists)), self, key, sizes)
        if set(map(type, rows.records)) - {dict}:
            index = next(i for i, record in enumerate(rows.records) if type(record) is not dict)
            raise InvalidTableError(f"{rows.path(index)} is not an object")
        return rows

    def column(self, key: str, kind: type[_Value], default: Any = None) -> list[_Value]:
        """Every row's `key`, which must be of that type, and present unless it has a default."""
        values = [record.get(key, default) for record in self.records]
        if set(map(type, values)) - {kind}:
            index = next(i for i, value in enumerate(values) if type(value) is not kind)
            if key not in self.records[index]:
                raise InvalidTableError(f"{self.path(index, key)} is missing")
            raise self.error(index, key, f"{_TYPE_NAMES[kind]} in this schema")
        return values

    def checked(
        self,
        key: str,
        kind: type[_Key],
        is_valid: Callable[[_Key], object],
        expected: str,
        default: Any = None,
    ) -> list[_Key]:
        """A column whose values, other than the default, all pass a test."""
        values = self.column(key, kind, default)
        if bad := set(itertools.filterfalse(is_valid, set(values) - {default})):
            raise self.error(_first_of(values, bad), key, expected)
        return values

    def numerals(self, key: str) -> list[int]:
        """A column of numbers that are written as strings."""
        return list(map(int, self.checked(key, str, numeral_in(0, 2**32 - 1), "a number")))

    def inherit(self, values: Iterable[_Value]) -> list[_Value]:
        """Give each row the value of its parent."""
        return list(itertools.chain.from_iterable(map(itertools.repeat, values, self.sizes)))

    def error(self, index: int, key: str, expected: str) -> InvalidTableError:
        """Say that one row's value is not what was expected."""
        found = show(self.records[index].get(key))
        return InvalidTableError(f"{self.path(index, key)} is {found}, but must be {expected}")

    def path(self, index: int, key: str = "") -> str:
        """Where a row or its `key` is, as in `server_list[2].device[0].rank_id`."""
        if self._parent is None:
            return key
        index += self._skipped
        starts = [0, *itertools.accumulate(self.sizes)]
        owner = bisect.bisect_right(starts, index) - 1
        place = f"{self._parent.path(owner, self._key)}[{index - starts[owner]}]"
        return f"{place}.{key}" if key else place

    def require_unique(self, key: str, values: Sequence[Hashable], scope: str = "") -> None:
        """No two rows may have the same value. None stands for a row that has none."""
        if repeats := set(repeated(values)) - {None}:
            first = _first_of(values, repeats)
            second = values.index(values[first], first + 1)
            found = show(self.records[first].get(key))
            raise InvalidTableError(
                f"{key} {found} is used twice{scope}, at {self.path(first)} and {self.path(second)}"
            )


def numeral_in(least: int, most: int) -> Callable[[str], bool]:
    """A test for a string that holds a number in that range."""
    return lambda s: s.isascii() and s.isdigit() and len(s) <= 10 and least <= int(s) <= most


def repeated(values: Sequence[_Key]) -> list[_Key]:
    """The values that occur more than once."""
    if len(set(values)) == len(values):
        return []
    return [value for value, count in Counter(values).items() if count > 1]


def _first_of(values: Iterable[_Value], wanted: Container[_Value]) -> int:
    """The index of the first value that is wanted."""
    return next(index for index, value in enumerate(values) if value in wanted)
