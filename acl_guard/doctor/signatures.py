"""Signatures: which words in a log mean what. The built-in ones are in signatures.toml."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from acl_guard.doctor.model import CAUSES, Certainty
from acl_guard.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Role = Literal["cause", "fallout", "error", "timeout", "symptom", "hint", "support", "recovery"]
Pattern = tuple[str, ...]
"""Terms that must all be on one line, the rarest first."""

_TEXTS = {"cause", "role", "certainty", "summary", "advice"}
_LISTS = {"match", "unless", "needs", "overrides"}
_CHOICES = {"cause": CAUSES, "role": get_args(Role), "certainty": get_args(Certainty)}


@dataclass(frozen=True, eq=False)
class Signature:
    """One kind of log line. signatures.toml explains the fields."""

    name: str
    summary: str = ""
    advice: str = ""
    cause: str = "other"
    role: Role = "cause"
    certainty: Certainty = "known"
    match: tuple[Pattern, ...] = ()
    unless: tuple[Pattern, ...] = ()
    needs: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    any_level: bool = False


class Signatures:
    """The signatures of users' `files`, then the built-in ones. The first match wins."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._by_name: dict[str, Signature] = {}
        for path in [*files, Path(__file__).with_name("signatures.toml")]:
            for signature in _load(path):
                self._by_name.setdefault(signature.name, signature)
        for signature in self._by_name.values():
            for name in {*signature.needs, *signature.overrides} - self._by_name.keys():
                raise InputError(f"signature {signature.name!r} names {name!r}, which is not one.")
        self.matching = functools.lru_cache(4096)(self._matching)

    def __getitem__(self, name: str) -> Signature:
        return self._by_name[name]

    def anchors(self) -> dict[str, set[str]]:
        """The first term of every pattern, with the terms that matter on a line that has it."""
        anchors: dict[str, set[str]] = {}
        for signature in self._by_name.values():
            for first, *rest in signature.match:
                anchors.setdefault(first, set()).update(rest, *signature.unless)
        return anchors

    def _matching(self, terms: frozenset[str], is_error: bool) -> tuple[Signature, ...]:
        """What a line with these terms means: one signature, and those that only support others."""
        found = [
            signature
            for signature in self._by_name.values()
            if (is_error or signature.any_level)
            and any(map(terms.issuperset, signature.match))
            and not any(map(terms.issuperset, signature.unless))
        ]
        meanings = [signature for signature in found if signature.role != "support"]
        return (*meanings[:1], *(signature for signature in found if signature.role == "support"))


def _load(path: Path) -> list[Signature]:
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    signatures = []
    for name, table in tables.items():
        if problem := _problem(table):
            raise InputError(f"{path}: signature {name!r} {problem}.")
        fields: dict[str, Any] = {k: tuple(v) if k in _LISTS else v for k, v in table.items()}
        for key in ("match", "unless"):
            fields[key] = tuple(tuple(_terms(pattern)) for pattern in table.get(key, ()))
        signatures.append(Signature(name, **fields))
    return signatures


def _terms(pattern: str) -> list[str]:
    return [term.encode().lower().decode() for term in pattern.split(" + ")]


def _problem(table: Any) -> str:
    if not isinstance(table, dict):
        return "must be a table, as in [my-signature]"
    for key, value in table.items():
        if key not in {*_TEXTS, *_LISTS, "any_level"}:
            return f"has an unknown key {key!r}"
        if key in _TEXTS and not isinstance(value, str):
            return f"needs a string for {key}"
        if key in _LISTS and not (isinstance(value, list) and all(map(_is_pattern, value))):
            return f"needs a list of strings, none empty, for {key}"
        if key == "any_level" and not isinstance(value, bool):
            return "needs true or false for any_level"
        if key in _CHOICES and value not in _CHOICES[key]:
            return f"has {key} = {value!r}. Use one of: {', '.join(_CHOICES[key])}"
    if "match" not in table:
        return "needs a match list"
    if "summary" not in table and table.get("role") not in ("support", "recovery"):
        return "needs a summary"
    return ""


def _is_pattern(value: object) -> bool:
    return isinstance(value, str) and all(term.strip() for term in _terms(value))
