"""Rules that excuse known leaks and findings."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from acl_guard import frameworks
from acl_guard.errors import InputError
from acl_guard.ledger.findings import CODES
from acl_guard.ledger.model import Finding, Frame, Group
from acl_guard.runtime.tables import KINDS

_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Suppression:
    """Matches when every pattern that it has does. Patterns are shell-style."""

    kind: str = ""
    """A kind of handle, or a finding's code."""
    file: str = ""
    """Of any frame. It may leave out leading folders."""
    function: str = ""
    """Of any frame, or the ACL function that acquired the handle."""
    library: str = ""
    reason: str = ""

    def matches(self, item: Group | Finding) -> bool:
        """Whether the rule excuses a group of leaks or a finding."""
        if isinstance(item, Group):
            kinds, frames = [item.kind], [*item.stack, Frame("", 0, item.site.function)]
        else:  # A rule for a kind of handle is about leaks: misuse is excused only by its code.
            kinds, frames = [item.code] if self.kind else [], list(item.sites.get("misused", ()))
        return (
            any(fnmatchcase(kind, self.kind or "*") for kind in kinds)
            and _any_path(self.file, (frame.file for frame in frames))
            and _any_path(self.library, (name for f in frames for name in _versions(f.library)))
            and (not self.function or any(_is_function(self.function, f.function) for f in frames))
        )


def load(path: str | os.PathLike[str]) -> list[Suppression]:
    """Read `[[tool.acl_guard.suppress]]` tables, or `[[suppress]]` ones, from a TOML file."""
    document = _read_toml(Path(path))
    tables = _project_tables(document, path) or document.get("suppress")
    if tables is None and document and Path(path).name != "pyproject.toml":
        raise InputError(f"{path} has no [[suppress]] table.")
    return _parse(tables or [], path)


def discover(start: Path | None = None) -> list[Suppression]:
    """Those in the nearest pyproject.toml, from `start` or the current folder upwards."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        path = folder / "pyproject.toml"
        if path.is_file():
            # A project that has no word for us is not refused for a fault in its file.
            if b"acl_guard" not in path.read_bytes().replace(b"-", b"_"):
                return []
            return _parse(_project_tables(_read_toml(path), path) or [], path)
    return []


def _versions(library: str) -> tuple[str, str]:
    """A library's real name has a version that people leave out, as in libfoo.so.1.2."""
    return library, re.sub(r"(?<=\.so)(\.\d+)+$", "", library)


def _is_function(pattern: str, name: str) -> bool:
    """A C++ name has parameters that people leave out."""
    return fnmatchcase(name, pattern) or fnmatchcase(name.partition("(")[0], pattern)


def _any_path(pattern: str, paths: Iterable[str]) -> bool:
    pattern = pattern.removeprefix("./") + ("*" if pattern.endswith("/") else "")
    return not pattern or any(
        path and (fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")) for path in paths
    )


def _read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError("it is larger than 1 MiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read suppressions from {path}, as UTF-8 TOML: {error}") from None


def _project_tables(document: dict[str, Any], path: object) -> Any:
    tool = document.get("tool")
    ours = tool.get("acl_guard", tool.get("acl-guard")) if isinstance(tool, dict) else None
    if not isinstance(ours, dict):
        return None
    for key in ours.keys() - {"suppress"}:
        raise InputError(f"[tool.acl_guard] in {path} has the unknown key {key!r}. Use 'suppress'.")
    return ours.get("suppress")


def _parse(tables: Any, path: object) -> list[Suppression]:
    keys = [field.name for field in fields(Suppression)]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In {path}, write each suppression as a table under [[...suppress]].")
    for number, table in enumerate(tables, 1):
        if problem := _problem(table, keys):
            raise InputError(f"Suppression {number} in {path} {problem}.")
    return [Suppression(**table) for table in tables]


def _problem(table: dict[str, Any], keys: Sequence[str]) -> str:
    for key, value in table.items():
        if key not in keys:
            return f"has the unknown key {key!r}. The keys are {', '.join(keys)}"
        if not isinstance(value, str):
            return f"needs a string for {key}"
    if not any(value for key, value in table.items() if key != "reason"):
        return "would excuse everything. Give it a kind, file, function or library"
    kind = table.get("kind", "")
    known = [*KINDS, *frameworks.BY_TENSOR_KIND, *CODES]
    if kind and not any(fnmatchcase(name, kind) for name in known):
        return f"names the unknown kind {kind!r}. The kinds are {', '.join(known)}"
    return ""
