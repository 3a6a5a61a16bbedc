"""Runs every check, and again until all pass or the time is up."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from acl_guard.errors import InputError, InputTypeError
from acl_guard.preflight.device import Needs, check_devices
from acl_guard.preflight.environment import parse_chips
from acl_guard.preflight.results import Check, Report
from acl_guard.preflight.resume import Resume
from acl_guard.preflight.storage import Storage
from acl_guard.units import parse_duration, parse_size

_ROUND_SECONDS = 0.25
_BLOCKED_DEVICE_PAUSE = 1.0
_DEVICE_RETRY_SECONDS = 10.0
_NOTHING_TO_CHECK = Check(
    "preflight",
    "unknown",
    "nothing was checked: no rank table, reset.json or other input for this job was found",
    "Name one, with --device, --rank-table, --cluster, --reset-config or --checkpoint-dir",
)

_File = str | os.PathLike[str]


def check(
    *,
    device: int | str | Iterable[int] | None = None,
    streams: int = 0,
    events: int = 0,
    memory: int | str = 0,
    rank_table: _File | None = None,
    hccn_conf: _File | None = None,
    cluster: _File | Iterable[_File] = (),
    reset_config: _File | None = None,
    node: str = "",
    job: str = "",
    chips: int | str | Iterable[int] = (),
    checkpoint_dir: _File | None = None,
    checkpoint_size: int | str = 0,
    checkpoint_time: float | str = 900,
    wait: float | str = 0,
    on_wait: Callable[[Report], object] | None = None,
) -> Report:
    """Run the checks that are named, and those whose standard file or variable is present.

    The arguments are the options of `acl-guard preflight`. Amounts may be text, as in "2GiB".
    All checks are repeated for up to `wait` seconds, and `on_wait` is given each report that
    leads to another round. An input that cannot be read gives the verdict `unknown`.

    Raises:
        InputError: An argument cannot be used.
    """
    needs = Needs(_count("streams", streams), _count("events", events), _size("memory", memory))
    devices = [0] * any(needs) if device is None else _ids(device)
    if device is not None and not devices:
        raise InputError("The list of devices is empty. Name one, such as 0.")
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
        devices=[] if device is None else devices,
    )
    return _repeat(
        lambda: resume.checks() + ([storage.check()] if storage else []),
        lambda seconds: check_devices(devices, needs, seconds) if devices else [],
        _seconds("wait", wait),
        on_wait,
    )


def _repeat(
    read_files: Callable[[], list[Check]],
    try_devices: Callable[[float], list[Check]],
    seconds: float,
    on_wait: Callable[[Report], object] | None,
) -> Report:
    started = time.monotonic()
    deadline = started + seconds
    tried: list[Check] | None = None
    while True:
        round_started = time.monotonic()
        checks = read_files()
        # Opening a chip gets in the way of its reset, so it is left alone while the files say no.
        if tried is None or round_started >= deadline:
            tried = try_devices(0)
        elif Report(tuple(checks)):
            tried = try_devices(min(_DEVICE_RETRY_SECONDS, deadline - round_started))
        now = time.monotonic()
        report = Report((*tried, *checks) or (_NOTHING_TO_CHECK,), now - started)
        if report or round_started >= deadline:
            return report
        if on_wait:
            on_wait(report)
        pause = round_started + _ROUND_SECONDS - now
        if any(check.verdict in ("blocked", "unknown") for check in tried):
            pause = _BLOCKED_DEVICE_PAUSE  # A trial competes with whoever has the device.
        time.sleep(max(0, min(pause, deadline - now)))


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


def _seconds(name: str, value: float | str) -> float:
    if isinstance(value, str):
        return parse_duration(value)
    if not isinstance(value, int | float) or not value >= 0:
        raise InputError(f"{name} is {value!r}, but must be a number of seconds, 0 or more.")
    return value
