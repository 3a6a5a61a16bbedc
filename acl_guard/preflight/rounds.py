"""Runs every check, and again until all pass or the time is up."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from acl_guard.errors import InputError, InputTypeError
from acl_guard.preflight.environment import parse_chips
from acl_guard.preflight.results import Check, Report
from acl_guard.preflight.resume import Resume
from acl_guard.preflight.storage import Storage
from acl_guard.units import parse_size

_PAUSE = 0.25
_NOTHING_TO_CHECK = Check(
    "preflight",
    "unknown",
    "nothing was checked: no rank table, reset.json or other input for this job was found",
    "Name one, with --device, --rank-table, --cluster, --reset-config or --checkpoint-dir",
)

_File = str | os.PathLike[str]


def check(
    *,
    rank_table: _File | None = None,
    hccn_conf: _File | None = None,
    cluster: _File | Iterable[_File] = (),
    reset_config: _File | None = None,
    node: str = "",
    job: str = "",
    chips: int | str | Iterable[int] = (),
    checkpoint_dir: _File | None = None,
    checkpoint_size: int | str = 0,
    checkpoint_time: float = 900,
    wait: float = 0,
    on_wait: Callable[[Report], object] | None = None,
) -> Report:
    """Run the checks that are named, and those whose standard file or variable is present.

    The arguments are the options of `acl-guard preflight`. Sizes may be text such as "2GiB".
    All checks are repeated for up to `wait` seconds, and `on_wait` is given each report that
    leads to another round. An input that cannot be read gives the verdict `unknown`.

    Raises:
        InputError: An argument cannot be used.
    """
    size = _size("checkpoint_size", checkpoint_size)
    if size and checkpoint_dir is None:
        raise InputError("A checkpoint size needs a folder to check. Add --checkpoint-dir.")
    storage = None
    if checkpoint_dir is not None:
        storage = Storage(_path(checkpoint_dir), size, _seconds("checkpoint_time", checkpoint_time))
    resume = Resume(
        table=None if rank_table is None else _path(rank_table),
        dumps=[*map(_path, [cluster] if isinstance(cluster, str | os.PathLike) else cluster)],
        reset_config=None if reset_config is None else _path(reset_config),
        hccn_conf=None if hccn_conf is None else _path(hccn_conf),
        node=node.strip(),
        job=job.strip(),
        chips=_ids(chips),
        devices=(),
    )
    started = time.monotonic()
    deadline = started + _seconds("wait", wait)
    while True:
        checks = resume.checks() + ([storage.check()] if storage else [])
        now = time.monotonic()
        report = Report(tuple(checks or [_NOTHING_TO_CHECK]), now - started)
        if report or now >= deadline:
            return report
        if on_wait:
            on_wait(report)
        time.sleep(min(_PAUSE, deadline - now))


def _path(file: _File) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise InputTypeError(f"{file!r} is not a path.")
    if not os.fspath(file):
        raise InputError("A path is empty. If it came from a variable, that is not set.")
    return Path(file)


def _ids(value: int | str | Iterable[int]) -> list[int]:
    if isinstance(value, str):
        return parse_chips(value)
    return parse_chips(",".join(map(str, value)) if isinstance(value, Iterable) else str(value))


def _size(name: str, value: int | str) -> int:
    return parse_size(value) if isinstance(value, str) else _count(name, value)


def _count(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 0:
        raise InputError(f"{name} is {value!r}, but must be a whole number, 0 or more.")
    return value


def _seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise InputError(f"{name} is {value!r}, but must be a number of seconds, 0 or more.")
    return value
