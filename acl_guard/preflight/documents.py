"""Turns files into JSON and YAML documents, within fixed limits."""

import json
import os
import re
import reprlib
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from acl_guard.errors import InputError
from acl_guard.units import format_size

MAX_BYTES = 256 << 20
MAX_JSON_VALUES = 8_000_000
MAX_YAML_VALUES = 1_000_000
MAX_YAML_DEPTH = 100

_SPACE = re.compile(r"\s*")
# What may be left at the point of failure when JSON was merely cut short.
_CUT_TOKEN = re.compile(
    r"\s*(t|tr|tru|f|fa|fal|fals|n|nu|nul|-|\.|[eE][-+]?|\\?u[\\u\w]{0,10})?\s*"
)

_Value = TypeVar("_Value")


class MalformedError(InputError):
    """The text is not JSON."""


class UnfinishedError(MalformedError):
    """The text is only the start of a JSON document."""


class Files:
    """Reads a file afresh each time, but a pipe or stdin (`-`) only once."""

    def __init__(self) -> None:
        self._drained: dict[Path, bytes] = {}

    def read(self, path: Path) -> bytes:
        """The whole content, or `InputError` if that is over `MAX_BYTES`."""
        data = self._drained.get(path)
        if data is None:
            is_stdin = str(path) == "-"
            with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as file:
                status = os.fstat(file.fileno())
                _limit_size(status.st_size)
                data = file.read(MAX_BYTES + 1)
            if is_stdin or not stat.S_ISREG(status.st_mode):
                self._drained[path] = data
        _limit_size(len(data))
        return data


def name_of(path: Path) -> str:
    """What to call a file in a message."""
    return "stdin" if str(path) == "-" else str(path)


def decode(data: bytes) -> str:
    """The text of a file. A byte that does not decode can only garble a name, so it is replaced."""
    return data.decode(json.detect_encoding(data), "replace")


def parse_json(text: str) -> Any:
    """Read exactly one JSON document."""
    first, *others = parse_json_stream(text)
    if others:
        raise MalformedError("it holds more than one JSON document")
    return first


def parse_json_stream(text: str) -> list[Any]:
    """Read one JSON document, or several that commands printed one after another."""
    # A reader on NFS can see zeros where the writer's data has yet to arrive.
    text = text.rstrip("\0")
    if text.count(",") > MAX_JSON_VALUES:
        raise InputError(f"it is too large: the limit is {MAX_JSON_VALUES:,} JSON values")
    decoder = json.JSONDecoder()
    documents: list[Any] = []
    position = _skip_space(text, 0)
    try:
        while position < len(text) or not documents:
            document, end = decoder.raw_decode(text, position)
            documents.append(document)
            position = _skip_space(text, end)
    except json.JSONDecodeError as error:
        raise _explain(error) from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError:
        raise InputError("it holds a number of thousands of digits") from None
    return documents


def parse_yaml_stream(text: str) -> list[Any]:
    """Read YAML documents, also where commands printed them with no `---` between."""
    import yaml

    loader_class = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _limit_yaml(yaml.parse(text, loader_class))
        loader = loader_class("")
        return [
            loader.construct_document(type(root)(root.tag, content))
            for root in yaml.compose_all(text, loader_class)
            if isinstance(root, yaml.CollectionNode)
            for content in (
                _split_at_repeated_key(root.value)
                if isinstance(root, yaml.MappingNode)
                else [root.value]
            )
        ]
    except InputError:
        raise
    # PyYAML lets the errors of `int`, `datetime` and its own look-ups through.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        mark = getattr(error, "problem_mark", None)
        if mark and (line := text.split("\n", mark.line + 1)[mark.line :]):
            problem += f" at line {mark.line + 1}, {show(line[0])}"
        start = show(text.lstrip()[:70].partition("\n")[0])
        raise InputError(f"it starts with {start}, and is not JSON or YAML: {problem}") from None


def field(record: Any, key: str, kind: type[_Value]) -> _Value:
    """`record[key]`, which must be of that type. Missing or null gives the type's empty value."""
    if not isinstance(record, dict):
        raise InputError(f"expected an object with {key}, and found {show(record)}")
    value = record.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise InputError(f"{key} is {show(value)}, which is not of type {kind.__name__}")
    return value


def show(value: Any) -> str:
    """A value from a file, short enough for a message."""
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxstring = 1, 70
    return shortener.repr(value)


def _limit_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it is too large: the limit is {format_size(MAX_BYTES)}")


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _explain(error: json.JSONDecodeError) -> MalformedError:
    if not error.doc.strip():
        return UnfinishedError("it is empty")
    rest = error.doc[error.pos :].strip()
    if error.msg.startswith("Unterminated string") or _CUT_TOKEN.fullmatch(rest):
        return UnfinishedError(f"its JSON stops short, after {len(error.doc):,} characters")
    return MalformedError(
        f"it is not valid JSON at line {error.lineno}, column {error.colno}, "
        f"near {show(rest[:20])} ({error.msg})"
    )


def _limit_yaml(events: Iterator[Any]) -> None:
    """Stop early, since libyaml overflows the C stack on deep nesting."""
    import yaml

    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    count = 0
    for event in events:
        # An alias costs its readers as much as what it stands for.
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, count))
            sizes[event.anchor] = MAX_YAML_VALUES  # Until it ends, an alias of it has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            sizes[anchor] = count - start
        if len(enclosing) > MAX_YAML_DEPTH:
            raise InputError(f"it is nested too deeply: the limit is {MAX_YAML_DEPTH} levels")
        if count > MAX_YAML_VALUES:
            raise InputError(f"it is too large: the limit is {MAX_YAML_VALUES:,} YAML values")


def _split_at_repeated_key(pairs: list[tuple[Any, Any]]) -> list[list[tuple[Any, Any]]]:
    """Otherwise the last of two joined objects would silently replace the first."""
    documents: list[list[tuple[Any, Any]]] = [[]]
    seen: set[str] = set()
    for key, value in pairs:
        name = key.value if isinstance(key.value, str) else ""
        if name in seen:
            documents.append([])
            seen.clear()
        seen.add(name)
        documents[-1].append((key, value))
    return documents
