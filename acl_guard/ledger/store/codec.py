"""Turns the model's records into JSON values and back, by field name.

A reader skips fields that it does not know and gives missing ones their defaults. So the model may
gain a field that has a default, and the stored format stays the same.
"""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal

from acl_guard.ledger.model import Frame, Site

SHARED = (Frame, Site)
"""Records that recur. Each is stored once, and others refer to it by number."""

Tables = dict[type, list[Any]]


class Encoder:
    """Encodes values, and numbers the shared records in them. `fresh` lists those to be stored."""

    def __init__(self, known: Tables) -> None:
        self.numbers = {cls: {item: n for n, item in enumerate(known[cls])} for cls in SHARED}
        self.sizes = {cls: len(known[cls]) for cls in SHARED}
        self.fresh: list[tuple[type, int, dict[str, Any]]] = []

    def encode(self, value: Any) -> Any:
        """The JSON value that stands for `value`."""
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) in SHARED:
            return self.number(value)
        if isinstance(value, dict):
            return {key: self.encode(item) for key, item in value.items()}
        if type(value) in (tuple, list):
            return [self.encode(item) for item in value]
        return self._fields(value)

    def number(self, record: Frame | Site) -> int:
        """The number of a shared record."""
        cls = type(record)
        number = self.numbers[cls].get(record)
        if number is None:
            number = self.numbers[cls][record] = self.sizes[cls]
            self.sizes[cls] += 1
            self.fresh.append((cls, number, self._fields(record)))
        return number

    def _fields(self, record: Any) -> dict[str, Any]:
        cls: type = type(record)
        return {name: self.encode(getattr(record, name)) for name in _hints(cls)}


def decode_tables(rows: dict[type, Iterable[Any]]) -> Tables:
    """Rebuild the shared records from their JSON objects, which are in order of number."""
    tables: Tables = {}
    for cls in SHARED:
        tables[cls] = [decode(cls, row, tables) for row in rows[cls]]
    return tables


def decode(cls: type, fields: dict[str, Any], tables: Tables) -> Any:
    """Rebuild a record. A value of the wrong type raises TypeError or the like."""
    readers = _readers(cls)
    return cls(**{k: readers[k](value, tables) for k, value in fields.items() if k in readers})


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


@functools.cache
def _readers(cls: type) -> dict[str, Callable[[Any, Tables], Any]]:
    return {name: _reader(hint) for name, hint in _hints(cls).items()}


def _reader(hint: Any) -> Callable[[Any, Tables], Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in SHARED:
        return lambda value, tables: tables[hint][value]
    if hint in (str, int, float, bool):
        return functools.partial(_scalar, (int, float) if hint is float else hint)
    if origin is Literal:
        return _reader(type(arguments[0]))
    if origin is None:
        return functools.partial(decode, hint)
    inner = _reader(arguments[-1 if origin is dict else 0])
    if origin in (types.UnionType, typing.Union):
        return lambda value, tables: None if value is None else inner(value, tables)
    if origin is dict:
        return lambda value, tables: {key: inner(item, tables) for key, item in value.items()}
    return lambda value, tables: origin([inner(item, tables) for item in value])


def _scalar(expected: Any, value: Any, _: Tables) -> Any:
    if not isinstance(value, expected):
        raise TypeError(f"a field holds a {type(value).__name__}")
    return value
